#!/usr/bin/env python3
"""Prints the static figures of docs/figures.md, ours beside Triton's, as Markdown.

No kernel runs on a GPU, so none of these is a speed. Exits with 1 if a goal is
missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from static.builds import (
    KERNEL_GEN,
    ROOT,
    Kernel,
    best_triton,
    build,
    build_triton,
    cost_of,
    largest,
    named,
    overhead,
    spills,
    triton_command,
)
from static.k_loop import read_k_loop
from static.targets import TARGETS, Target

QWEN = "--model examples/qwen3-30b-a3b.json"
MOE = "moe --experts 128 --topk 8"
LAYER = f"{MOE} --hidden 4096 --inter 1536"
ATTENTION = "attention --heads 32 --kv-heads 4 --head-dim 128 --causal"
# The overhead of AITER's hand-written causal attention (commit e4048607a5). It was
# counted once, by the same rule, and is not built here.
AITER_GFX1250 = 394
# Likewise its two-stage fp8 MoE on gfx942, and its dense GEMMs on the others.
AITER_FORMATS = {
    "gfx942": {"fp8": 35},
    "gfx950": {"mxfp4_a4": 11},
    "gfx1250": {"mxfp8": 23, "mxfp4_a4": 14},
}
INT8_TARGETS = ("gfx942", "gfx950", "gfx1151", "gfx1201")

# A section yields its headings, then its rows. A bool says whether a goal is met.
Rows = Iterator[list[Any]]
KERNEL_HEADINGS = ["Tile/waves", "VGPRs", "LDS KiB", "Occupancy", "Spills", "Overhead"]


def describe(kernel: Kernel) -> list[Any]:
    return [
        f"{kernel['tile']}/{kernel['threads'] // kernel['wave_size']}",
        kernel["vgprs"],
        kernel["lds_bytes"] // 1024,
        kernel["occupancy"],
        spills(kernel),
        overhead(kernel),
    ]


def products(name: str, target: Target, **fixed: int) -> list[dict[str, Any]]:
    return [
        {"kernel": name, "warps": w, "constants": fixed | {"BM": m, "BN": n, "BK": k}}
        for m, n, k, w in target.tiles.products
        if name != "gemm_tdm" or w == 4
    ]


def stage1(targets: list[Target]) -> Rows:
    """MoE stage 1 at the largest tile"""
    yield ["Target", "Kernel", *KERNEL_HEADINGS, "Lower, at no less occupancy"]
    for target in targets:
        requests = products("moe_stage1", target, INTER=1536, HIDDEN=4096, TOPK=8)
        peers = {"Triton": best_triton(requests, target)}
        if target.has_tdm:
            peers["Gluon GEMM"] = best_triton(products("gemm_tdm", target), target)
        ours = largest(named(build(LAYER, target), "stage1"))
        yield [target.name, "ours", *describe(ours), ""]
        for name, peer in peers.items():
            kept = ours["occupancy"] >= peer["occupancy"]
            lower = overhead(ours) < overhead(peer)
            yield [target.name, name, *describe(peer), lower and kept]


def formats(targets: list[Target]) -> Rows:
    """Quantised MoE at the largest tile"""
    yield ["Target", "Format", "Stage", *KERNEL_HEADINGS, "AITER's", "Within 1.5 times"]
    for target in targets:
        for name, peer in AITER_FORMATS.get(target.name, {}).items():
            kernels = build(f"{LAYER} --weights {name}", target)
            for stage in 1, 2:
                ours = largest(named(kernels, f"stage{stage}"))
                met = overhead(ours) <= 1.5 * peer
                yield [target.name, name, stage, *describe(ours), peer, met]


def small_mxfp4(targets: list[Target]) -> Rows:
    """MXFP4 stage 1 on gfx1250"""
    yield ["Format", "Instructions", "Tensor loads", "Rebuilding", "≤ 700, 8 and 0"]
    small = "moe --inter 128 --experts 1 --topk 1 --tile 16x64x128"
    for target in (each for each in targets if each.has_tdm):
        for name in "mxfp4", "mxfp4_a8", "mxfp4_a4":
            short, *longer = (
                named(
                    build(f"{small} --weights {name} --hidden {h}", target), "stage1"
                )[0]
                for h in (256, 2880, 4096, 7168)
            )
            size, loads = short["instructions"], short["assembly"].count("tensor_load")
            loops = [read_k_loop(kernel["assembly"]) for kernel in longer]
            rebuilding = max(loop.rebuilds for loop in loops if loop)
            met = size <= 700 and loads <= 8 and rebuilding == 0
            yield [name, size, loads, rebuilding, met]


def int8(targets: list[Target]) -> Rows:
    """INT8 GEMM at M 3,802, N 5,376 and K 14,336"""
    yield ["Target", "Kernel", *KERNEL_HEADINGS, "Lower"]
    for target in (each for each in targets if each.name in INT8_TARGETS):
        (ours,) = build("gemm --dtype int8 --m 3802 --n 5376 --k 14336", target)
        # Triton may take each of its usual tiles with as many bytes of K, or ours.
        m, n, k = map(int, ours["tile"].split("x"))
        tiles = {(m, n, k, ours["threads"] // ours["wave_size"])}
        tiles |= {(m, n, 2 * k, waves) for m, n, k, waves in target.tiles.products}
        requests = [
            {
                "kernel": "gemm_int8",
                "warps": w,
                "constants": {"BM": m, "BN": n, "BK": k},
            }
            for m, n, k, w in sorted(tiles)
        ]
        peer = best_triton(requests, target)
        yield [target.name, "ours", *describe(ours), ""]
        yield [target.name, "Triton", *describe(peer), overhead(ours) < overhead(peer)]


def attention(targets: list[Target]) -> Rows:
    """Causal attention, bf16, head width 128"""
    yield ["Target", "Kernel", *KERNEL_HEADINGS, "Goal", "Met"]
    for target in targets:
        requests = [
            {"kernel": "attention", "warps": waves, "stages": stages}
            | {"constants": {"D": 128, "BM": m, "BN": n}}
            for m, n, waves, stages in target.tiles.attention
        ]
        peer = best_triton(requests, target)
        yield [target.name, "Triton", *describe(peer), "", ""]
        limits = {
            "gfx950": 227,
            "gfx1151": 1002,
            "gfx1201": 800,
            "gfx1250": AITER_GFX1250,
        }
        limit = min(overhead(peer), limits.get(target.name, overhead(peer)))
        waves = 2 if target.name.startswith("gfx9") else 1
        for grid in "default", "persistent":
            for arm in "fast", "guarded":
                ours = largest(build(f"{ATTENTION} --grid {grid} --exp2 {arm}", target))
                goal, met = f"occupancy ≥ {waves}", ours["occupancy"] >= waves
                if arm == "fast":
                    goal, met = f"{goal}, < {limit:g}", met and overhead(ours) < limit
                if target.has_tdm:
                    goal, met = f"{goal}, TDM", met and ours["hot_loop"]["tdm"] > 0
                yield [target.name, f"{arm}, {grid}", *describe(ours), goal, met]


def softmax(targets: list[Target]) -> Rows:
    """Softmax of 4,096 aligned bf16 columns: instructions for a row, in all waves"""
    yield ["Target", "Ours", "Triton"]

    def total(kernel: Kernel) -> int:
        return int(kernel["instructions"] * kernel["threads"] // kernel["wave_size"])

    for target in targets:
        request = {"kernel": "softmax", "constants": {"BN": 4096}}
        peers = [build_triton(request | {"warps": n}, target) for n in (2, 4, 8)]
        ours = build("softmax --cols 4096", target)[0]
        yield [target.name, total(ours), min(map(total, peers))]


def spilling(targets: list[Target]) -> Rows:
    """Spills and scratch, over every variant of a few bundles"""
    yield ["Target", "Kernels", "Spills and scratch", "None"]
    bundles = [
        *(f"moe {QWEN} --tp {ranks}" for ranks in (1, 8)),
        f"{MOE} --hidden 2880 --inter 360 --dtype fp16 --act gelu",
        "gemm --n 4096 --k 4096",
        *(f"attention --heads 8 --causal --head-dim {n}" for n in (64, 128, 192, 256)),
        *(f"softmax --cols {n}" for n in (1000, 131072)),
    ]
    for target in targets:
        kernels = [kernel for each in bundles for kernel in build(each, target)]
        count = sum(map(spills, kernels))
        yield [target.name, len(kernels), count, count == 0]


def k_loop_cells(kernel: Kernel) -> list[Any]:
    loop = read_k_loop(kernel["assembly"])
    if not loop:
        return ["no loop", "", "", ""]
    return [loop.loads, loop.scalar_alu, loop.rebuilds, loop.readfirstlanes]


K_LOOP_HEADINGS = ["Tensor loads", "Scalar ALU", "Rebuilding", "readfirstlane"]


def k_loops(targets: list[Target]) -> Rows:
    """K loops on the tensor data mover"""
    yield ["Kernel", *K_LOOP_HEADINGS, "None rebuilds", "≤ 3 a load + 6"]
    for target in (each for each in targets if each.has_tdm):
        for kernel in named(build(LAYER, target), "stage"):
            loop = read_k_loop(kernel["assembly"])
            assert loop, f"{kernel['name']} has no loop"
            clean = loop.rebuilds == loop.readfirstlanes == 0
            short = loop.scalar_alu <= 3 * loop.loads + 6
            yield [kernel["name"], *k_loop_cells(kernel), clean, short]


def descriptor_passes(targets: list[Target]) -> Rows:
    """Stage 1 at inter 128, with each descriptor pass on and off"""
    yield [
        *("Hidden", "Tile", "Passes", "Instructions", "SGPRs", "Spills"),
        *(*K_LOOP_HEADINGS, "≤ 500"),
    ]
    arms = {
        "both": "",
        "hoist": "--no-pin-sgprs",
        "pin": "--no-hoist-descriptors",
        "neither": "--no-hoist-descriptors --no-pin-sgprs",
    }
    shapes = [(256, "16x64x128"), (4096, "16x64x128"), (4096, "256x256x128")]
    for target in (each for each in targets if each.has_tdm):
        for hidden, tile in shapes:
            for arm, flags in arms.items():
                command = f"{MOE} --hidden {hidden} --inter 128 --tile {tile} {flags}"
                (kernel,) = named(build(command, target), "stage1")
                count = kernel["instructions"]
                yield [
                    *(hidden, tile, arm, count, kernel["sgprs"], spills(kernel)),
                    *k_loop_cells(kernel),
                    count <= 500 if (hidden, arm) == (256, "both") else "",
                ]


def cold_build(targets: list[Target]) -> Rows:
    """A cold process that builds one GEMM variant; the median of five"""
    yield [
        *("Target", "Tile", "Our CPU s", "Triton's", "Our MiB", "Triton's"),
        "Half the time, < 200 MiB",
    ]
    for target in targets:
        m, n, k, _ = target.tiles.products[0]
        request = products("gemm", target)[0] | {"arch": target.name}
        with tempfile.TemporaryDirectory() as folder:
            flags = f"--n 4096 --k 4096 --tile {m}x{n}x{k} --arch {target.name}"
            ours = cost_of([KERNEL_GEN, "gemm", *flags.split(), "-o", folder], 5)
            peer = cost_of(triton_command(request, Path(folder, "peer.hsaco")), 5)
        yield [
            *(target.name, f"{m}x{n}x{k}", ours.cpu_seconds, peer.cpu_seconds),
            *(ours.peak_mib, peer.peak_mib),
            2 * ours.cpu_seconds <= peer.cpu_seconds and ours.peak_mib < 200,
        ]


def verifying(targets: list[Target]) -> Rows:
    """Verifying Qwen3-30B-A3B's bundles in the emulator"""
    yield ["Target", "Bundle", "Wall s", "CPU s", "MiB", "≤ 30 s and 3 GiB"]
    model = ["--model", str(ROOT / QWEN.split()[1])]
    for target in targets:
        for kind in "moe", "attention --causal":
            with tempfile.TemporaryDirectory() as folder:
                flags = [*model, "--arch", target.name, "-o", folder]
                cost_of([KERNEL_GEN, *kind.split(), *flags], 1)
                cost = cost_of([KERNEL_GEN, "verify", folder, "--device", "emu"], 1)
            yield [
                *(target.name, kind.split()[0]),
                *(cost.wall_seconds, cost.cpu_seconds, cost.peak_mib),
                cost.wall_seconds <= 30 and cost.peak_mib <= 3072,
            ]


SECTIONS: list[Callable[[list[Target]], Rows]] = [
    *(stage1, formats, small_mxfp4, int8, attention, softmax, spilling),
    *(k_loops, descriptor_passes, cold_build, verifying),
]


def text_of(cell: Any) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "**no**"
    if isinstance(cell, float):
        return f"{cell:.2f}" if cell < 10 else f"{cell:.1f}"
    return str(cell)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", nargs="+", choices=[each.name for each in TARGETS])
    parser.add_argument("--only", nargs="+", choices=[s.__name__ for s in SECTIONS])
    options = parser.parse_args()
    targets = [t for t in TARGETS if not options.arch or t.name in options.arch]

    missed = False
    for section in SECTIONS:
        if options.only and section.__name__ not in options.only:
            continue
        print(f"### {section.__doc__}\n")
        for number, row in enumerate(section(targets)):
            print("| " + " | ".join(map(text_of, row)) + " |", flush=True)
            if number == 0:
                print("|---" * len(row) + "|")
            missed |= any(cell is False for cell in row)
        print()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
