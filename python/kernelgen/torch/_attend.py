"""Attention on whatever tensors a model has, copied only where the kernel needs it."""

from typing import Any

import torch
from torch import Tensor

from kernelgen.torch import (
    attention,
    attention_with_lse,
    paged_attention,
    paged_attention_with_lse,
)

GRANULE = 8


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: tuple[Tensor | None, ...],
    sinks: Tensor | None,
    scale: float | None,
    with_lse: bool = False,
    block_table: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """`starts` are those of the queries and of the keys, or two Nones.

    With `block_table`, `k` and `v` are pages, and the keys have lengths for starts.
    """
    try:
        width, key_width, value_width = q.shape[-1], k.shape[-1], v.shape[-1]
    except IndexError:
        raise ValueError("'q', 'k' and 'v' must not be scalars") from None
    if key_width != width:
        raise ValueError(f"'k' has heads of {key_width}, and 'q' of {width}")
    heads = fit(q), fit(k), fit(v)
    sinks = None if sinks is None else sinks.float()
    options["scale"] = int(width or 1) ** -0.5 if scale is None else scale
    if block_table is None:
        call = attention_with_lse if with_lse else attention
        result = call(*heads, *starts, sinks, **options)
    else:
        call = paged_attention_with_lse if with_lse else paged_attention
        result = call(*heads, block_table, starts[1], starts[0], sinks=sinks, **options)
    out, lse = result if with_lse else (result, None)
    if value_width != out.shape[-1]:
        out = out[..., :value_width].contiguous()
    return out, lse


def fits(x: Tensor) -> bool:
    """Whether the kernels take heads of this width and these strides."""
    *outer, last = x.stride()
    width = x.shape[-1]
    return width > 0 and last == 1 and not any(n % GRANULE for n in (width, *outer))


def fit(x: Tensor) -> Tensor:
    """Heads are padded to a multiple of 8 with zeros, which change no score."""
    if fits(x):
        return x
    if padding := -x.shape[-1] % GRANULE if x.shape[-1] else GRANULE:
        x = torch.nn.functional.pad(x, (0, padding))
    return x.contiguous()
