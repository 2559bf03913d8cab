"""The forward pass of FlashAttention 2's two calls, with `learnable_sink` from 4."""

import math
from typing import Any

import torch
from torch import Tensor

from kernelgen.torch._attend import attend
from kernelgen.torch._checks import refuse, require_tensors
from kernelgen.torch._retry import retry

__all__ = ["flash_attn_func", "flash_attn_varlen_func"]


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
    refuse(dropout_p=dropout_p != 0, alibi_slopes=alibi_slopes is not None)
    options = softmax_scale, causal, window_size, softcap, return_attn_probs
    return _run(q, k, v, (None, None), learnable_sink, *options)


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
    refuse(dropout_p=dropout_p != 0, alibi_slopes=alibi_slopes is not None)
    refuse(block_table=block_table is not None)
    require_tensors(cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    options = softmax_scale, causal, window_size, softcap, return_attn_probs
    return _run(q, k, v, (cu_seqlens_q, cu_seqlens_k), learnable_sink, *options)


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    starts: tuple[Tensor, Tensor] | tuple[None, None],
    sinks: Tensor | None,
    scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    with_lse: bool,
) -> Any:
    require_tensors(q=q, k=k, v=v)
    if sinks is not None:
        require_tensors(learnable_sink=sinks)
    try:
        left, right = window_size
        causal = bool(causal or right == 0)
        reaches_past = not causal and max(left, right) >= 0
        window = max(left + 1, 0)
    except (TypeError, ValueError):
        raise TypeError(
            f"'window_size' is {window_size!r}; it must be two integers"
        ) from None
    if reaches_past:
        raise NotImplementedError(
            f"'window_size' is {window_size}; kernelgen's windows must end at the query"
        )
    # FlashAttention ignores a cap that is not positive.
    options = {"causal": causal, "window": window, "softcap": max(softcap, 0.0)}
    try:
        out, lse = attend(
            q, k, v, starts, sinks, scale, with_lse, **options
        )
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
