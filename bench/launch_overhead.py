#!/usr/bin/env python3
"""Times the host's side of the Python package: starting up, and each call.

Start-up needs no GPU. Calls are timed on one, in turn with Triton's. The exit status
is 1 if start-up takes 100 ms, or if a call takes longer than Triton's.
"""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable

import torch

CALLS, ROUNDS, STARTS = 100, 31, 5


def start_up(arch: str) -> float:
    """Seconds to import the operators and open Qwen3-30B-A3B's cached layer."""
    start = time.perf_counter()
    import kernelgen.torch

    kernelgen.compile("moe", arch=arch, hidden=2048, inter=768, experts=128, topk=8)
    return time.perf_counter() - start


def time_start_up() -> bool:
    # Each is a fork of this process, which has PyTorch and nothing of ours. The first
    # fills the cache.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        _, *seconds = pool.map(start_up, ["sm_90a"] * (1 + STARTS), chunksize=1)
    median = statistics.median(seconds)
    print(f"Import and open a bundle, after PyTorch: {median * 1e3:.0f} ms", flush=True)
    return median < 0.1


def microseconds(*sides: Callable[[], object]) -> list[float]:
    """The queue holds a whole round, so the host never waits for the GPU."""
    rounds: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side, times in zip(sides, rounds, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                side()
            times.append((time.perf_counter() - start) / CALLS * 1e6)
    return [statistics.median(times) for times in rounds]


def time_calls() -> bool:
    import kernelgen.torch
    from hopper.launches import cases

    print(f"\nHost time of a call in µs, on {torch.cuda.get_device_name()}")
    print(f"{'':12}{'ours':>8}{'torch.ops':>11}{'Triton':>8}{'its launch alone':>18}")
    is_faster = True
    for case in cases():
        function = getattr(kernelgen.torch, case.name)
        operator = getattr(torch.ops.kernelgen, case.name).default
        ours, dispatched, triton, alone = microseconds(
            case.bind(function), case.bind(operator), *case.triton_sides()
        )
        figures = f"{ours:8.1f}{dispatched:11.1f}{triton:8.1f}{alone:18.1f}"
        print(f"{case.name:12}{figures}", flush=True)
        is_faster &= ours < triton
    return is_faster


def main() -> bool:
    is_quick = time_start_up()
    if not torch.cuda.is_available():
        print("There is no GPU, so calls were not timed.")
        return is_quick
    return time_calls() and is_quick


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
