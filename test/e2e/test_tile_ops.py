"""Users' tile programs, in layouts that no built-in kernel has, against NumPy."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tile_program import DTYPES, LANE_BITS, Program, Value, shuffled_tile, whole_numbers

pytestmark = pytest.mark.parametrize("arch", LANE_BITS)
SHAPE = (32, 32)


@pytest.fixture
def random():
    return np.random.default_rng(7)


def test_convert_keeps_every_element(kernel_gen, arch, random):
    p, inputs = Program(kernel_gen, arch), {}
    for index, (element, dtype) in enumerate(DTYPES.items()):
        source = shuffled_tile(random, arch, element, SHAPE, copies=index % 2)
        result = shuffled_tile(random, arch, element, SHAPE, copies=index % 3)
        tile = p.read(element, source)
        moved = p.value(f"kg.convert {tile} : {source} -> {result}", result)
        p.write(f"moved_{element}", moved)
        inputs[element] = random.integers(-128, 128, SHAPE).astype(dtype)
    p.compile()
    outputs = p.run(**inputs)
    for element, values in inputs.items():
        assert_array_equal(outputs[f"moved_{element}"], values, element)


def test_pairs_of_lanes_pool_their_elements_without_lds(kernel_gen, arch, random):
    p, inputs = Program(kernel_gen, arch), {}
    for bit in range(LANE_BITS[arch]):
        source = shuffled_tile(random, arch, ["bf16", "f32"][bit % 2], SHAPE)
        lanes = source.lanes.split()
        registers = random.permutation([*source.registers.split(), lanes[bit]])
        lanes[bit] = "_"
        result = replace(source, registers=" ".join(registers), lanes=" ".join(lanes))
        op = f"kg.convert {p.read(f'x{bit}', source)} : {source} -> {result}"
        p.write(f"y{bit}", p.value(op, result))
        inputs[f"x{bit}"] = whole_numbers(random, source.element, *SHAPE)
    p.compile()
    report = json.loads(kernel_gen("inspect out --json").stdout)
    assert report["targets"][0]["kernels"][0]["lds_bytes"] == 0
    outputs = p.run(**inputs)
    for bit, values in enumerate(inputs.values()):
        assert_array_equal(outputs[f"y{bit}"], values, f"bit {bit}")


def wave_splits(axis):
    """Waves that lie along the axis, partly along it, and across it."""
    along, across = "rc"[axis], "cr"[axis]
    return [f"{along}3 {along}4", f"{along}4 {across}1", f"_ {across}0"]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("element", ["f32", "i32"])
def test_reduce_and_scan(kernel_gen, arch, random, axis, element):
    p, expected = Program(kernel_gen, arch), {}
    x = random.integers(-1000, 1000, SHAPE).astype(DTYPES[element])
    view = p.matrix("x", element, *SHAPE)
    for index, waves in enumerate(wave_splits(axis)):
        tile = shuffled_tile(random, arch, element, SHAPE, index % 2, waves)
        source, line = p.load(view, tile), tile.collapsed(axis)
        for name, combine in {"add": np.sum, "max": np.max, "min": np.min}.items():
            op = f"kg.reduce {name} {source} along {axis} : {tile} -> {line}"
            # Broadcasting shows that every thread has the result.
            op = f"kg.broadcast {p.value(op, line)} : {line} -> {tile}"
            p.write(f"{name}{index}", p.value(op, tile))
            result = combine(x, axis, keepdims=True)
            expected[f"{name}{index}"] = np.broadcast_to(result, SHAPE)
        p.write(
            f"scan{index}", p.value(f"kg.scan {source} along {axis} : {tile}", tile)
        )
        expected[f"scan{index}"] = np.cumsum(x, axis)
    p.compile()
    outputs = p.run(x=x)
    for name, values in expected.items():
        assert_array_equal(outputs[name], values, name)


@pytest.mark.parametrize("element", ["bf16", "f32"])
def test_transposes_of_registers_and_of_shared_tiles(kernel_gen, arch, random, element):
    p = Program(kernel_gen, arch)
    tile = shuffled_tile(random, arch, element, (32, 64))
    x, turned = p.read("x", tile), tile.transposed()
    p.write("renamed", p.value(f"kg.transpose {x} : {tile} -> {turned}", turned))
    wide, tall = (f"!kg.shared<{shape}x{element}>" for shape in ("32x64", "64x32"))
    shared = p.value(f"kg.alloc : {wide}", wide)
    p.store(x, shared)
    p += "kg.barrier"
    view = p.value(f"kg.transpose {shared} : {wide} -> {tall}", tall)
    p.write("read", p.load(view, shuffled_tile(random, arch, element, (64, 32))))
    p.write("shifted", p.load(view, shuffled_tile(random, arch, element, SHAPE), 40, 3))
    p.compile()

    values = random.standard_normal((32, 64)).astype(DTYPES[element])
    outputs = p.run(x=values)
    assert_array_equal(outputs["renamed"], values.T)
    assert_array_equal(outputs["read"], values.T)
    assert_array_equal(outputs["shifted"], np.pad(values.T, (0, 8))[40:, 3:35])


def test_rescale_skips_only_what_is_all_ones(kernel_gen, arch, random):
    p = Program(kernel_gen, arch)
    tile = shuffled_tile(random, arch, "f32", SHAPE, waves="r3 r4")
    x, by = p.read("x", tile), p.read("by", tile.collapsed(1))
    p.write("y", p.value(f"kg.rescale {x} by {by} : {tile}, {by.type}", tile))
    p.compile()

    values, factors = whole_numbers(random, "f32", *SHAPE), np.ones((32, 1), np.float32)
    factors[[7, 9, 30], 0] = 0.5, 3, np.nan
    assert_array_equal(p.run(x=values, by=factors)["y"], values * factors)


def test_exchanges_in_a_loop_wait_for_their_readers(kernel_gen, arch, random):
    p = Program(kernel_gen, arch)
    first = shuffled_tile(random, arch, "f32", SHAPE)
    second = shuffled_tile(random, arch, "f32", SHAPE, waves="c3 c4")
    x, out = (p.matrix(name, "f32", "rows", 32) for name in ("x", "y"))
    row = Value("%row", "i32")
    p += f"scf.for {row} = {p.number(0)} to {p.number('rows')} step {p.number(32)}"
    p += ": i32 {"
    moved = p.value(f"kg.convert {p.load(x, first, row)} : {first} -> {second}", second)
    p.store(p.value(f"kg.scan {moved} along 1 : {second}", second), out, row)
    p += "}"
    p.compile()
    values = whole_numbers(random, "f32", 150, 32)
    assert_array_equal(p.run(x=values)["y"], np.cumsum(values, 1))


@pytest.mark.parametrize("rows", [40, "rows"])
def test_indexed_loads_read_zero_outside(kernel_gen, arch, random, rows):
    p = Program(kernel_gen, arch)
    tile = shuffled_tile(random, arch, "f16", SHAPE)
    x, indices = p.matrix("x", "f16", rows, 24), tile.of("i32")
    down, across = p.read("r", indices.collapsed(1)), p.read("c", indices.collapsed(0))
    p.write("by_row", p.load(x, tile, down, -4))
    p.write("by_col", p.load(x, tile, 20, across))
    p.write("by_both", p.load(x, tile, p.read("each", indices), across))
    p.compile()

    values = random.standard_normal((40, 24)).astype(np.float16)
    r, c, each = (
        random.integers(-5, 50, shape, np.int32) for shape in [(32, 1), (1, 32), SHAPE]
    )
    outputs = p.run(x=values, r=r, c=c, each=each)
    padded, steps = np.pad(values, (0, 32)), np.arange(32)
    assert_array_equal(outputs["by_row"], padded[r, steps - 4])
    assert_array_equal(outputs["by_col"], padded[steps[:, None] + 20, c])
    assert_array_equal(outputs["by_both"], padded[each, c])


def test_indexed_stores_drop_what_is_outside(kernel_gen, arch, random):
    p = Program(kernel_gen, arch)
    tile = shuffled_tile(random, arch, "f32", SHAPE, copies=1)
    down = p.read("r", tile.of("i32").collapsed(1))
    across = p.read("c", tile.of("i32").collapsed(0))
    p.store(p.read("x", tile), p.matrix("y", "f32", 24, 28), down, across)
    p.compile()

    x = random.standard_normal(SHAPE, np.float32)
    r, c = (random.permutation(32).astype(np.int32) for _ in range(2))
    y = p.run(x=x, r=r[:, None] - 3, c=c[None] - 1)["y"]
    assert_array_equal(y, x[np.argsort(r)][:, np.argsort(c)][3:27, 1:29])


@pytest.mark.parametrize("element", ["i32", "f32"])
def test_atomics_count_each_element_once(kernel_gen, arch, random, element):
    """Three workgroups each make a histogram in LDS, and add it to the total."""
    p = Program(kernel_gen, arch, grid=3)
    # Threads that hold copies must not add them again.
    tile, bins = (shuffled_tile(random, arch, element, (8, 32), 2) for _ in range(2))
    shared = f"!kg.shared<8x32x{element}>"
    counts = p.value(f"kg.alloc : {shared}", shared)
    p.store(p.read("start", bins), counts)
    p += "kg.barrier"
    p.store(p.read("x", tile), counts, 0, p.read("ids", tile.of("i32")), op="atomic")
    p += "kg.barrier"
    p.store(p.load(counts, bins), p.matrix("total", element, 7, 30), op="atomic")
    p.compile()

    start, x = (whole_numbers(random, element, 8, 32) for _ in range(2))
    total = whole_numbers(random, element, 7, 30)
    ids = random.integers(-2, 34, (8, 32), np.int32)
    histogram = start + ((ids[..., None] == np.arange(32)) * x[..., None]).sum(1)
    outputs = p.run(start=start, x=x, ids=ids, total=total)
    assert_array_equal(outputs["total"], total + 3 * histogram[:7, :30])


def test_a_branch_yields_tiles_and_numbers(kernel_gen, arch, random):
    p = Program(kernel_gen, arch)
    tile = shuffled_tile(random, arch, "f16", SHAPE)
    x, flag = p.read("x", tile), p.load(p.matrix("flag", "i32", 1, 1), "i32")
    is_set = p.arith("cmpi ne,", flag, 0)
    p += f"%picked, %shift = scf.if {is_set} -> ({tile}, i32) {{"
    p += f"scf.yield {p.arith('mulf', x, x)}, {flag} : {tile}, i32 }} else {{"
    p += f"scf.yield {p.zeros(tile)}, {p.number(-1)} : {tile}, i32 }}"
    result = p.arith("addf", Value("%picked", tile), x)
    p.store(result, p.matrix("y", "f16", 31, 32), Value("%shift", "i32"))
    p.compile()

    values = whole_numbers(random, "f16", *SHAPE)
    for setting, expected in [(0, values[1:]), (-1, (values * values + values)[1:])]:
        flag = np.full((1, 1), setting, np.int32)
        assert_array_equal(p.run(x=values, flag=flag)["y"], expected)
