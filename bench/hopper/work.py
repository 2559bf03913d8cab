"""What every kind of work has: inputs, the answer in f32, and peers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

from .rows import Align, Moe
from .runtime import Opener
from .timing import fastest
from .triton_glue import read

Tensors = dict[str, torch.Tensor]
# A peer that only sets a floor, such as a copy, returns no tensors.
Peers = dict[str, Callable[[], Tensors | None]]

Weights = TypeVar("Weights")

ROUTINGS = ("uniform", "skewed", "same", "dropped")


def deferred(
    prepare: Callable[..., Callable[[], Tensors | None]], *arguments: object
) -> Callable[[], Tensors | None]:
    """A peer that is set up by its first call, so that it fails alone."""
    prepared = functools.cache(lambda: prepare(*arguments))
    return lambda: prepared()()


last_weights: dict[object, object] = {}


def shared(make: Callable[..., Weights], *arguments: Hashable) -> Weights:
    """Weights that last while the rows that follow ask for the same."""
    if (make, arguments) not in last_weights:
        last_weights.clear()
        # A row must draw the same inputs whether or not they were there.
        with torch.random.fork_rng():
            torch.manual_seed(1)
            last_weights[make, arguments] = make(*arguments)
    return cast(Weights, last_weights[make, arguments])


def copy_of(x: torch.Tensor) -> Callable[[], None]:
    out = torch.empty_like(x)

    def memcpy() -> None:
        out.copy_(x)

    def kernel() -> None:
        torch.neg(x, out=out)

    return fastest([memcpy, kernel])


def bare_read(size: int) -> Callable[[], None]:
    return functools.partial(
        read, torch.ones(size // 4, dtype=torch.int32, device="cuda")
    )


def normal(*shape: int, deviation: float = 1) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(0, deviation)


def route(shape: Moe | Align) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Logits, and the ids and weights that a renormalised softmax makes of them.

    Skewed is Zipf's law; same gives all tokens one choice; dropped has -1s.
    """
    rank = torch.randperm(shape.experts, device="cuda") + 1.0
    odds = 1 / rank if shape.routing == "skewed" else torch.ones_like(rank)
    # The first to arrive in such a race are a draw by the odds, with none twice.
    waits = rank.new_empty(shape.tokens, shape.experts).exponential_()
    logits = (odds / (waits + 1e-4)).log()
    if isinstance(shape, Moe) and shape.last_is_shared:
        logits[:, -1] = logits.amax(1) + 0.1
    if shape.routing == "same":
        logits = logits[:1].repeat(shape.tokens, 1)
    best, ids = logits.topk(shape.topk)
    # No side's rounding may change the choice.
    logits.scatter_(1, ids, best + 0.125)
    if shape.routing == "dropped":
        ids[torch.rand(ids.shape, device="cuda") < 0.5] = -1
    return logits, ids.int(), best.softmax(1)


class Work(ABC):
    inputs: Tensors
    expected: Tensors
    tolerance = 2e-2
    flops = 0
    # The least that must come from memory or go to it.
    traffic = 0
    # What the peers chose, once they are set up.
    notes: Sequence[str] = ()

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

    def our_call(
        self, bundle: Path, opener: Opener, pack: bool
    ) -> Callable[[], Tensors]:
        outputs, opened = self.poisoned_outputs(), opener(bundle)
        launch = opened.bind(self.inputs_for(opened.problem) | outputs, pack)

        def call() -> Tensors:
            launch()
            return outputs

        return call

    def restore(self, outputs: Tensors) -> None:
        """Undoes a call's updates to its inputs. Most work has none."""
        return

    def error(self, outputs: Tensors) -> torch.Tensor:
        """The worst row's, relative; NaN if any value is. It does not synchronise."""
        expected = self.expected["out"]
        scale = expected.norm(dim=-1).clamp_min(1e-30)
        return ((outputs["out"] - expected).norm(dim=-1) / scale).max()

    @abstractmethod
    def peers(self) -> Peers: ...
