"""What every kind of work has: inputs, the answer in f32, and peers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch

from .moe_peers import Tensors
from .rows import Align, Moe
from .triton_glue import read

# A peer that only sets a floor, such as a copy, returns no tensors.
Peers = dict[str, Callable[[], Tensors | None]]

ROUTINGS = ("uniform", "skewed", "same", "dropped")


def deferred(
    prepare: Callable[..., Callable[[], Tensors | None]], *arguments: object
) -> Callable[[], Tensors | None]:
    """A peer that is set up by its first call, so that it fails alone."""
    prepared = functools.cache(lambda: prepare(*arguments))
    return lambda: prepared()()


def bare_read(size: int) -> Callable[[], None]:
    return functools.partial(read, torch.ones(size // 4, device="cuda").int())


def normal(*shape: int, deviation: float = 1) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(0, deviation)


def route(shape: Moe | Align) -> torch.Tensor:
    """Skewed is Zipf's law; same gives all tokens one choice; dropped has -1s."""
    rank = torch.randperm(shape.experts, device="cuda") + 1.0
    odds = 1 / rank if shape.routing == "skewed" else torch.ones_like(rank)
    shared = isinstance(shape, Moe) and shape.last_is_shared
    if shared:
        odds[-1] = 0
    ids = torch.multinomial(odds.expand(shape.tokens, -1), shape.topk).int()
    if shared:
        ids[:, -1] = shape.experts - 1
    if shape.routing == "same":
        return ids[:1].repeat(shape.tokens, 1)
    if shape.routing == "dropped":
        ids[torch.rand(ids.shape, device="cuda") < 0.5] = -1
    return ids


class Work(ABC):
    inputs: Tensors
    expected: Tensors
    tolerance = 2e-2
    flops = 0
    # The least that must come from memory or go to it.
    traffic = 0

    def inputs_for(self, problem: dict[str, Any]) -> Tensors:
        """As the bundle with this problem in its manifest takes them."""
        return self.inputs

    def poisoned_outputs(self) -> Tensors:
        return {
            name: torch.full_like(like, torch.nan, dtype=torch.bfloat16)
            if like.is_floating_point()
            else torch.full_like(like, -99)
            for name, like in self.expected.items()
        }

    def error(self, outputs: Tensors) -> torch.Tensor:
        """The worst row's, relative; NaN if any value is. It does not synchronise."""
        expected = self.expected["out"]
        scale = expected.norm(dim=-1).clamp_min(1e-30)
        return ((outputs["out"] - expected).norm(dim=-1) / scale).max()

    @abstractmethod
    def peers(self) -> Peers: ...
