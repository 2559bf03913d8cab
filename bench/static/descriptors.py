"""What K loops on gfx1250's tensor data mover spend on their descriptors."""

import re
from dataclasses import dataclass
from typing import Any

from static.builds import LAYER, MOE, Kernel, Rows, build, named, spills

# Scalar instructions that do no arithmetic.
NOT_ALU = re.compile(
    r"s_(wait|barrier|delay_alu|nop|set_vgpr_msb|cbranch|clause|setprio)"
)


@dataclass(frozen=True)
class KLoop:
    loads: int
    scalar_alu: int
    readfirstlanes: int
    # Writes to a descriptor, other than of what must differ between two loads:
    # its global and LDS addresses, and a gather's valid count.
    rebuilds: int


def sgprs_of(operand: str) -> list[int]:
    match = re.fullmatch(r"s\[?(\d+)(?::(\d+)\])?", operand)
    return list(range(int(match[1]), int(match[2] or match[1]) + 1)) if match else []


def read_k_loop(assembly: str) -> KLoop | None:
    """The kernel's inner loop, unless it is unrolled in full."""
    loop = re.search(
        r"^(\.LBB\w+):[^\n]*Inner Loop Header(.*)\ts_c?branch\w* \1$",
        assembly,
        re.DOTALL | re.MULTILINE,
    )
    if not loop:
        return None
    lines = [line.replace(",", " ").split() for line in loop[2].splitlines()]
    lines = [words for words in lines if words]
    loads = [words[1:] for words in lines if words[0] == "tensor_load_to_lds"]
    fixed: set[int] = set()
    for first, second, *indices in (map(sgprs_of, each) for each in loads):
        fixed |= {first[0], *second, *(n for group in indices for n in group)}
        if any(indices):
            fixed.remove(second[4])
    scalars = [w for w in lines if w[0].startswith("s_") and not NOT_ALU.match(w[0])]
    return KLoop(
        len(loads),
        len(scalars),
        sum(words[0].startswith("v_readfirstlane") for words in lines),
        sum(
            not fixed.isdisjoint(sgprs_of(words[1]))
            for words in scalars
            if not words[0].startswith(("s_cmp", "s_bitcmp"))
        ),
    )


def kernels_of(command: str, part: str) -> list[Kernel]:
    return named(build(command, "gfx1250", assembly=True), part)


def k_loop_cells(kernel: Kernel) -> list[Any]:
    loop = read_k_loop(kernel["assembly"])
    if not loop:
        return ["no loop", "", "", ""]
    return [loop.loads, loop.scalar_alu, loop.rebuilds, loop.readfirstlanes]


K_LOOP_HEADINGS = ["Tensor loads", "Scalar ALU", "Rebuilding", "readfirstlane"]


def k_loops() -> Rows:
    """K loops on the tensor data mover"""
    yield ["Kernel", *K_LOOP_HEADINGS, "None rebuilds", "≤ 3 a load + 6"]
    for kernel in kernels_of(LAYER, "stage"):
        loop = read_k_loop(kernel["assembly"])
        assert loop, f"{kernel['name']} has no loop"
        clean = loop.rebuilds == loop.readfirstlanes == 0
        short = loop.scalar_alu <= 3 * loop.loads + 6
        yield [kernel["name"], *k_loop_cells(kernel), clean, short]


def small_mxfp4() -> Rows:
    """MXFP4 stage 1 on gfx1250"""
    yield ["Format", "Instructions", "Tensor loads", "Rebuilding", "≤ 700, 8 and 0"]
    small = "moe --inter 128 --experts 1 --topk 1 --tile 16x64x128"
    for name in "mxfp4", "mxfp4_a8", "mxfp4_a4":
        short, *longer = (
            kernels_of(f"{small} --weights {name} --hidden {hidden}", "stage1")[0]
            for hidden in (256, 2880, 4096, 7168)
        )
        size, loads = short["instructions"], short["assembly"].count("tensor_load")
        loops = [read_k_loop(kernel["assembly"]) for kernel in longer]
        rebuilding = max(loop.rebuilds for loop in loops if loop)
        met = size <= 700 and loads <= 8 and rebuilding == 0
        yield [name, size, loads, rebuilding, met]


def descriptor_passes() -> Rows:
    """Stage 1 at inter 128, with each descriptor pass on and off"""
    yield [
        *("Hidden", "Tile", "Passes", "Instructions", "SGPRs", "Spills"),
        *(*K_LOOP_HEADINGS, "≤ 500"),
    ]
    arms = {
        "both": "",
        "hoist": "--no-pin-sgprs",
        "pin": "--no-hoist-descriptors",
        "neither": "--no-hoist-descriptors --no-pin-sgprs",
    }
    for hidden, tile in (256, "16x64x128"), (4096, "16x64x128"), (4096, "256x256x128"):
        for arm, flags in arms.items():
            command = f"{MOE} --hidden {hidden} --inter 128 --tile {tile} {flags}"
            (kernel,) = kernels_of(command, "stage1")
            count = kernel["instructions"]
            yield [
                *(hidden, tile, arm, count, kernel["sgprs"], spills(kernel)),
                *k_loop_cells(kernel),
                count <= 500 if (hidden, arm) == (256, "both") else "",
            ]
