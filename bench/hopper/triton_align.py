"""Permute-align in Triton, two ways.

Four kernels (count, scan, padded sum, scatter), each program walking its share an
element at a time, is the algorithm that SGLang and TileOPs ship. Two kernels,
histograms and then an atomic scatter, follow vLLM's CUDA version; that is faster, and
leaves an expert's slots in no fixed order. The MoE peers use it.
"""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["routed", "share"])
def count_shares(
    ids: tl.tensor,
    counts: tl.tensor,
    routed: tl.tensor,
    share: tl.tensor,
    E: tl.constexpr,
) -> None:
    part = tl.program_id(0)
    for slot in range(part * share, tl.minimum((part + 1) * share, routed)):
        counter = counts + (part + 1) * E + tl.load(ids + slot)
        tl.store(counter, tl.load(counter) + 1)


@triton.jit
def scan_shares(counts: tl.tensor, E: tl.constexpr) -> None:
    running = 0
    for part in range(1, E + 1):
        counter = counts + part * E + tl.program_id(0)
        running += tl.load(counter)
        tl.store(counter, running)


@triton.jit(do_not_specialize=["block"])
def sum_padded(
    counts: tl.tensor,
    starts: tl.tensor,
    total: tl.tensor,
    block: tl.tensor,
    E: tl.constexpr,
) -> None:
    running = 0
    tl.store(starts, 0)
    for expert in range(E):
        running += tl.cdiv(tl.load(counts + E * E + expert), block) * block
        tl.store(starts + expert + 1, running)
    tl.store(total, running)


@triton.jit(do_not_specialize=["routed", "share", "block"])
def scatter_shares(
    ids: tl.tensor,
    counts: tl.tensor,
    starts: tl.tensor,
    slots: tl.tensor,
    tile_expert: tl.tensor,
    routed: tl.tensor,
    share: tl.tensor,
    block: tl.tensor,
    E: tl.constexpr,
) -> None:
    part = tl.program_id(0)
    first, end = tl.load(starts + part), tl.load(starts + part + 1)
    for tile in range(first // block, end // block):
        tl.store(tile_expert + tile, part)
    for slot in range(part * share, tl.minimum((part + 1) * share, routed)):
        expert = tl.load(ids + slot)
        rank = tl.load(counts + part * E + expert)
        tl.store(slots + tl.load(starts + expert) + rank, slot)
        tl.store(counts + part * E + expert, rank + 1)


@triton.jit(do_not_specialize=["routed", "length"])
def count_and_pad(
    ids: tl.tensor,
    counts: tl.tensor,
    slots: tl.tensor,
    routed: tl.tensor,
    length: tl.tensor,
    BINS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    part = tl.program_id(0)
    at = part * CHUNK + tl.arange(0, CHUNK)
    tl.store(slots + at, routed, at < length)
    if part * CHUNK < routed:
        found = tl.histogram(tl.load(ids + at, at < routed, 0), BINS, at < routed)
        tl.store(counts + part * BINS + tl.arange(0, BINS), found)


@triton.jit(do_not_specialize=["routed", "block"])
def sum_and_scatter(
    ids: tl.tensor,
    counts: tl.tensor,
    slots: tl.tensor,
    cursors: tl.tensor,
    ends: tl.tensor,
    places: tl.tensor,
    tile_expert: tl.tensor,
    total: tl.tensor,
    routed: tl.tensor,
    block: tl.tensor,
    BINS: tl.constexpr,
    CHUNK: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    part, bins = tl.program_id(0), tl.arange(0, BINS)
    slot = part * CHUNK + tl.arange(0, CHUNK)
    live = slot < routed
    expert = tl.load(ids + slot, live, 0)
    parts = tl.arange(0, PARTS)[:, None]
    table = tl.load(counts + parts * BINS + bins[None, :], parts * CHUNK < routed, 0)
    padded = tl.cdiv(tl.sum(table, 0), block) * block
    end = tl.cumsum(padded)
    earlier = tl.sum(tl.where(parts < part, table, 0), 0)
    tl.store(cursors + part * BINS + bins, end - padded + earlier)
    if part == 0:
        tl.store(ends + bins, end)
        tl.store(total, tl.sum(padded))
    tl.debug_barrier()
    place = tl.atomic_add(cursors + part * BINS + expert, 1, live, sem="relaxed")
    tl.store(slots + place, slot, live)
    tl.store(places + slot, place, live)
    tl.store(tile_expert + place // block, expert, live & (place % block == 0))


def integers(count: int) -> torch.Tensor:
    return torch.zeros(count, dtype=torch.int32, device="cuda")


class Alignment:
    """The buffers of one alignment, which either method fills."""

    def __init__(self, ids: torch.Tensor, experts: int, block: int) -> None:
        self.ids, self.experts, self.block = ids, experts, block
        self.routed = ids.numel()
        self.slots = integers(self.routed + (experts + 1) * (block - 1))
        self.tile_expert = integers(triton.cdiv(len(self.slots), block))
        self.total = integers(1)
        self.counts = integers((experts + 1) * experts)
        self.starts = integers(experts + 1)
        # Two kernels also give the end of each expert, and each slot's place.
        self.ends = integers(triton.next_power_of_2(experts))
        self.places = integers(self.routed)
        self.chunk = 256 if self.routed <= 4096 else 1024
        self.parts = triton.cdiv(self.routed, self.chunk)
        self.histograms = integers(self.parts * len(self.ends))
        self.cursors = integers(self.parts * len(self.ends))

    def outputs(self) -> dict[str, torch.Tensor]:
        return {
            "sorted_token_ids": self.slots,
            "expert_ids": self.tile_expert,
            "num_tokens_post_pad": self.total,
        }

    def in_four_kernels(self) -> dict[str, torch.Tensor]:
        ids, counts, starts, experts = self.ids, self.counts, self.starts, self.experts
        shares = (self.routed, triton.cdiv(self.routed, experts))
        outputs = (self.slots, self.tile_expert)
        self.slots.fill_(self.routed)
        counts.zero_()
        count_shares[(experts,)](ids, counts, *shares, experts, num_warps=1)
        scan_shares[(experts,)](counts, experts, num_warps=1)
        sum_padded[(1,)](counts, starts, self.total, self.block, experts, num_warps=1)
        scatter_shares[(experts,)](
            ids, counts, starts, *outputs, *shares, self.block, experts, num_warps=1
        )
        return self.outputs()

    def in_two_kernels(self) -> dict[str, torch.Tensor]:
        buffers = (self.ids, self.histograms, self.slots)
        length, constants = len(self.slots), (len(self.ends), self.chunk)
        warps = self.chunk // 64
        count_and_pad[(triton.cdiv(length, self.chunk),)](
            *buffers, self.routed, length, *constants, num_warps=warps
        )
        sum_and_scatter[(self.parts,)](
            *buffers,
            *(self.cursors, self.ends, self.places, self.tile_expert, self.total),
            *(self.routed, self.block, *constants, triton.next_power_of_2(self.parts)),
            num_warps=warps,
        )
        return self.outputs()
