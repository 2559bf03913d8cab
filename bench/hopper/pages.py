"""A server's batch, and its keys scattered over pages."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor


def integers(values: list[int] | tuple[int, ...]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def starts(counts: list[int] | tuple[int, ...]) -> Tensor:
    return integers([0, *itertools.accumulate(counts)])


class Pages:
    """Gives the sequences pages of one size, in a random order."""

    def __init__(self, lengths: tuple[int, ...], size: int) -> None:
        self.size = size
        self.counts = [-(-length // size) for length in lengths]
        # Every side that has this size has the same order.
        generator = torch.Generator("cuda").manual_seed(0)
        total = sum(self.counts)
        self.order = torch.randperm(total, generator=generator, device="cuda").int()
        lists = list(self.order.split(self.counts))
        self.table = torch.nn.utils.rnn.pad_sequence(lists, batch_first=True)
        slots = self.table[..., None] * size + torch.arange(size, device="cuda")
        places = torch.arange(max(self.counts) * size, device="cuda")
        # Of every token, sequence after sequence.
        self.slots = slots.flatten(1)[places < integers(lengths)[:, None]]

    def scatter(self, tokens: Tensor, by_head: bool = False) -> Tensor:
        """[pages, size, ...]. `by_head` keeps each head's part of a page together."""
        cache = tokens.new_zeros(len(self.order) * self.size, *tokens.shape[1:])
        cache.view(torch.uint8)[self.slots] = tokens.view(torch.uint8)
        cache = cache.unflatten(0, (-1, self.size))
        return cache.transpose(1, 2).contiguous().transpose(1, 2) if by_head else cache


@dataclass(frozen=True)
class Batch:
    """Attention's operands, with no pages yet."""

    lengths: tuple[int, ...]
    # [tokens, heads, width]; every sequence has as many queries.
    q: Tensor
    k: Tensor
    v: Tensor
    scale: float
    # What an fp8 key must be multiplied by. Values need no factor.
    k_scale: float = 1

    @property
    def queries(self) -> int:
        return len(self.q) // len(self.lengths)

    @property
    def fp8(self) -> bool:
        return self.k.dtype is torch.float8_e4m3fn

    def seq_lens(self) -> Tensor:
        return integers(self.lengths)

    def cu_seqlens_q(self) -> Tensor:
        return starts(len(self.lengths) * [self.queries])

    def new_output(self) -> Tensor:
        return self.q.new_empty(*self.q.shape[:2], self.v.shape[-1])

    def answer(self) -> Tensor:
        """Causal attention in f32, a block of one sequence's queries at a time."""
        blocks = []
        operands = (self.q.split(self.queries), self.k.split(self.lengths))
        for q, k, v in zip(*operands, self.v.split(self.lengths), strict=True):
            k, v = k.float() * self.k_scale, v.float()
            places = torch.arange(len(k), device="cuda")
            grouped = q.float().unflatten(1, (k.shape[1], -1))
            for block, own in zip(
                grouped.split(512), places[-len(q) :].split(512), strict=True
            ):
                scores = torch.einsum("qhgd,khd->hgqk", block * self.scale, k)
                odds = scores.masked_fill_(places > own[:, None], -torch.inf).softmax(
                    -1
                )
                blocks.append(torch.einsum("hgqk,khd->qhgd", odds, v).flatten(1, 2))
        return torch.cat(blocks)
