"""Builds kernels, ours and Triton's, and reads both with `kernel-gen inspect`.

Triton runs only in child processes: a child's peak memory starts at its parent's.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from static.targets import Target

ROOT = Path(__file__).resolve().parents[2]
KERNEL_GEN = os.environ.get("KERNEL_GEN", str(ROOT / "build/bin/kernel-gen"))

# One kernel of `inspect --json`, with a `tile`; ours also have their `assembly`.
Kernel = dict[str, Any]


def build(arguments: str, target: Target) -> list[Kernel]:
    """The bundle's kernels, in the order of its plans."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--arch", target.name, "--emit", "isa", "--json", "-o", folder]
        report = subprocess.check_output(
            [KERNEL_GEN, *arguments.split(), *flags], cwd=ROOT
        )
        kernels: list[Kernel] = json.loads(report)["targets"][0]["kernels"]
        for each in kernels:
            each["assembly"] = Path(folder, each["file"]).with_suffix(".s").read_text()
    return kernels


def named(kernels: list[Kernel], part: str) -> list[Kernel]:
    return [kernel for kernel in kernels if part in kernel["name"]]


def largest(kernels: list[Kernel]) -> Kernel:
    """The first with the most results in its tile."""
    return max(kernels, key=lambda k: math.prod(map(int, k["tile"].split("x")[:2])))


def spills(kernel: Kernel) -> int:
    return int(kernel["vgpr_spills"] + kernel["sgpr_spills"] + kernel["scratch_bytes"])


def overhead(kernel: Kernel) -> float:
    loop = kernel["hot_loop"]
    return float(loop["overhead_per_mflop"]) if loop else math.inf


def triton_command(request: dict[str, Any], file: Path) -> list[str]:
    script = ROOT / "bench/triton_kernels.py"
    return [sys.executable, str(script), json.dumps(request), str(file)]


def build_triton(request: dict[str, Any], target: Target) -> Kernel:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "kernel.hsaco")
        command = triton_command(request | {"arch": target.name}, file)
        # Triton warns a great deal, even when all is well.
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        lds = int(done.stdout)
        report = subprocess.check_output([KERNEL_GEN, "inspect", file, "--json"])
    kernel: Kernel = json.loads(report)["kernels"][0]
    # Triton asks for its LDS at the launch, where inspect cannot see it.
    waves = target.lds_total // max(lds, 1) * request["warps"]
    kernel["occupancy"] = min(kernel["occupancy"], math.ceil(waves / 4))
    sides = (n for key, n in request["constants"].items() if key.startswith("B"))
    return kernel | {"lds_bytes": lds, "tile": "x".join(map(str, sides))}


def best_triton(requests: list[dict[str, Any]], target: Target) -> Kernel:
    """Of those that fit in LDS: without spills if possible, then least overhead."""
    if target.has_direct_loads:
        requests = requests + [each | {"async_copy": False} for each in requests]
    built = [build_triton(request, target) for request in requests]
    return min(
        (kernel for kernel in built if kernel["lds_bytes"] <= target.lds_limit),
        key=lambda kernel: (spills(kernel) > 0, overhead(kernel)),
    )


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: int


def cost_of(command: list[str], runs: int) -> Cost:
    """The run with the median CPU time. Each has an empty Triton cache."""
    costs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as cache:
            start = time.perf_counter()
            child = os.posix_spawn(
                command[0],
                command,
                os.environ | {"TRITON_CACHE_DIR": cache, "PYTHONWARNINGS": "ignore"},
                file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)],
            )
            _, status, usage = os.wait4(child, 0)
            wall = time.perf_counter() - start
        if status != 0:
            raise subprocess.CalledProcessError(status, command)
        costs.append(Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss >> 10))
    return sorted(costs, key=lambda cost: cost.cpu_seconds)[runs // 2]
