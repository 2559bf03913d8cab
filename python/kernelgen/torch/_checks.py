"""For the calls that take another library's arguments."""

from typing import cast

import torch
from torch import Tensor


def require_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            kind = type(value).__name__
            raise TypeError(f"'{name}' has type {kind}; it must be Tensor")


def require(
    name: str,
    x: object,
    shape: tuple[int | str, ...],
    q: Tensor,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """A tensor on the device of `q`. A word in `shape` stands for any extent."""
    require_tensors(**{name: x})
    tensor = cast(Tensor, x)
    if tensor.dim() != len(shape) or any(
        not isinstance(wanted, str) and found != wanted
        for found, wanted in zip(tensor.shape, shape, strict=True)
    ):
        raise ValueError(
            f"'{name}' has shape {list(tensor.shape)}; "
            f"it must be [{', '.join(map(str, shape))}]"
        )
    if dtype is not None and tensor.dtype != dtype:
        raise TypeError(f"'{name}' has type {tensor.dtype}; it must be {dtype}")
    if tensor.device != q.device:
        raise ValueError(f"'{name}' is on {tensor.device}, and 'q' on {q.device}")
    return tensor


def require_ids(
    name: str, x: object, shape: tuple[int | str, ...], q: Tensor
) -> Tensor:
    return as_ids(name, require(name, x, shape, q))


def refuse(**is_given: bool) -> None:
    for name, given in is_given.items():
        if given:
            raise NotImplementedError(f"kernelgen does not support '{name}'")


def as_ids(name: str, ids: Tensor) -> Tensor:
    """As int32. An id that does not fit becomes one that is out of range too."""
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"'{name}' has type {ids.dtype}; it must hold integers")
    if ids.itemsize > 4:
        ids = ids.long().clamp(-1, 2**31 - 1)
    return ids.int().contiguous()
