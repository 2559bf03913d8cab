#!/usr/bin/env python3
"""Times the host's side of the Python package: starting up, and each call.

Start-up needs no GPU, and nor do calls on a device whose kernels do nothing, which
leave out the driver's part. With a GPU, whole calls are timed in turn with Triton's.
The exit status is 1 if start-up takes 100 ms, or if a call takes longer than Triton's.
"""

import functools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

CALLS, ROUNDS, STARTS = 100, 31, 5
IDLE_ARCH, IDLE_UNITS = "gfx942", 304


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
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                side()
            times.append((time.perf_counter() - start) / CALLS * 1e6)
    return [statistics.median(times) for times in rounds]


def decode_step(tokens: int) -> dict[str, tuple[tuple[Tensor, ...], dict[str, Any]]]:
    """Each operator's tensors and keywords, on the CPU. Nothing reads their values."""

    def empty(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, dtype=dtype)

    ids = functools.partial(empty, dtype=torch.int32)
    floats = functools.partial(empty, dtype=torch.float32)
    x, (q, k, v) = empty(tokens, 1024), empty(tokens, 12, 128).split([8, 2, 2], 1)
    caches = empty(4, 16, 2, 256).split(128, -1)
    pages = ids(tokens, 4), ids(tokens), ids(tokens + 1)
    experts = empty(8, 512, 1024), empty(8, 1024, 256)
    return {
        "softmax": ((x,), {}),
        "rms_norm": ((x, empty(1024), empty(tokens, 1024)), {"eps": 1e-5}),
        "linear": ((x, empty(1024, 1024)), {}),
        "int8_linear": ((x, empty(1024, 1024, dtype=torch.int8), floats(1024)), {}),
        "rope": ((q, k, ids(tokens), floats(64, 128), v, ids(tokens), *caches), {}),
        "attention": ((q[None], k[None], v[None]), {"causal": True}),
        "paged_attention": ((q, *caches, *pages), {"scale": 0.1}),
        "moe": ((x, *experts, ids(tokens, 2), floats(tokens, 2)), {}),
    }


def time_idle_calls() -> None:
    import kernelgen.torch as kg
    from kernelgen.torch import _launch, _replay

    def idle(bundle: Any, *_: object) -> Any:
        return bundle._native.load_idle(IDLE_ARCH, IDLE_UNITS)

    def as_new(call: Callable[[], object]) -> None:
        _replay.forget()
        call()

    print("\nHost time of a call in µs, with the CPU's allocator and no driver")
    print(f"{'':16}{'ours':>8}{'torch.ops':>11}{'not remembered':>16}")
    with (
        torch.inference_mode(),
        kg.emulate(IDLE_ARCH),
        mock.patch.object(_launch, "_program", idle),
    ):
        for name, (tensors, keywords) in decode_step(16).items():
            direct, operator = (
                functools.partial(function, *tensors, **keywords)
                for function in (
                    getattr(kg, name),
                    getattr(torch.ops.kernelgen, name).default,
                )
            )
            ours, dispatched = microseconds(direct, operator)
            (new,) = microseconds(functools.partial(as_new, direct))
            print(f"{name:16}{ours:8.1f}{dispatched:11.1f}{new:16.1f}", flush=True)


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
    time_idle_calls()
    if not torch.cuda.is_available():
        print("There is no GPU, so whole calls were not timed.")
        return is_quick
    return time_calls() and is_quick


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
