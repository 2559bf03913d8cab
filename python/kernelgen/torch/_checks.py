"""For the calls that take another library's arguments."""

import torch
from torch import Tensor


def require_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            kind = type(value).__name__
            raise TypeError(f"'{name}' has type {kind}; it must be Tensor")


def refuse(**is_given: bool) -> None:
    for name, given in is_given.items():
        if given:
            raise NotImplementedError(f"kernelgen does not support '{name}'")


def as_ids(name: str, ids: Tensor) -> Tensor:
    """As int32. An id that does not fit becomes one that is no expert's either."""
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"'{name}' has type {ids.dtype}; it must hold integers")
    if ids.itemsize > 4:
        ids = ids.long().clamp(-1, 2**31 - 1)
    return ids.int().contiguous()
