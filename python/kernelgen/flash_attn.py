"""The forward pass of FlashAttention 2's calls, with `learnable_sink` from 4."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from kernelgen.torch._attend import attend
from kernelgen.torch._checks import refuse, require_tensors
from kernelgen.torch._retry import retry

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]

_MOST_LOOKAHEAD = 2**29


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    learnable_sink: Tensor | None = None,
) -> Any:
    """Of tensors [B, S, H, D]. Every call is deterministic."""
    refuse(dropout_p=dropout_p != 0)
    options = softmax_scale, causal, window_size, softcap, return_attn_probs
    return _run(q, k, v, (None, None), learnable_sink, alibi_slopes, *options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    learnable_sink: Tensor | None = None,
) -> Any:
    """Of tensors [total, H, D]. The kernel needs no bound on the lengths."""
    refuse(dropout_p=dropout_p != 0)
    refuse(block_table=block_table is not None)
    require_tensors(cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    options = softmax_scale, causal, window_size, softcap, return_attn_probs
    return _run(
        q, k, v, (cu_seqlens_q, cu_seqlens_k), learnable_sink, alibi_slopes, *options
    )


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Of one tensor [B, S, 3, H, D], which is not copied."""
    q, k, v = _parts("qkv", qkv, 3)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    k, v = _parts("kv", kv, 2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    q, k, v = _parts("qkv", qkv, 3)
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(q, k, v, *lengths, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor, kv: Tensor, *args: Any, **kwargs: Any
) -> Any:
    k, v = _parts("kv", kv, 2)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def _parts(name: str, stacked: Tensor, count: int) -> tuple[Tensor, ...]:
    require_tensors(**{name: stacked})
    if stacked.shape[-3:-2] != (count,):
        raise ValueError(
            f"'{name}' has shape {list(stacked.shape)}; "
            f"it must end in [{count}, heads, width]"
        )
    return tuple(stacked.unbind(-3))


def _mask(causal: bool, window_size: tuple[int, int]) -> dict[str, Any]:
    """A side below 0 has no bound."""
    try:
        left, right = map(operator.index, window_size)
    except (TypeError, ValueError):
        raise TypeError(
            f"'window_size' is {window_size!r}; it must be two integers"
        ) from None
    if not causal and left < 0 and right < 0:
        return {}
    ahead = 0 if causal else right if right >= 0 else _MOST_LOOKAHEAD
    return {"causal": True, "window": max(left + 1, 0), "lookahead": ahead}


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: tuple[Tensor, Tensor] | tuple[None, None],
    sinks: Tensor | None,
    slopes: Tensor | None,
    scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    with_lse: bool,
) -> Any:
    require_tensors(q=q, k=k, v=v)
    if sinks is not None:
        require_tensors(learnable_sink=sinks)
    # FlashAttention ignores a cap that is not positive.
    options = _mask(causal, window_size) | {"softcap": max(softcap, 0.0)}
    if slopes is not None:
        require_tensors(alibi_slopes=slopes)
        if slopes.dim() == 1:
            slopes = slopes.expand(
                len(q) if starts[0] is None else len(starts[0]) - 1, -1
            )
        options["alibi_slopes"] = slopes.clone(memory_format=torch.contiguous_format)
    try:
        out, lse = attend(q, k, v, starts, sinks, scale, with_lse, **options)
    except (TypeError, ValueError) as error:
        out, lse = retry(
            error,
            lambda q, k, v, sinks, *starts: attend(
                q, k, v, starts, sinks, scale, with_lse, **options
            ),
            (q, k, v, sinks, *starts),
            sinks="learnable_sink",
            scale="softmax_scale",
            window="window_size",
            lookahead="window_size",
        )
    if lse is None:
        return out
    # FlashAttention gives +inf to a query that sees no key, and without dropout it
    # returns no probabilities. A row in no sequence is no query.
    sees_nothing = lse == -math.inf
    if starts[0] is not None:
        rows = torch.arange(lse.shape[-1], device=lse.device)
        sees_nothing &= (starts[0][:1].sum() <= rows) & (rows < starts[0][-1:].sum())
    return out, lse.masked_fill(sees_nothing, math.inf), q.new_empty(0)
