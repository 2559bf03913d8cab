"""A MoE layer in block-scaled fp8, as vLLM arranges it.

Each GEMM is tuned by itself on the row's own tensors. The activation is fused with
the quantisation that follows it, which spares vLLM's arrangement one pass.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
import triton.language as tl

from .moe_peers import GROUPS, MoePeers, Tensors, Tile
from .rows import Moe
from .timing import fastest
from .triton_align import Alignment

BLOCK = 128
FP8 = torch.float8_e4m3fn


@triton.jit
def quantise(
    source: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    count: tl.tensor,
    GATED_WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
) -> None:
    """Takes `count` groups of 128, of plain rows or of silu(gate) * up."""
    group = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    at, live = group[:, None] * 128 + tl.arange(0, 128), (group < count)[:, None]
    if GATED_WIDTH:
        gates = source + at + at // GATED_WIDTH * GATED_WIDTH
        gate = tl.load(gates, live, 0).to(tl.float32)
        x = gate * tl.sigmoid(gate) * tl.load(gates + GATED_WIDTH, live, 0)
        x = x.to(tl.bfloat16).to(tl.float32)
    else:
        x = tl.load(source + at, live, 0).to(tl.float32)
    scale = tl.maximum(tl.div_rn(tl.max(tl.abs(x), 1), 448.0), 1e-30)
    inverse = tl.div_rn(1.0, scale)
    tl.store(codes + at, (x * inverse[:, None]).to(tl.float8e4nv), live)
    tl.store(scales + group, scale, group < count)


@triton.jit(do_not_specialize=["routed", "slots_per_row", "group"])
def block_gemm(
    x: tl.tensor,
    x_scales: tl.tensor,
    w: tl.tensor,
    w_scales: tl.tensor,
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
) -> None:
    within = tl.program_id(0) % (group * (n // BN))
    tile_m = tl.program_id(0) // (group * (n // BN)) * group + within % group
    if tile_m * BM >= tl.load(total):
        return
    slot = tl.load(slots + tile_m * BM + tl.arange(0, BM))
    live, row = slot < routed, slot // slots_per_row
    first, depth = within // group * BN, tl.arange(0, 128)
    cols = first + tl.arange(0, BN)
    expert = tl.load(tile_expert + tile_m).to(tl.int64)
    a = x + row[:, None] * k + depth[None, :]
    b = w + expert * n * k + cols[None, :] * k + depth[:, None]
    a_scale = x_scales + row * (k // 128)
    # One scale serves a whole tile, unless it is wider than a block.
    blocks = first // 128 if BN <= 128 else cols[None, :] // 128
    b_scale = w_scales + (expert * (n // 128) + blocks) * (k // 128)
    sums = tl.zeros((BM, BN), tl.float32)
    for step in range(k // 128):
        part = tl.dot(tl.load(a, live[:, None], 0.0), tl.load(b))
        scale = tl.load(a_scale + step, live, 0.0)[:, None] * tl.load(b_scale + step)
        sums += part * scale
        a += 128
        b += 128
    at = out + slot[:, None] * n + cols[None, :]
    tl.store(at, sums.to(tl.bfloat16), live[:, None])


TILES = [
    *(
        Tile(m, n, BLOCK, 4, stages)
        for m in (16, 32, 64)
        for n in (64, 128)
        for stages in (2, 3, 4, 5)
    ),
    Tile(16, 32, BLOCK, 4, 5),
    Tile(16, 256, BLOCK, 8, 3),
    Tile(32, 256, BLOCK, 8, 3),
    Tile(64, 256, BLOCK, 8, 3),
    Tile(64, 256, BLOCK, 8, 4),
    *(Tile(128, n, BLOCK, 8, stages) for n in (64, 128) for stages in (2, 3, 4, 5)),
    Tile(128, 64, BLOCK, 4, 3),
    Tile(128, 256, BLOCK, 8, 3),
]


@functools.cache
def compile_tiles() -> None:
    operands = [FP8, torch.float32, FP8, torch.float32, torch.bfloat16]
    arguments = [*operands, *[torch.int32] * 3, 2, 2, 2, 16, 16]
    with ThreadPoolExecutor(os.cpu_count()) as pool, triton.AsyncCompileMode(pool):
        for m, n, _, warps, stages in TILES:
            block_gemm.warmup(
                *arguments, m, n, num_warps=warps, num_stages=stages, grid=(1,)
            )


def multiply(
    operands: tuple[torch.Tensor, ...], aligned: Alignment, tile: Tile, group: int
) -> None:
    experts, n, k = operands[2].shape
    routed = aligned.routed
    tiles = min(triton.cdiv(routed + experts * (tile.m - 1), tile.m), routed)
    block_gemm[(triton.cdiv(tiles, group) * group * (n // tile.n),)](
        *operands,
        *(aligned.slots, aligned.tile_expert, aligned.total),
        *(routed, routed // len(operands[0]), group, n, k, tile.m, tile.n),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )


class Quantiser:
    def __init__(self, source: torch.Tensor, gated: bool) -> None:
        self.source, self.gated = source, gated
        rows, cols = len(source), source.shape[1] // (2 if gated else 1)
        self.codes = source.new_empty((rows, cols), dtype=FP8)
        self.scales = source.new_empty((rows, cols // BLOCK), dtype=torch.float32)
        self.run = fastest(functools.partial(self.launch, g) for g in (4, 16, 32))

    def launch(self, groups: int) -> None:
        count, width = self.scales.numel(), self.codes.shape[1] * self.gated
        tensors = (self.source, self.codes, self.scales)
        quantise[(triton.cdiv(count, groups),)](*tensors, count, width, groups)


class Fp8Peers(MoePeers):
    def __init__(self, moe: Moe, inputs: Tensors) -> None:
        super().__init__(moe, inputs)
        self.first = Quantiser(inputs["x"], gated=False)
        self.second = Quantiser(self.up, gated=True)

    def with_block(self, block: int) -> Callable[[], Tensors]:
        aligned = Alignment(self.inputs["topk_ids"], self.moe.experts, block)
        aligned.in_two_kernels()

        def tuned(x: Quantiser, w: str, out: torch.Tensor) -> Callable[[], None]:
            weights = (self.inputs[w], self.inputs[f"{w}_scale"])
            operands = (x.codes, x.scales, *weights, out)
            return fastest(
                functools.partial(multiply, operands, aligned, tile, group)
                for tile in TILES
                if tile.m == block
                for group in GROUPS
            )

        self.first.run()
        first = tuned(self.first, "w1", self.up)
        first()
        self.second.run()
        second = tuned(self.second, "w2", self.down)

        def layer() -> Tensors:
            aligned.in_two_kernels()
            self.first.run()
            first()
            self.second.run()
            second()
            self.combine(self.combine_block, self.down)
            return {"out": self.out}

        return layer

    def triton(self) -> Callable[[], Tensors]:
        compile_tiles()
        load = self.routed / self.moe.experts
        blocks = (16, 32, 64, 128)
        likely = [m for m in blocks if min(load / 4, 64) <= m <= max(4 * load, 64)]
        return fastest(map(self.with_block, likely))
