"""The forward pass of FlashAttention 2's calls, with `learnable_sink` from 4."""

import math
import operator
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from kernelgen.torch import _kv_cache
from kernelgen.torch._attend import attend
from kernelgen.torch._binding import type_name
from kernelgen.torch._checks import refuse, require, require_ids, require_tensors
from kernelgen.torch._launch import renamed
from kernelgen.torch._retry import retry

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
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
    """Of tensors [total, H, D]. The kernel needs no bound on the lengths.

    With `block_table`, `k` and `v` are [pages, page size, H, D].
    """
    refuse(dropout_p=dropout_p != 0)
    require_tensors(cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k)
    options = softmax_scale, causal, window_size, softcap, return_attn_probs
    if block_table is None:
        starts = cu_seqlens_q, cu_seqlens_k
        return _run(q, k, v, starts, learnable_sink, alibi_slopes, *options)

    require_tensors(q=q)
    _check_caches(q, k=k, v=v)
    count = len(require("cu_seqlens_q", cu_seqlens_q, ("batch + 1",), q))
    lengths = require("cu_seqlens_k", cu_seqlens_k, (count,), q, torch.int32).diff()
    table = require_ids("block_table", block_table, (count - 1, "pages"), q)
    starts = cu_seqlens_q, lengths
    try:
        return _run(
            q, k, v, starts, learnable_sink, alibi_slopes, *options, table=table
        )
    except (TypeError, ValueError) as error:
        raise renamed(error, k_cache="k", v_cache="v") from None


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes `k` and `v` to the caches at `cache_seqlens`, and attends to them all.

    A cache is [rows, length, H, D], or with `block_table` [pages, page size, H, D].
    `num_splits` has no effect, since the kernel shares out the keys by their lengths.
    """
    batch, queries = require("q", q, ("batch", "tokens", "heads", "width"), q).shape[:2]
    _check_caches(q, k_cache=k_cache, v_cache=v_cache)
    table, rows, firsts = _whereabouts(
        q, k_cache, block_table, cache_batch_idx, cache_leftpad
    )
    capacity = k_cache.shape[1] * (1 if table is None else table.shape[1])
    added = 0
    if k is not None or v is not None:
        k = require("k", k, (batch, "tokens", *k_cache.shape[2:]), q, q.dtype)
        v = require("v", v, (*k.shape[:2], *v_cache.shape[2:]), q, q.dtype)
        added = k.shape[1]
        if cache_seqlens is None:
            raise ValueError("'k' and 'v' need 'cache_seqlens', to say where they go")
    held, most_keys = _held(q, cache_seqlens, added, capacity)
    if not isinstance(num_splits, Integral | torch.SymInt):
        raise TypeError(f"'num_splits' is {num_splits!r}; it must be an integer")
    if softmax_scale is not None and not softmax_scale > 0:
        raise ValueError(f"'softmax_scale' is {softmax_scale}; it must be above 0")
    softcap = _cap(softcap)
    is_ordered = _mask(causal, window_size)["causal"]
    alibi_slopes = None if alibi_slopes is None else _slopes(alibi_slopes, q, batch)
    angles = _angles(q, k, rotary_cos, rotary_sin, capacity)

    if k is not None and v is not None:
        steps = torch.arange(max(queries, added), device=q.device)
        places = held[:, None] + steps[:added]
        if angles is not None:
            # Without a mask, every query stands where the first new key does.
            q_places = held[:, None] + steps[:queries] * is_ordered
            interleaved = bool(rotary_interleaved)
            q, k = _kv_cache.turned(q, k, q_places, places, *angles, interleaved)
        if table is None:
            _kv_cache.write_dense(k, v, k_cache, v_cache, rows, places)
        else:
            _kv_cache.write_paged(k, v, k_cache, v_cache, table, places)

    lengths = (held + added).clamp(0, capacity)
    if firsts is not None:
        lengths -= firsts
    if cache_batch_idx is not None:
        lengths *= (rows >= 0) & (rows < len(k_cache))
    if table is None:
        k_cache, v_cache, table = _kv_cache.as_pages(
            k_cache, v_cache, rows, firsts, most_keys
        )
    starts = torch.arange(batch + 1, dtype=torch.int32, device=q.device) * queries
    options = softmax_scale, causal, window_size, softcap, return_softmax_lse
    q, bounds = q.flatten(0, 1), (starts, lengths.int())
    result = _run(
        q, k_cache, v_cache, bounds, None, alibi_slopes, *options, table=table
    )
    if not return_softmax_lse:
        return result.unflatten(0, (batch, queries))
    out, lse, _ = result
    lse = lse.unflatten(1, (batch, queries)).transpose(0, 1).contiguous()
    return out.unflatten(0, (batch, queries)), lse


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


def _check_caches(q: Tensor, **caches: Tensor) -> None:
    """The keys', then the values'."""
    type_name("q", q.dtype, ("bf16", "fp16"))
    if q.dim() < 3:
        require("q", q, ("tokens", "heads", "width"), q)
    (k_name, k), (v_name, v) = caches.items()
    require(k_name, k, ("rows", "tokens", "heads", q.shape[-1]), q, q.dtype)
    require(v_name, v, (*k.shape[:3], "width"), q, q.dtype)
    if k.shape[2] == 0 or q.shape[-2] % k.shape[2]:
        raise ValueError(
            f"'{k_name}' has {k.shape[2]} heads; they must divide the "
            f"{q.shape[-2]} of 'q'"
        )


def _whereabouts(
    q: Tensor,
    cache: Tensor,
    table: Tensor | None,
    rows: Tensor | None,
    firsts: Tensor | None,
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """Each sequence's pages; or its row, and where it starts there."""
    batch = len(q)
    if table is not None:
        for name, given in ("cache_batch_idx", rows), ("cache_leftpad", firsts):
            if given is not None:
                raise ValueError(f"'{name}' is for a cache without 'block_table'")
        table = require_ids("block_table", table, (batch, "pages"), q)
    elif rows is None and len(cache) < batch:
        raise ValueError(f"'k_cache' has {len(cache)} rows, and 'q' has {batch}")
    if firsts is not None:
        firsts = require_ids("cache_leftpad", firsts, (batch,), q)
        firsts = firsts.clamp(0, cache.shape[1]).long()
    if rows is None:
        return table, torch.arange(batch, device=q.device), firsts
    return table, require_ids("cache_batch_idx", rows, (batch,), q).long(), firsts


