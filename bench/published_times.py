"""Published times of AITER's and Triton's kernels, with the launch behind each.

Tables and binaries are read from a checkout of ROCm/aiter at commit e4048607a5.
"""

import csv
import json
import math
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from static.triton_builds import triton_command

# Rows for 80 units are left out: we have no data sheet for that product.
ARCHES = {"304": "gfx942", "256": "gfx950"}
# Flops of 16-bit products in the time of one byte.
RIDGES = {"gfx942": 1307 / 5.3, "gfx950": 2517 / 8}
# A folder under hsa/ARCH: its name in the report, and an operand's bytes.
FOLDERS = {
    "bf16gemm": ("bf16 GEMM", 2.0),
    "f4gemm": ("MXFP4 GEMM", 0.5),
    "fp8gemm_blockscale": ("Block-scaled fp8 GEMM", 1.0),
    "i8gemm": ("INT8 GEMM", 1.0),
    "fmoe_2stages": ("fp8 MoE stage 1", 1.0),
}


@dataclass(frozen=True)
class Launch:
    file: Path
    tiles: int
    padded_flops: float
    # The operands of all tiles, without scales or rows of padding.
    fetched_bytes: float
    distinct_bytes: float
    added_lds: int = 0


@dataclass(frozen=True)
class Row:
    family: str
    arch: str
    # What a model fixes, and what varies from call to call.
    shape: tuple[int, ...]
    size: tuple[int, ...]
    flops: float
    seconds: float
    launch: Launch
    # The same work in the other binaries that AITER's tuner could have chosen.
    rivals: tuple[Launch, ...] = field(default=(), compare=False)

    def is_memory_bound(self) -> bool:
        """By the data sheet, its bytes take longer than its products."""
        width = dict(FOLDERS.values()).get(self.family, 2.0)
        return self.flops * width / 2 < RIDGES[self.arch] * self.launch.distinct_bytes


@dataclass(frozen=True)
class Binary:
    file: Path
    m: int
    n: int
    preshuffled: bool


