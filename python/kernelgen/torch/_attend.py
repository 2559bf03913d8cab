"""Attention on whatever tensors a model has, copied only where the kernel needs it."""

from typing import Any

import torch
from torch import Tensor

from kernelgen.torch import attention, attention_with_lse

_GRANULE = 8


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: tuple[Tensor, Tensor] | tuple[None, None],
    sinks: Tensor | None,
    scale: float | None,
    with_lse: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """Heads are padded to a multiple of 8 with zeros, which change no score."""
    try:
        width, key_width, value_width = q.shape[-1], k.shape[-1], v.shape[-1]
    except IndexError:
        raise ValueError("'q', 'k' and 'v' must not be scalars") from None
    if key_width != width:
        raise ValueError(f"'k' has heads of {key_width}, and 'q' of {width}")
    built, value_built = (n + -n % _GRANULE for n in (width, max(value_width, 1)))
    inputs = (
        _fit(q, built),
        _fit(k, built),
        _fit(v, value_built),
        starts[0],
        starts[1],
    )
    sinks = None if sinks is None else sinks.float()
    options["scale"] = int(width or 1) ** -0.5 if scale is None else scale
    if with_lse:
        out, lse = attention_with_lse(*inputs, sinks, **options)
    else:
        out, lse = attention(*inputs, sinks, **options), None
    if value_width != value_built:
        out = out[..., :value_width].contiguous()
    return out, lse


def _fit(x: Tensor, width: int) -> Tensor:
    if x.shape[-1] != width:
        return torch.nn.functional.pad(x, (0, width - x.shape[-1])).contiguous()
    *outer, last = x.stride()
    if last != 1 or any(stride % 8 for stride in outer):
        return x.contiguous()
    return x
