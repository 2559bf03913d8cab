"""Builds our kernels, and reads anyone's with `kernel-gen inspect`."""

import json
import math
import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
KERNEL_GEN = os.environ.get("KERNEL_GEN", str(ROOT / "build/bin/kernel-gen"))

# One chip of each AMD architecture. gfx1102 is RDNA3 with fewer registers.
ARCHES = ["gfx90a", "gfx942", "gfx950", "gfx1102", "gfx1151", "gfx1201", "gfx1250"]

QWEN = "--model examples/qwen3-30b-a3b.json"
MOE = "moe --experts 128 --topk 8"
HIDDEN, INTER = 4096, 1536
LAYER = f"{MOE} --hidden {HIDDEN} --inter {INTER}"
GEMM = "gemm --n 4096 --k 4096"
INT8_GEMM = "gemm --dtype int8 --m 3802 --n 5376 --k 14336"
ATTENTION = "attention --heads 32 --kv-heads 4 --head-dim 128 --causal --exp2 fast"

# One kernel of `inspect --json`. Ours also have a `tile`.
Kernel = dict[str, Any]
# A table yields its headings, then its rows. A bool says whether a goal is met.
Rows = Iterator[list[Any]]


@cache
def report_of(arguments: str, arch: str, assembly: bool = False) -> dict[str, Any]:
    """What `inspect --json` says of the bundle's one target."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--arch", arch, "--json", "-o", folder]
        flags += ["--emit", "isa"] if assembly else []
        report = subprocess.check_output(
            [KERNEL_GEN, *arguments.split(), *flags], cwd=ROOT
        )
        target: dict[str, Any] = json.loads(report)["targets"][0]
        for each in target["kernels"] if assembly else []:
            each["assembly"] = Path(folder, each["file"]).with_suffix(".s").read_text()
    return target


def build(arguments: str, arch: str, assembly: bool = False) -> list[Kernel]:
    """The bundle's kernels, in the order of its plans."""
    kernels: list[Kernel] = report_of(arguments, arch, assembly)["kernels"]
    return kernels


def inspect(file: Path, added_lds: int = 0) -> Kernel:
    command = [KERNEL_GEN, "inspect", str(file), f"--lds={added_lds}", "--json"]
    # Others' kernels may break rules that ours keep, of which inspect warns.
    report = subprocess.run(command, capture_output=True, check=True).stdout
    kernel: Kernel = json.loads(report)["kernels"][0]
    return kernel


def named(kernels: list[Kernel], part: str) -> list[Kernel]:
    return [kernel for kernel in kernels if part in kernel["name"]]


def largest(kernels: list[Kernel]) -> Kernel:
    """The first with the most results in its tile."""
    return max(kernels, key=lambda k: math.prod(map(int, k["tile"].split("x")[:2])))


def waves(kernel: Kernel) -> int:
    return int(kernel["threads"] // kernel["wave_size"])


def spills(kernel: Kernel) -> int:
    return int(kernel["vgpr_spills"] + kernel["sgpr_spills"] + kernel["scratch_bytes"])


def overhead(kernel: Kernel) -> float:
    loop = kernel["hot_loop"]
    return float(loop["overhead_per_mflop"]) if loop else math.inf


def estimate(kernel: Kernel) -> int:
    """Cycles of one SIMD for each MFLOP of the hot loop."""
    # One of AITER's declares a workgroup too large to fit, and is launched with less.
    flops = kernel["hot_loop"]["flops"] * max(kernel["occupancy"], 1)
    return round(float(1e6 * kernel["estimated"]["cycles_per_trip"] / flops))
