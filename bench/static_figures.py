#!/usr/bin/env python3
"""Prints the AMD and compiler figures of docs/figures.md, as Markdown.

No kernel runs on a GPU, so none of these is a kernel's speed. Exits with 1 if a goal
is missed.
"""

import argparse
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from static.against_aiter import aiter, missing_binaries
from static.against_triton import softmax, triton
from static.build_costs import cold_build, flydsl, verifying, whole_model
from static.builds import ARCHES, Rows
from static.decode import decode
from static.descriptors import descriptor_passes, k_loops, small_mxfp4
from static.few_tokens import decode_experts, in_flight
from static.spilling import spilling

# Each takes the options that it names.
TABLES: list[Callable[..., Rows]] = [
    *(aiter, triton, decode, decode_experts, in_flight, softmax, spilling, k_loops),
    *(small_mxfp4, descriptor_passes, cold_build, flydsl, whole_model, verifying),
]


def text_of(cell: Any) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "**no**"
    if isinstance(cell, float):
        return f"{cell:.2f}" if cell < 10 else f"{cell:.1f}"
    return str(cell)


def print_table(rows: Rows) -> bool:
    """Returns whether every goal is met."""
    met = True
    for number, row in enumerate(rows):
        print("| " + " | ".join(map(text_of, row)) + " |", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")
        met &= all(cell is not False for cell in row)
    print()
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--arch", dest="arches", nargs="+", choices=ARCHES, default=ARCHES)
    add("--only", nargs="+", choices=[table.__name__ for table in TABLES])
    add("--aiter", type=Path, help="a checkout of ROCm/aiter")
    add("--vllm", type=Path, help="a folder of vLLM's Triton kernels, compiled")
    add("--flydsl", type=Path, help="a checkout of ROCm/FlyDSL")
    add("--runs", type=int, default=5, help="of each timed command (default: 5)")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.aiter and (missing := missing_binaries(options.aiter)):
        parser.error(f"the checkout lacks {missing[0]}")

    met = True
    for table in TABLES:
        if options.only and table.__name__ not in options.only:
            continue
        print(f"### {table.__doc__}\n")
        given = vars(options) | {"checkout": vars(options).get(table.__name__)}
        arguments = {name: given[name] for name in inspect.signature(table).parameters}
        if lacking := [name for name, value in arguments.items() if value is None]:
            option = lacking[0].replace("checkout", table.__name__)
            print(f"Skipped: it needs --{option}.\n")
        else:
            met &= print_table(table(**arguments))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
