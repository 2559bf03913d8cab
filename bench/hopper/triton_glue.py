"""The peers' kernels that only move memory."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["never"])
def read_words(words: tl.tensor, never: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = words + tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(at)
    tl.store(at, value, mask=value == never)


def read(words: torch.Tensor) -> None:
    """Reads an int32 tensor in whole blocks. It should not hold -1."""
    read_words[(words.numel() // 4096,)](words, -1, 4096, num_warps=8)


@triton.jit
def activate(
    up: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    INTER: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    source = up + at // INTER * (2 * INTER) + at % INTER
    gate = tl.load(source, at < count).to(tl.float32)
    value = gate * tl.sigmoid(gate) * tl.load(source + INTER, at < count)
    tl.store(out + at, value, at < count)


@triton.jit
def gather(
    x: tl.tensor,
    slots: tl.tensor,
    out: tl.tensor,
    HIDDEN: tl.constexpr,
    TOPK: tl.constexpr,
) -> None:
    row, cols = tl.program_id(0), tl.arange(0, HIDDEN)
    token = tl.load(slots + row) // TOPK
    tl.store(out + row * HIDDEN + cols, tl.load(x + token * HIDDEN + cols))


@triton.jit
def combine(
    down: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    HIDDEN: tl.constexpr,
    TOPK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sums a token's slots. `places` gives their rows, unless they are in order."""
    token, cols = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for choice in tl.static_range(TOPK):
        slot = token * TOPK + choice
        row = slot if places is None else tl.load(places + slot)
        total += tl.load(weights + slot) * tl.load(down + row * HIDDEN + cols)
    tl.store(out + token * HIDDEN + cols, total)


@triton.jit
def empty() -> None:
    pass


def nothing() -> None:
    empty[(1,)]()
