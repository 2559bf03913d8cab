#!/usr/bin/env python3
"""Measures the emulator on Triton's kernels, for each core and with its checks on.

The figures are speeds of the emulator on this CPU, and say nothing about a GPU.
Each time is the least of five, in CPU time of a whole `kernel-gen emulate`. A net
rate leaves out what a run of one workgroup takes to start and to copy the files.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from emulation import Arguments, Launch, Outcome, emulate, normal
from ml_dtypes import bfloat16
from triton_baselines import compile_kernel

SIDE, TILE = 2048, 128
# Rows, columns, and the kernel's integer argument.
VECTOR_KERNELS = {"random_walk": (512, 1024, 16), "softmax": (4096, 4096, 4096)}


def prepare(kernel: str, arch: str, scale: int = 1) -> tuple[bytes, Launch]:
    """A code object, and a launch on `scale` times the usual rows."""
    rows = scale * 512
    constants = {"BM": TILE, "BN": TILE, "BK": 64}
    shapes = {"a": (rows, SIDE), "b": (SIDE, SIDE), "c": (rows, SIDE)}
    sizes = [rows, SIDE, SIDE]
    grid: tuple[int, ...] = (SIDE // TILE, rows // TILE)
    if kernel == "gemm":
        grid = (grid[0] * grid[1],)
    elif kernel in VECTOR_KERNELS:
        rows, columns, argument = VECTOR_KERNELS[kernel]
        constants, sizes, grid = {"BN": columns}, [argument], (scale * rows,)
        shapes = dict.fromkeys("ab", (scale * rows, columns))
    compiled = compile_kernel(kernel, arch, constants, warps=4)
    tensors = {name: normal(1, shape, bfloat16) for name, shape in shapes.items()}
    arguments: Arguments = [*tensors, *sizes, None, None]
    launch = Launch(grid, compiled.threads, tensors, arguments, compiled.lds_bytes)
    return compiled.code_object, launch


def fastest(code_object: bytes, launch: Launch) -> Outcome:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(code_object)
        outcomes = (emulate(Path(file.name), launch) for _ in range(5))
        return min(outcomes, key=lambda outcome: outcome.cpu_seconds)


def print_rates(kernel: str, arch: str) -> None:
    code_object, launch = prepare(kernel, arch)
    whole = fastest(code_object, launch)
    least = fastest(code_object, replace(launch, grid=(1,)))
    count, unit, size = (
        ("instructions", "M instructions/s", 1e6)
        if kernel in VECTOR_KERNELS
        else ("matrix_flops", "GFLOP/s", 1e9)
    )
    gross = whole.counts[count] / whole.cpu_seconds / size
    work = whole.counts[count] - least.counts[count]
    net = work / (whole.cpu_seconds - least.cpu_seconds) / size
    print(f"{kernel:11} {arch:8} {net:5.1f} {gross:5.1f}  {unit}", flush=True)


def print_growth(kernel: str, scale: int) -> None:
    code_object, launch = prepare(kernel, "gfx942", scale)
    outcome = fastest(code_object, launch)
    held = sum(tensor.nbytes for tensor in launch.tensors.values())
    print(
        f"{kernel:16} {scale:4}x {outcome.cpu_seconds:6.2f} "
        f"{outcome.system_seconds:15.2f} {held >> 20:12} {outcome.peak_bytes >> 20:9}",
        flush=True,
    )


def main() -> None:
    print("kernel      target     net gross")
    for kernel in (*VECTOR_KERNELS, "gemm"):
        for arch in ("gfx942", "gfx950", "gfx1151", "gfx1201", "gfx1250"):
            print_rates(kernel, arch)
    print_rates("gemm_tdm", "gfx1250")

    print("\nkernel on gfx942  size  CPU s  of which system  tensors MiB  peak MiB")
    for kernel in ("softmax", "gemm"):
        for scale in (1, 10):
            print_growth(kernel, scale)


if __name__ == "__main__":
    main()