def read_table(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as text:
        return [
            {key.lower(): value for key, value in row.items() if key}
            for row in csv.DictReader(text)
        ]


def binaries_in(folder: Path) -> dict[str, Binary]:
    return {
        row["knl_name"]: Binary(
            folder / row["co_name"],
            int(row.get("tile_m") or row["tilem"]),
            int(row.get("tile_n") or row["tilen"]),
            row.get("bpreshuffle") == "1",
        )
        for file in sorted(folder.glob("*.csv"))
        for row in read_table(file)
    }


def gemm_launch(
    binary: Binary, m: int, n: int, k: int, width: float, parts: int = 1
) -> Launch:
    tiles = math.ceil(m / binary.m) * math.ceil(n / binary.n)
    padded = 2.0 * tiles * binary.m * binary.n * k
    fetched = (math.ceil(n / binary.n) * m + tiles * binary.n) * k * width
    return Launch(
        binary.file, tiles * parts, padded, fetched, (m + n) * k * width + 2 * m * n
    )


def splits_alone(row: dict[str, str]) -> bool:
    """These binaries clear their own output, and so need no other launch."""
    return "splitk_clean" in (row.get("kernelname") or "")


def gemm_row(row: dict[str, str], folder: str, binaries: dict[str, Binary]) -> Row:
    family, width = FOLDERS[folder]
    m, n, k = (int(row[side]) for side in "mnk")
    chosen = binaries[row["kernelname"]]
    rivals = tuple(
        gemm_launch(other, m, n, k, width)
        for other in binaries.values()
        if other != chosen and other.preshuffled == chosen.preshuffled
    )
    parts = int(row["splitk"]) if splits_alone(row) else 1
    if parts > 1:
        family, rivals = f"{family}, split K", ()
    launch = gemm_launch(chosen, m, n, k, width, parts)
    arch, seconds = ARCHES[row["cu_num"]], float(row["us"]) * 1e-6
    return Row(family, arch, (n, k), (m,), 2.0 * m * n * k, seconds, launch, rivals)


def moe_row(row: dict[str, str], binary: Binary) -> Row:
    """Routing is taken to be uniform. A tile holds both the gate and up columns."""
    tokens, hidden, inter, experts, topk = (
        int(row[name]) for name in ("token", "model_dim", "inter_dim", "expert", "topk")
    )
    loads = np.random.default_rng(0).multinomial(tokens * topk, [1 / experts] * experts)
    tiles = int(np.ceil(loads / binary.m).sum()) * math.ceil(inter / binary.n)
    weights = int(np.count_nonzero(loads)) * 2 * inter * hidden
    launch = Launch(
        binary.file,
        tiles,
        4.0 * tiles * binary.m * binary.n * hidden,
        (math.ceil(inter / binary.n) * tokens * topk + tiles * 2 * binary.n) * hidden,
        weights + tokens * (hidden + 2 * topk * inter),
    )
    return Row(
        FOLDERS["fmoe_2stages"][0],
        ARCHES[row["cu_num"]],
        (hidden, inter, experts, topk),
        (tokens,),
        4.0 * tokens * topk * inter * hidden,
        float(row["us1"]) * 1e-6,
        launch,
    )


def tuned_rows(checkout: Path) -> Iterator[Row]:
    """Rows that name a binary, and take no other launch to split K."""
    binaries = {
        (units, folder): binaries_in(checkout / "hsa" / arch / folder)
        for units, arch in ARCHES.items()
        for folder in FOLDERS
    }
    for file in sorted((checkout / "aiter/configs").rglob("*.csv")):
        for row in read_table(file):
            for folder in FOLDERS:
                known = binaries.get((row.get("cu_num", ""), folder), {})
                # f4gemm gives the logarithm of the number of parts.
                whole = ("0",) if folder == "f4gemm" else ("0", "1")
                parts = row.get("splitk", row.get("ksplit"))
                if parts not in whole and not splits_alone(row):
                    continue
                if row.get("kernelname") in known and float(row["us"]) > 0:
                    yield gemm_row(row, folder, known)
                elif row.get("kernelname1") in known and float(row["us1"]) > 0:
                    yield moe_row(row, known[row["kernelname1"]])


def attention_row(
    family: str, arch: str, file: Path, sizes: list[int], tflops: float, lds: int = 0
) -> Row:
    """Heads are 128 wide, and a tile has 256 queries."""
    batch, heads, kv_heads, length, causal = sizes
    per_key = 4.0 * batch * heads * length * 128
    tiles = batch * heads * math.ceil(length / 256)
    # AITER gives a causal workgroup a tile from each end.
    if causal and not family.startswith("Triton"):
        tiles //= 2
    padded = per_key * ((length + 256) / 2 if causal else length)
    moved = 4.0 * batch * (heads + kv_heads) * length * 128
    flops = per_key * length / (2 if causal else 1)
    launch = Launch(file, tiles, padded, padded / 256, moved, lds)
    shape = (heads, kv_heads, causal)
    return Row(
        family, arch, shape, (batch, length), flops, flops / tflops / 1e12, launch
    )


def attention_rows(checkout: Path) -> Iterator[Row]:
    """The README's command leaves gfx942's rounding at its default, rtna."""
    files = {
        "gfx942": "MI300/fwd_hd128_bf16{}_rtna.co",
        "gfx950": "fwd_hd128_bf16{}.co",
    }
    for line in (checkout / "op_tests/cpp/mha/README.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("| ").split("|")]
        if len(cells) != 13 or not cells[0].isdigit():
            continue
        sizes = [int(cells[column]) for column in (0, 1, 2, 3, 6)]
        for (arch, name), tflops in zip(files.items(), cells[7:9], strict=True):
            folder = checkout / "hsa" / arch / "fmha_v3_fwd"
            file = folder / name.format("_causal" if sizes[-1] else "")
            yield attention_row("Attention", arch, file, sizes, float(tflops))


def triton_rows(folder: Path) -> Iterator[Row]:
    """HipKittens' figures for Triton on an MI355X, against our builds of the like."""

    def build(kernel: str, **constants: int) -> tuple[Path, int]:
        request = {"kernel": kernel, "arch": "gfx950", "constants": constants}
        file = folder / f"{kernel}.hsaco"
        command = triton_command({file: request | {"warps": 8}})
        done = subprocess.run(command, capture_output=True, check=True)
        return file, json.loads(done.stdout)

    side = 8192
    file, lds = build("gemm", BM=256, BN=256, BK=64)
    flops = 2.0 * side**3
    launch = Launch(file, (side // 256) ** 2, flops, flops / 128, 6.0 * side**2, lds)
    yield Row(
        "Triton GEMM", "gfx950", (side, side), (side,), flops, flops / 1091e12, launch
    )
    file, lds = build("attention", D=128, BM=256, BN=64)
    yield attention_row(
        "Triton attention", "gfx950", file, [16, 64, 8, side, 1], 594, lds
    )


def without_repeats(rows: list[Row]) -> list[Row]:
    """Drops every row whose binary has the very same time at another shape or size."""
    cases = defaultdict(set)
    for row in rows:
        cases[row.launch.file, row.seconds].add((row.shape, row.size))
    return [row for row in rows if len(cases[row.launch.file, row.seconds]) == 1]
