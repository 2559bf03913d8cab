#!/usr/bin/env python3
"""Measures the emulator on Triton's kernels, for each core and with its checks on.

The figures are speeds of the emulator on this CPU, and say nothing about a GPU.
Each is the best of three runs, in CPU time of the whole `kernel-gen emulate`.
"""

import tempfile
from pathlib import Path

from emulation import Launch, Outcome, emulate, normal
from ml_dtypes import bfloat16
from triton_kernels import WAVE_SIZES, compile_kernel

SIDE, TILE, ROW = 2048, 128, 1024


def measure(
    kernel: str, arch: str, scale: int = 1, runs: int = 3
) -> tuple[Outcome, int]:
    """Runs `scale` times the usual rows. Also returns the bytes in the tensors."""
    is_softmax = kernel == "softmax"
    constants = {"BN": ROW} if is_softmax else {"BM": TILE, "BN": TILE, "BK": 64}
    compiled = compile_kernel(kernel, arch, constants, warps=4)
    rows = scale * (4 * SIDE if is_softmax else SIDE // 2)
    shapes = {"a": (rows, SIDE), "b": (SIDE, SIDE), "c": (rows, SIDE)}
    sizes = [rows, SIDE, SIDE]
    grid: tuple[int, ...] = (SIDE // TILE, rows // TILE)
    if is_softmax:
        shapes, sizes, grid = {"a": (rows, ROW), "b": (rows, ROW)}, [ROW], (rows,)
    elif kernel == "gemm":
        grid = (grid[0] * grid[1],)
    tensors = {name: normal(1, shape, bfloat16) for name, shape in shapes.items()}
    launch = Launch(
        grid,
        compiled.threads,
        tensors,
        [*tensors, *sizes, None, None],
        compiled.lds_bytes,
    )
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(compiled.code_object)
        outcomes = (emulate(Path(file.name), launch) for _ in range(runs))
        best = min(outcomes, key=lambda outcome: outcome.cpu_seconds)
    return best, sum(tensor.nbytes for tensor in tensors.values())


def main() -> None:
    print("kernel    target   M instructions/s  GFLOP/s")
    cases = [(kernel, arch) for kernel in ("softmax", "gemm") for arch in WAVE_SIZES]
    for kernel, arch in [*cases, ("gemm_tdm", "gfx1250")]:
        outcome, _ = measure(kernel, arch)
        rate = outcome.counts["instructions"] / outcome.cpu_seconds / 1e6
        gflops = outcome.counts["matrix_flops"] / outcome.cpu_seconds / 1e9
        print(f"{kernel:9} {arch:8} {rate:16.1f} {gflops:8.1f}", flush=True)

    print("\nkernel on gfx942  size  CPU s  tensors MiB  peak MiB")
    for kernel in ("softmax", "gemm"):
        for scale in (1, 10):
            outcome, held = measure(kernel, "gfx942", scale)
            print(
                f"{kernel:16} {scale:4}x {outcome.cpu_seconds:6.2f} "
                f"{held >> 20:12} {outcome.peak_bytes >> 20:9}",
                flush=True,
            )


if __name__ == "__main__":
    main()
