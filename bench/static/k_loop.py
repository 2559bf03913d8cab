"""Counts what a K loop on the tensor data mover spends on its descriptors."""

import re
from dataclasses import dataclass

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
