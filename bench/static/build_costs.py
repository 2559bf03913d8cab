"""The time and memory that building takes. Wall times need an idle machine."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from static.builds import GEMM, KERNEL_GEN, ROOT, Rows
from static.triton_builds import products, triton_command

MODEL = ["--model", str(ROOT / "examples/qwen3-30b-a3b.json")]
BUNDLES = {"moe": ["moe", *MODEL], "attention": ["attention", "--causal", *MODEL]}
TEN_TARGETS = [
    *("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1102"),
    *("gfx1150", "gfx1151", "gfx1200", "gfx1201", "gfx1250"),
]


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: int
    output: str = ""

    def __add__(self, then: "Cost") -> "Cost":
        return Cost(
            self.cpu_seconds + then.cpu_seconds,
            self.wall_seconds + then.wall_seconds,
            max(self.peak_mib, then.peak_mib),
        )


def cost_of(command: list[str], runs: int) -> Cost:
    """The run with the median CPU time. Each has an empty Triton cache."""
    costs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
            start = time.perf_counter()
            child = os.posix_spawn(
                command[0],
                command,
                os.environ | {"TRITON_CACHE_DIR": cache, "PYTHONWARNINGS": "ignore"},
                file_actions=[(os.POSIX_SPAWN_DUP2, output.fileno(), 1)],
            )
            _, status, usage = os.wait4(child, 0)
            wall = time.perf_counter() - start
            output.seek(0)
            text = output.read().decode()
        if status != 0:
            raise subprocess.CalledProcessError(status, command)
        cpu = usage.ru_utime + usage.ru_stime
        costs.append(Cost(cpu, wall, usage.ru_maxrss >> 10, text))
    return sorted(costs, key=lambda cost: cost.cpu_seconds)[runs // 2]


def cost_of_build(arguments: list[str], arch: str, runs: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        return cost_of([KERNEL_GEN, *arguments, "--arch", arch, "-o", folder], runs)


def cold_build(arches: list[str], runs: int) -> Rows:
    """A cold process that builds one GEMM variant, against Triton"""
    yield [
        *("Target", "Tile", "CPU s", "Triton's", "Wall s", "Triton's", "MiB"),
        *("Triton's", "4 times faster"),
    ]
    for arch in arches:
        request = products("gemm", arch)[0]
        tile = "x".join(map(str, request["constants"].values()))
        ours = cost_of_build([*GEMM.split(), "--tile", tile], arch, runs)
        with tempfile.TemporaryDirectory() as folder:
            peer = cost_of(triton_command({Path(folder, "peer"): request}), runs)
        yield [
            *(arch, tile, ours.cpu_seconds, peer.cpu_seconds),
            *(ours.wall_seconds, peer.wall_seconds, ours.peak_mib, peer.peak_mib),
            4 * ours.cpu_seconds <= peer.cpu_seconds,
        ]


def flydsl(arches: list[str], runs: int, checkout: Path) -> Rows:
    """A cold process that builds a 128x128x64 GEMM, against FlyDSL's example"""
    yield ["Target", "CPU s", "FlyDSL's", "Of which compiling", "4 times faster"]
    script = [sys.executable, str(ROOT / "bench/flydsl_example.py"), str(checkout)]
    # The example is written for MFMA.
    for arch in (each for each in arches if each in ("gfx942", "gfx950")):
        flags = [*GEMM.split(), "--dtype", "fp16", "--tile", "128x128x64"]
        ours, peer = cost_of_build(flags, arch, runs), cost_of([*script, arch], runs)
        yield [
            *(arch, ours.cpu_seconds, peer.cpu_seconds, float(peer.output)),
            4 * ours.cpu_seconds <= peer.cpu_seconds,
        ]


def whole_model(arches: list[str], runs: int) -> Rows:
    """Building Qwen3-30B-A3B's MoE and attention bundles, one after the other"""
    yield ["Targets", "CPU s", "Wall s", "MiB", "Goal", "Met"]

    def cost_for(arch: str) -> Cost:
        moe, attention = (cost_of_build(x, arch, runs) for x in BUNDLES.values())
        return moe + attention

    alone = {arch: cost_for(arch) for arch in dict.fromkeys(arches + TEN_TARGETS)}
    for arch in arches:
        cost = alone[arch]
        yield [
            *(arch, cost.cpu_seconds, cost.wall_seconds, cost.peak_mib),
            *("3 s, 400 MiB", cost.wall_seconds <= 3 and cost.peak_mib <= 400),
        ]
    cost = cost_for(",".join(TEN_TARGETS))
    apart = sum(alone[arch].wall_seconds for arch in TEN_TARGETS)
    yield [
        *("Ten at once", cost.cpu_seconds, cost.wall_seconds, cost.peak_mib),
        *(f"{apart:.1f} s, as one by one", cost.wall_seconds <= apart),
    ]


def verifying(arches: list[str]) -> Rows:
    """Verifying Qwen3-30B-A3B's bundles in the emulator"""
    yield ["Target", "Bundle", "Wall s", "CPU s", "MiB", "≤ 30 s and 3 GiB"]
    for arch in arches:
        for name, arguments in BUNDLES.items():
            with tempfile.TemporaryDirectory() as folder:
                cost_of([KERNEL_GEN, *arguments, "--arch", arch, "-o", folder], 1)
                cost = cost_of([KERNEL_GEN, "verify", folder, "--device", "emu"], 1)
            yield [
                *(arch, name, cost.wall_seconds, cost.cpu_seconds, cost.peak_mib),
                cost.wall_seconds <= 30 and cost.peak_mib <= 3072,
            ]
