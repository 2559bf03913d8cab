"""Whether our kernels for one token keep the memory busy, and at what cost."""

import json
from pathlib import Path

from static.builds import QWEN, Kernel, Rows, inspect, report_of, waves
from static.decode import COMMAND, LEAST_ROWS

ARCHES = ("gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201")
# The bytes of a weight.
FORMATS = {"plain": 2, "fp8_block": 1, "int4_g128": 0.5}


def experts(weights: str) -> str:
    return f"moe {QWEN} --weights {weights}"


def in_flight() -> Rows:
    """KiB in flight on each unit at one token, by the estimate"""
    dense = "gemm --m 1 --n 4096 --k 4096"
    works = {f"Dense, {name}": f"{dense} --weights {name}" for name in FORMATS}
    works |= {f"MoE, {name}": experts(name) for name in FORMATS}
    works["Attention, 16 of 1k"] = COMMAND
    yield ["Work", *ARCHES, "Enough"]
    launches = [
        [report_of(x, arch)["in_flight"] for arch in ARCHES] for x in works.values()
    ]
    yield ["Needed", *(each[0]["needed"] / 1024 for each in launches[0]), ""]
    for work, targets in zip(works, launches, strict=True):
        yield [
            work,
            *(", ".join(f"{x['bytes'] / 1024:.1f}" for x in each) for each in targets),
            all(x["bytes"] >= x["needed"] for each in targets for x in each),
        ]


def per_kib(kernel: Kernel, weights_of_trip: float, weights: str) -> float:
    issued = kernel["hot_loop"]["instructions"] * waves(kernel)
    return float(1024 * issued / (weights_of_trip * FORMATS[weights]))


def decode_experts(vllm: Path) -> Rows:
    """Stage 1 of MoE at one token: wave instructions for each KiB of weights"""
    yield ["Target", "Weights", "Our tile/waves", "Instructions", "vLLM's", "Fewer"]
    for arch in ARCHES:
        for weights in FORMATS:
            target = report_of(experts(weights), arch)
            name = target["in_flight"][0]["kernel"]
            (kernel,) = (each for each in target["kernels"] if each["name"] == name)
            flops = kernel["hot_loop"]["flops"] * waves(kernel)
            ours = per_kib(kernel, flops / (2 * LEAST_ROWS), weights)
            peers = []
            for file in sorted((vllm / arch / f"moe-{weights}").glob("*.hsaco")):
                launch = json.loads(file.with_suffix(".json").read_bytes())
                peer = inspect(file, launch["lds_bytes"])
                peers.append(per_kib(peer, launch["weights"], weights))
            yield [
                *(arch, weights, f"{kernel['tile']}/{waves(kernel)}", ours),
                *((min(peers), ours < min(peers)) if peers else ("none", "")),
            ]
