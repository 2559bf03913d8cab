"""A second try for other libraries' calls, whose callers pass slices of anything.

Looking at each tensor beforehand would slow every call, so this waits for a refusal.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from kernelgen.torch._launch import renamed

_R = TypeVar("_R")


def retry(
    error: Exception, call: Callable[..., _R], tensors: tuple[Any, ...], **names: str
) -> _R:
    """Calls with copies of the awkward `tensors`, or raises in the caller's `names`."""
    if any(map(_is_awkward, tensors)):
        try:
            return call(*map(_tidied, tensors))
        except (TypeError, ValueError) as again:
            error = again
    raise renamed(error, **names) from None


def _is_awkward(x: object) -> bool:
    """Whether a slice has gaps, or starts off the 16 bytes that the kernels need."""
    return (
        isinstance(x, Tensor)
        and x.layout == torch.strided
        and not (x.is_contiguous() and x.storage_offset() * x.itemsize % 16 == 0)
    )


def _tidied(x: Any) -> Any:
    return x.clone(memory_format=torch.contiguous_format) if _is_awkward(x) else x
