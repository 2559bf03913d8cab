"""A MoE layer as vLLM arranges it, and around torch._grouped_mm.

Every kernel is tuned on the row's own tensors, each GEMM by itself.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .rows import Moe
from .timing import fastest
from .triton_align import Alignment
from .triton_glue import activate, combine, gather

Tensors = dict[str, torch.Tensor]


@triton.jit(do_not_specialize=["routed", "slots_per_row", "group"])
def expert_gemm(
    x: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    tile_expert: tl.tensor,
    total: tl.tensor,
    routed: tl.tensor,
    slots_per_row: tl.tensor,
    group: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    # `group` row tiles go through the columns together, to share them in the L2.
    within = tl.program_id(0) % (group * (n // BN))
    tile_m = tl.program_id(0) // (group * (n // BN)) * group + within % group
    if tile_m * BM >= tl.load(total):
        return
    slot = tl.load(slots + tile_m * BM + tl.arange(0, BM))
    live = (slot < routed)[:, None]
    cols, depth = within // group * BN + tl.arange(0, BN), tl.arange(0, BK)
    a = x + (slot // slots_per_row)[:, None] * k + depth[None, :]
    b = w + tl.load(tile_expert + tile_m).to(tl.int64) * n * k
    b += cols[None, :] * k + depth[:, None]
    sums = tl.zeros((BM, BN), tl.float32)
    for _ in range(k // BK):
        sums = tl.dot(tl.load(a, live, 0.0), tl.load(b), sums)
        a += BK
        b += BK
    tl.store(out + slot[:, None] * n + cols[None, :], sums.to(tl.bfloat16), live)


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


TILES = [
    *(
        Tile(m, n, k, 4, stages)
        for m in (16, 32)
        for n, k, stages in (
            (32, 256, 3),
            (64, 64, 5),
            (64, 128, 3),
            (64, 128, 5),
            (64, 256, 3),
            (128, 64, 4),
            (128, 128, 3),
            (128, 256, 3),
        )
    ),
    Tile(64, 64, 64, 4, 4),
    Tile(64, 64, 128, 4, 3),
    Tile(64, 128, 64, 4, 3),
    Tile(64, 128, 64, 4, 4),
    Tile(64, 128, 128, 4, 4),
    Tile(64, 256, 64, 4, 4),
    Tile(64, 256, 64, 8, 5),
    Tile(128, 128, 64, 4, 3),
    Tile(128, 128, 64, 8, 3),
    Tile(128, 128, 64, 8, 5),
    Tile(128, 128, 128, 8, 3),
    Tile(128, 256, 32, 8, 5),
    Tile(128, 256, 64, 8, 3),
    Tile(128, 256, 64, 8, 4),
    Tile(256, 128, 64, 8, 3),
    Tile(256, 128, 64, 8, 4),
]
GROUPS = (1, 8, 32)


@functools.cache
def compile_tiles() -> None:
    """Sizes are run-time values, as in vLLM, so one build serves every row."""
    arguments = [*[torch.bfloat16] * 3, *[torch.int32] * 3, 2, 2, 2, 16, 16]
    with ThreadPoolExecutor(os.cpu_count()) as pool, triton.AsyncCompileMode(pool):
        for *sides, warps, stages in TILES:
            expert_gemm.warmup(
                *arguments, *sides, num_warps=warps, num_stages=stages, grid=(1,)
            )


def multiply(
    operands: tuple[torch.Tensor, ...], aligned: Alignment, tile: Tile, group: int
) -> None:
    x, w, _ = operands
    experts, n, k = w.shape
    routed = aligned.routed
    tiles = min(triton.cdiv(routed + experts * (tile.m - 1), tile.m), routed)
    expert_gemm[(triton.cdiv(tiles, group) * group * (n // tile.n),)](
        *operands,
        *(aligned.slots, aligned.tile_expert, aligned.total),
        *(routed, routed // len(x), group, n, k, tile.m, tile.n, tile.k),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )


class MoePeers:
    def __init__(self, moe: Moe, inputs: Tensors) -> None:
        self.moe, self.inputs = moe, inputs
        self.routed = moe.tokens * moe.topk
        x = inputs["x"]
        self.up = x.new_zeros(self.routed, 2 * moe.inter)
        self.hidden = x.new_zeros(self.routed, moe.inter).normal_()
        self.down = x.new_zeros(self.routed, moe.hidden)
        self.out = torch.empty_like(x)
        self.activation_block = self.best_block(self.activate, self.up)
        self.combine_block = self.best_block(self.combine, self.down)

    def best_block(self, step: Callable[..., None], source: torch.Tensor) -> int:
        source.normal_()
        blocks = [
            b
            for b in (512, 1024, 2048)
            if source.shape[1] % b == 0 or step == self.activate
        ]
        return int(fastest(functools.partial(step, b, source) for b in blocks).args[0])

    def activate(self, block: int, up: torch.Tensor) -> None:
        count = self.hidden.numel()
        grid = (triton.cdiv(count, block),)
        activate[grid](up, self.hidden, count, self.moe.inter, block)

    def combine(
        self, block: int, down: torch.Tensor, places: torch.Tensor | None = None
    ) -> None:
        moe, weights = self.moe, self.inputs["topk_weights"]
        grid = (moe.hidden // block, moe.tokens)
        combine[grid](down, places, weights, self.out, moe.hidden, moe.topk, block)

    def with_block(self, block: int) -> Callable[[], Tensors]:
        """Both GEMMs take their tile's rows from the alignment."""
        aligned = Alignment(self.inputs["topk_ids"], self.moe.experts, block)
        aligned.in_two_kernels()
        first, second = (
            fastest(
                functools.partial(multiply, (x, w, out), aligned, tile, group)
                for tile in TILES
                if tile.m == block and w.shape[1] % tile.n == w.shape[2] % tile.k == 0
                for group in GROUPS
            )
            for x, w, out in (
                (self.inputs["x"], self.inputs["w1"], self.up),
                (self.hidden, self.inputs["w2"], self.down),
            )
        )

        def layer() -> Tensors:
            aligned.in_two_kernels()
            first()
            self.activate(self.activation_block, self.up)
            second()
            self.combine(self.combine_block, self.down)
            return {"out": self.out}

        return layer

    def triton(self) -> Callable[[], Tensors]:
        compile_tiles()
        load = self.routed / self.moe.experts
        blocks = sorted({tile.m for tile in TILES})
        likely = [m for m in blocks if min(load / 4, 64) <= m <= max(4 * load, 64)]
        return fastest(map(self.with_block, likely))

    def grouped_mm(self) -> Callable[[], Tensors]:
        moe, x = self.moe, self.inputs["x"]
        w1, w2 = (self.inputs[name].transpose(1, 2) for name in ("w1", "w2"))
        aligned = Alignment(self.inputs["topk_ids"], moe.experts, 1)
        ends, rows = aligned.ends[: moe.experts], torch.empty_like(self.down)

        def layer() -> Tensors:
            aligned.in_two_kernels()
            gather[(self.routed,)](x, aligned.slots, rows, moe.hidden, moe.topk)
            self.activate(self.activation_block, torch._grouped_mm(rows, w1, ends))
            down = torch._grouped_mm(self.hidden, w2, ends)
            self.combine(self.combine_block, down, aligned.places)
            return {"out": self.out}

        return layer
