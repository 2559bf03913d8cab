"""ComfyUI shows a layer only as it calls it, so that is when kernels are checked."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from kernelgen import serving
from kernelgen.serving import Card, Left

_T = TypeVar("_T")

logger = logging.getLogger(__package__)


def require_inference(*tensors: Tensor | None) -> None:
    """Of tensors that one launch can take."""
    first, *others = given = [x for x in tensors if x is not None]
    if any(x.device != first.device for x in others):
        raise Left("its tensors are on several devices")
    if torch.is_grad_enabled() and any(x.requires_grad for x in given):
        raise Left("it needs a gradient")


def checked(
    make: Callable[..., _T], part: str, device: torch.device, **problem: Any
) -> _T:
    """`make(card, **problem)`, once. The log has a line for each outcome."""
    found = _outcome(make, part, device, **problem)
    if isinstance(found, str):
        raise Left(found)
    return found  # type: ignore[no-any-return]


@functools.cache
def _outcome(
    make: Callable[..., Any], part: str, device: torch.device, **problem: Any
) -> Any:
    card: Card | None = serving.card(device)
    if card is None:
        return f"kernelgen does not serve {device}"
    what = ", ".join(f"{name} {x}" for name, x in problem.items() if x)
    try:
        made = make(card, **problem)
    except Left as reason:
        logger.info("kernelgen leaves %s (%s) to ComfyUI: %s", part, what, reason)
        return str(reason)
    how = "checked there" if card.settings.checks else "UNCHECKED"
    logger.info("kernelgen runs %s (%s) on %s, %s", part, what, card, how)
    return made