def _held(
    q: Tensor, lengths: int | Tensor | None, added: int, capacity: int
) -> tuple[Tensor, int]:
    """The tokens that each sequence has, and the most that any will have."""
    if added > capacity:
        raise ValueError(f"'k' has {added} tokens, and the cache holds {capacity}")
    if not isinstance(lengths, Integral | torch.SymInt | None):
        return require_ids("cache_seqlens", lengths, (len(q),), q).long(), capacity
    length: Any = capacity if lengths is None else lengths
    if not 0 <= length <= capacity - added:
        raise ValueError(
            f"'cache_seqlens' is {length}; it must be from 0 to {capacity - added}"
        )
    return q.new_full((len(q),), length, dtype=torch.long), length + added


def _angles(
    q: Tensor, k: Tensor | None, cos: Tensor | None, sin: Tensor | None, capacity: int
) -> tuple[Tensor, Tensor] | None:
    if cos is None and sin is None:
        return None
    cos = require("rotary_cos", cos, ("positions", "pairs"), q)
    sin = require("rotary_sin", sin, tuple(cos.shape), q, cos.dtype)
    type_name("rotary_cos", cos.dtype, ("bf16", "fp16", "f32"))
    if k is None:
        raise ValueError("'rotary_cos' needs 'k' and 'v'")
    if len(cos) < capacity or not 0 < cos.shape[1] <= q.shape[-1] // 2:
        raise ValueError(
            f"'rotary_cos' has shape {list(cos.shape)}; it must have a row for each of "
            f"the cache's {capacity} tokens, and 1 to {q.shape[-1] // 2} columns"
        )
    return (cos, sin) if capacity else None


def _slopes(slopes: Tensor, q: Tensor, batch: int) -> Tensor:
    require_tensors(alibi_slopes=slopes)
    shape = (batch,) * (slopes.dim() != 1) + tuple(q.shape[-2:-1])
    return require("alibi_slopes", slopes, shape, q, torch.float32).expand(batch, -1)


def _mask(causal: bool, window_size: tuple[int, int]) -> dict[str, Any]:
    """A side below 0 has no bound."""
    try:
        left, right = map(operator.index, window_size)
    except (TypeError, ValueError):
        raise TypeError(
            f"'window_size' is {window_size!r}; it must be two integers"
        ) from None
    if not causal and left < 0 and right < 0:
        return {"causal": False}
    ahead = 0 if causal else right if right >= 0 else _MOST_LOOKAHEAD
    return {"causal": True, "window": max(left + 1, 0), "lookahead": ahead}


def _cap(softcap: float) -> float:
    if not isinstance(softcap, Real | torch.SymFloat):
        raise TypeError(f"'softcap' is {softcap!r}; it must be a number")
    # FlashAttention ignores a cap that is not positive.
    return max(softcap, 0.0)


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
    *,
    table: Tensor | None = None,
) -> Any:
    require_tensors(q=q, k=k, v=v)
    if sinks is not None:
        require_tensors(learnable_sink=sinks)
    options = _mask(causal, window_size)
    options["softcap"] = _cap(softcap)
    if slopes is not None:
        slopes = _slopes(slopes, q, len(q) if starts[0] is None else len(starts[0]) - 1)
        options["alibi_slopes"] = slopes.clone(memory_format=torch.contiguous_format)
    options |= {"scale": scale, "with_lse": with_lse, "block_table": table}
    try:
        out, lse = attend(q, k, v, starts, sinks, **options)
    except (TypeError, ValueError) as error:
        out, lse = retry(
            error,
            lambda q, sinks, of_q, of_k, k=k, v=v: attend(
                q, k, v, (of_q, of_k), sinks, **options
            ),
            # A cache is not copied for the sake of another tensor.
            (q, sinks, *starts, *((k, v) if table is None else ())),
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
