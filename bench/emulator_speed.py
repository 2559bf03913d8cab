#!/usr/bin/env python3
"""Measures the emulator on Triton's kernels, for each core and with its checks on.

The figures are speeds of the emulator on this CPU, and say nothing about a GPU.
Each is the best of three runs, in CPU time of the whole `kernel-gen emulate`.
"""

import json
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file
from triton_kernels import compile_kernel

ROOT = Path(__file__).resolve().parent.parent
KERNEL_GEN = os.environ.get("KERNEL_GEN", str(ROOT / "build/bin/kernel-gen"))
SIDE, DEPTH = 2048, 2048
TILE = {"BM": 128, "BN": 128, "BK": 64}
PRODUCT = ["ptr:a", "ptr:b", "ptr:c", f"i32:{SIDE}", f"i32:{SIDE}", f"i32:{DEPTH}"]
TILES = SIDE // 128

# Each kernel's constants, grid and arguments. Softmax sees `a` as shorter rows.
CASES = {
    "gemm": (TILE, f"{TILES * TILES}", PRODUCT),
    "gemm_tdm": (TILE, f"{TILES},{TILES}", PRODUCT),
    "softmax": ({"BN": 256}, f"{SIDE * DEPTH // 256}", ["ptr:a", "ptr:b", "i32:256"]),
}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(folder: Path, kernel: str, arch: str) -> str:
    constants, grid, arguments = CASES[kernel]
    compiled = compile_kernel(kernel, arch, constants, warps=4)
    (folder / "kernel.hsaco").write_bytes(compiled.code_object)
    command = [
        *(KERNEL_GEN, "emulate", "kernel.hsaco", "--json"),
        *("--kernel", kernel, "--grid", grid, "--block", str(compiled.threads)),
        *("--lds", str(compiled.lds_bytes), "--inputs", "in", "--outputs", "out"),
        *(f"--arg={argument}" for argument in [*arguments, "ptr:null", "ptr:null"]),
    ]
    times = []
    for _ in range(3):
        start = cpu_seconds()
        counts = json.loads(subprocess.check_output(command, cwd=folder))
        times.append(cpu_seconds() - start)
    rate = counts["instructions"] / min(times) / 1e6
    gflops = counts["matrix_flops"] / min(times) / 1e9
    return f"{kernel:9} {arch:8} {rate:5.1f} M instructions/s {gflops:5.1f} GFLOP/s"


def main() -> None:
    random = np.random.default_rng(0)
    shapes = {"a": (SIDE, DEPTH), "b": (SIDE, DEPTH), "c": (SIDE, SIDE)}
    tensors = {
        name: random.standard_normal(shape).astype(bfloat16)
        for name, shape in shapes.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder, "in"))
        for kernel in CASES:
            for arch in ("gfx942", "gfx1201", "gfx1250"):
                if kernel != "gemm_tdm" or arch == "gfx1250":
                    print(measure(Path(folder), kernel, arch), flush=True)


if __name__ == "__main__":
    main()
