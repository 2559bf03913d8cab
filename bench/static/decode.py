"""Our decode loop beside vLLM's Triton kernel and AITER's binaries."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from static.builds import Kernel, Rows, build, inspect, named, spills, waves

ARCHES = ("gfx942", "gfx950", "gfx1151", "gfx1201")
COMMAND = "paged-attention --heads 32 --kv-heads 8 --head-dim 128 --page-size 16"
CACHES = ("bf16", "fp8")
# A matrix instruction has at least this many rows, however few heads share it.
LEAST_ROWS = 16

# At commit e4048607a5, for up to 8 heads to a KV head. The fp8 one is the least
# precise of three, and the shortest.
AITER_BINARIES = {
    "bf16": "pa_bf16_noquant_gqa8_1tg_4w.co",
    "fp8": "pa_bf16_pertokenFp8_gqa8_2tg_4w.co",
}


class Loop(NamedTuple):
    kernel: Kernel
    # That a workgroup takes in one trip.
    keys: int

    def instructions(self) -> float:
        """For each key, in all waves, waits included."""
        return float(self.kernel["hot_loop"]["instructions"] * self.share())

    def cycles(self) -> float:
        """Of a SIMD for each key, by the estimate."""
        trip = self.kernel["estimated"]["cycles_per_trip"]
        return float(trip / max(self.kernel["occupancy"], 1) * self.share())

    def share(self) -> float:
        return waves(self.kernel) / self.keys


def by_products(kernel: Kernel, rows: int) -> Loop:
    """Of a kernel whose waves do not repeat each other's products."""
    flops = kernel["hot_loop"]["flops"] * waves(kernel)
    return Loop(kernel, flops // (4 * max(rows, LEAST_ROWS) * 128))


def our_loop(arch: str, cache: str) -> Loop:
    def tile(kernel: Kernel) -> list[int]:
        return [int(side) for side in kernel["name"].split("_")[-1].split("x")]

    # As the peers hold it.
    held = "fp8-fnuz" if (arch, cache) == ("gfx942", "fp8") else cache
    kernels = named(build(f"{COMMAND} --kv-dtype {held}", arch), "paged_attention")
    kernel = min((kernel for kernel in kernels if kernel["tile"]), key=tile)
    rows, keys, _ = tile(kernel)
    # A trip may take several steps.
    return Loop(kernel, keys * max(by_products(kernel, rows).keys // keys, 1))


def aiter_files(checkout: Path) -> dict[tuple[str, str], Path]:
    return {
        (arch, cache): checkout / "hsa" / arch / "pa" / name
        for arch in ("gfx942", "gfx950")
        for cache, name in AITER_BINARIES.items()
    }


def vllm_loops(folder: Path) -> Iterator[Loop]:
    """Its waves do repeat products, so a file beside each says how many keys."""
    for file in sorted(folder.glob("*.hsaco")):
        launch = json.loads(file.with_suffix(".json").read_bytes())
        yield Loop(inspect(file, launch["lds_bytes"]), launch["keys"])


def best(loops: list[Loop], measure: Callable[[Loop], float]) -> float | str:
    return min(map(measure, loops), default="none")


def decode(arches: list[str], aiter: Path, vllm: Path) -> Rows:
    """Decode loops, 32/8/128: wave instructions and cycles for a key of a KV head"""
    yield [
        *("Target", "Cache", "Our keys/waves", "Instructions", "vLLM's", "AITER's"),
        *("Fewer", "Estimate", "vLLM's", "AITER's", "No spills"),
    ]
    for arch in (arch for arch in arches if arch in ARCHES):
        for cache in CACHES:
            ours, file = our_loop(arch, cache), aiter_files(aiter).get((arch, cache))
            triton = list(vllm_loops(vllm / arch / cache))
            if not triton:
                raise SystemExit(f"{vllm / arch / cache} holds no code object")
            by_hand = [by_products(inspect(file), LEAST_ROWS)] if file else []
            sides = ([ours], triton, by_hand)
            yield [
                *(arch, cache, f"{ours.keys}/{waves(ours.kernel)}"),
                *(best(side, Loop.instructions) for side in sides),
                all(ours.instructions() < p.instructions() for p in triton + by_hand),
                *(best(side, Loop.cycles) for side in sides),
                not spills(ours.kernel),
            ]
