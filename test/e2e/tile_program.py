"""Writes a kernel of tile ops as text, as a user would, and runs it."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

WAVE_BITS = 2
LANE_BITS = {"gfx942": 6, "gfx950": 6, "gfx1151": 5, "gfx1201": 5, "gfx1250": 5}
DTYPES = {
    "bf16": bfloat16,
    "f16": np.float16,
    "f32": np.float32,
    "i8": np.int8,
    "i32": np.int32,
    "i64": np.int64,
}


@dataclass(frozen=True)
class Tile:
    """A tile's type. Registers, lanes and waves are bits, as in "c0 r1 _"."""

    element: str
    registers: str
    lanes: str
    waves: str

    @property
    def shape(self):
        bits = self.registers + self.lanes + self.waves
        return 2 ** bits.count("r"), 2 ** bits.count("c")

    def of(self, element):
        return replace(self, element=element)

    def transposed(self):
        swap = str.maketrans("rc", "cr")
        parts = self.registers, self.lanes, self.waves
        return Tile(self.element, *(bits.translate(swap) for bits in parts))

    def collapsed(self, axis):
        def hide(bits, mark):
            return " ".join(
                mark if bit[0] == "rc"[axis] else bit for bit in bits.split()
            )

        parts = hide(self.registers, ""), hide(self.lanes, "_"), hide(self.waves, "_")
        return Tile(self.element, *parts)

    def __str__(self):
        layout = ", ".join(
            f"{name} = [{', '.join(getattr(self, name).split())}]"
            for name in ("registers", "lanes", "waves")
        )
        rows, cols = self.shape
        return f"tensor<{rows}x{cols}x{self.element}, #kg.layout<{layout}>>"


def shuffled_tile(random, arch, element, shape, copies=0, waves=None):
    """A layout drawn at random, in which `copies` lane or wave bits are `_`."""
    taken = waves.split() if waves else []
    bits = [
        f"{axis}{index}"
        for axis, extent in zip("rc", shape, strict=True)
        for index in range(extent.bit_length() - 1)
    ]
    bits = [bit for bit in random.permutation(bits) if bit not in taken]
    held = LANE_BITS[arch] + WAVE_BITS - len(taken) - copies
    threads = [*random.permutation(bits[:held] + ["_"] * copies), *taken]
    parts = bits[held:], threads[:-WAVE_BITS], threads[-WAVE_BITS:]
    return Tile(element, *map(" ".join, parts))


@dataclass(frozen=True)
class Value:
    name: str
    type: object

    def __str__(self):
        return self.name


class Program:
    """One kernel of four waves. `program += text` appends to its body."""

    def __init__(self, kernel_gen, arch, grid=1):
        self.kernel_gen, self.arch, self.grid = kernel_gen, arch, grid
        self.arguments, self.prologue, self.body = [], [], []
        self.numbers = itertools.count()

    def __iadd__(self, text):
        self.body.append(text)
        return self

    def value(self, op, result, into=None):
        """Appends an op with one result, of the type `result`."""
        name = f"%v{next(self.numbers)}"
        (self.body if into is None else into).append(f"{name} = {op}")
        return Value(name, result)

    def number(self, number, kind="i32"):
        """A constant, or a run-time size if `number` is an expression."""
        if not isinstance(number, str):
            return self.value(f"arith.constant {number} : {kind}", kind, self.prologue)
        name = f"%v{next(self.numbers)}"
        self.arguments.append(f'{name}: {kind} {{kg.value = "{number}"}}')
        return Value(name, kind)

    def arith(self, op, a, b):
        b = b if isinstance(b, Value) else self.number(b, a.type)
        return self.value(f"arith.{op} {a}, {b} : {a.type}", a.type)

    def zeros(self, tile):
        return self.value(f"arith.constant dense<0.0> : {tile}", tile)

    def matrix(self, name, element, rows, cols):
        """Declares a tensor, and returns a view of all of it."""
        pointer = f"!kg.ptr<{element}>"
        shape = f'kg.shape = ["{rows}", "{cols}"]'
        self.arguments.append(f'%{name}: {pointer} {{kg.name = "{name}", {shape}}}')
        view = (
            f"kg.view %{name}[{self.number(0, 'i64')}] "
            f"extents [{self.number(rows)}, {self.number(cols)}] "
            f"stride {self.number(cols, 'i64')} : {pointer}"
        )
        return self.value(view, f"!kg.view<{element}>", self.prologue)

    def place(self, memory, *coordinates):
        row, col = (c if isinstance(c, Value) else self.number(c) for c in coordinates)
        return f"{memory}[{row}, {col}] : {memory.type}[{row.type}, {col.type}]"

    def load(self, memory, tile, row=0, col=0):
        return self.value(f"kg.load {self.place(memory, row, col)} -> {tile}", tile)

    def store(self, value, memory, row=0, col=0, op="store"):
        self += f"kg.{op} {value} to {self.place(memory, row, col)} from {value.type}"

    def read(self, name, tile):
        """Loads an input that has the tile's shape."""
        return self.load(self.matrix(name, tile.element, *tile.shape), tile)

    def write(self, name, value):
        """Stores an output that has the tile's shape."""
        self.store(value, self.matrix(name, value.type.element, *value.type.shape))

    def compile(self, flags=""):
        lines = [
            f'module attributes {{kg.target = "{self.arch}"}} {{',
            f"kg.kernel @program({', '.join(self.arguments)})",
            f'attributes {{waves = {2**WAVE_BITS} : i32, grid = ["{self.grid}"]}} {{',
            *self.prologue,
            *self.body,
            "}}",
        ]
        Path("program.mlir").write_text("\n".join(lines))
        self.kernel_gen(f"compile program.mlir -o out {flags}")

    def run(self, **inputs):
        save_file(inputs, "in")
        self.kernel_gen("run out --inputs in --outputs result")
        return load_file("result")


def whole_numbers(random, element, *shape):
    """Small enough that every sum and product is exact, in any order."""
    return random.integers(-8, 9, shape).astype(DTYPES[element])
