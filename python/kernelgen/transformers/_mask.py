"""A model's mask, in the terms of our kernel.

The kernel knows causality, windows and chunks, but no padding. So padding, and the
empty end of a static cache, are sorted out of the way, and the rest runs as varlen
sequences. No shape depends on the data, so that this can be compiled and captured.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

_PLAIN = (masking_utils.causal_mask_function, masking_utils.bidirectional_mask_function)
_QUERIES_AT_ONCE = 1024


class Rows(NamedTuple):
    """The rows of a batch in a new order: each sequence's real ones, then the rest."""

    sequences: Tensor
    positions: Tensor
    starts: Tensor

    def gather(self, x: Tensor) -> Tensor:
        return x[self.sequences, self.positions]


class Mask(NamedTuple):
    """It is no tensor, so that a model that would edit or add it fails instead."""

    causal: bool
    window: int
    lengths: tuple[int, int]
    queries: Rows | None = None
    keys: Rows | None = None
    last: tuple[Rows, Rows] | None = None
    """A padded query gives zeros, but generate() reads the last whatever it is. So
    where that may be padding it runs again, with the keys that it sees."""
    seen: tuple[Tensor, Tensor] | None = None
    """For one causal query: each row's keys with those that it sees first, and how many
    those are."""
    chunk: int = 0
    reach: int = 0
    """A query that is not causal sees so many keys on each side of its own."""

    def options(self) -> dict[str, int]:
        """The keywords of `attention`."""
        if self.reach:
            return {"causal": True, "window": self.reach + 1, "lookahead": self.reach}
        return {"causal": self.causal, "window": self.window, "chunk": self.chunk}

    def is_whole(self, lengths: tuple[int, int]) -> bool:
        """Whether it is causal for these lengths, with no padding and no window."""
        is_plain = self.keys is None and self.seen is None and not self.window
        return is_plain and self.causal and self.lengths == lengths

    @property
    def ndim(self) -> int:
        """This is how Transformers tells a finished mask from a padding mask."""
        return 4


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Tensor] = masking_utils.causal_mask_function,
    attention_mask: Tensor | Mask | None = None,
    local_size: int | None = None,
    device: torch.device | str = "cpu",
    config: object = None,
    **kwargs: Any,
) -> Mask:
    # With a static cache, generate() makes the mask before the model does.
    if isinstance(attention_mask, Mask):
        return attention_mask
    # Qwen2-MoE makes a window of no keys, for no layer. The kernel refuses one of -1.
    if local_size == 0:
        return Mask(True, -1, (q_length, kv_length))
    causal = not (
        mask_function is masking_utils.bidirectional_mask_function
        or "allow_is_bidirectional_skip" in kwargs
    )
    mask = Mask(causal, (local_size or 0) if causal else 0, (q_length, kv_length))
    if causal and local_size == getattr(config, "attention_chunk_size", 0):
        mask = mask._replace(window=0, chunk=mask.window)
    elif not causal and q_length == kv_length:
        mask = mask._replace(reach=local_size or 0)
    padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if padding is not None:
        padding = padding[:, kv_offset : kv_offset + kv_length].expand(batch_size, -1)
    first = q_offset - kv_offset
    is_dense = (
        not causal or (not isinstance(first, Tensor) and first + q_length == kv_length)
    ) and (padding is None or (not is_tracing(padding) and bool(padding.all())))
    if is_dense and mask_function in _PLAIN:
        return mask

    def wanted(start: int, count: int) -> Tensor:
        return masking_utils.sdpa_mask(
            batch_size=batch_size,
            q_length=count,
            kv_length=kv_length,
            q_offset=q_offset + start,
            kv_offset=kv_offset,
            mask_function=mask_function,
            attention_mask=attention_mask,
            allow_is_causal_skip=False,
            use_vmap=kwargs.get("use_vmap", False),
            device=device,
        )[:, 0]

    # A table of pages can name any keys, so one query may have any mask.
    if causal and q_length == 1:
        seen = wanted(0, 1)[:, 0]
        order = (~seen).byte().argsort(dim=1, stable=True)
        counts = seen.sum(1, dtype=torch.int32)
        return Mask(True, 0, mask.lengths, seen=(order, counts))

    keys = torch.ones(batch_size, kv_length, dtype=torch.bool, device=device)
    queries = keys.new_ones(batch_size, q_length)
    if padding is not None:
        keys = keys & padding
    if causal:
        keys = keys & (torch.arange(kv_length, device=device) < first + q_length)
        queries = keys[:, torch.arange(q_length, device=device) + first]
    elif mask.reach:
        queries = keys
    if mask_function not in _PLAIN:
        _check(mask, queries, keys, wanted)
    if is_dense:
        return mask
    if (
        causal
        and padding is not None
        and (is_tracing(padding) or not bool(queries[:, -1].all()))
    ):
        last = queries.new_ones(batch_size, 1), wanted(q_length - 1, 1)[:, 0]
        mask = mask._replace(last=_pack(*last))
    packed_queries, packed_keys = _pack(queries, keys)
    return mask._replace(queries=packed_queries, keys=packed_keys)


def _pack(queries: Tensor, keys: Tensor) -> tuple[Rows, Rows]:
    return _sort(queries, queries.numel()), _sort(keys, keys.sum())


def _sort(is_real: Tensor, end: int | Tensor) -> Rows:
    """One more sequence ends at `end`. It has the padded queries and no keys."""
    order = (~is_real).flatten().byte().argsort(stable=True)
    starts = order.new_zeros(is_real.shape[0] + 2, dtype=torch.int32)
    starts[1:-1] = is_real.sum(1).cumsum(0)
    starts[-1:] += end
    return Rows(order // is_real.shape[1], order % is_real.shape[1], starts)


def _check(
    mask: Mask, queries: Tensor, keys: Tensor, wanted: Callable[[int, int], Tensor]
) -> None:
    """A mask function can be anything, so it is compared with what the kernel does."""
    key_ranks = (keys.cumsum(1) - keys.sum(1, keepdim=True))[:, None]
    query_ranks = (queries.cumsum(1) - queries.sum(1, keepdim=True))[..., None]

    def differs(start: int, count: int) -> Tensor:
        rows = slice(start, start + count)
        seen = keys[:, None]
        if mask.causal:
            seen = seen & (key_ranks <= query_ranks[:, rows])
        if mask.window:
            seen = seen & (key_ranks > query_ranks[:, rows] - mask.window)
        if mask.chunk:
            counts = keys.sum(1)[:, None, None] - 1
            own = (query_ranks[:, rows] + counts) // mask.chunk
            seen = seen & ((key_ranks + counts) // mask.chunk == own)
        if mask.reach:
            seen = seen & ((key_ranks - query_ranks[:, rows]).abs() <= mask.reach)
        return ((seen != wanted(start, count)) & queries[:, rows, None]).any()

    message = (
        "kernelgen's attention is full, causal, in a window or in chunks, and "
        "'attention_mask' is not: it may have packed sequences, padding inside a "
        "window, or keys that start inside a chunk"
    )
    length = queries.shape[1]
    if is_tracing(keys):
        torch._assert_async(~differs(0, length), message)
    elif any(
        differs(start, min(_QUERIES_AT_ONCE, length - start))
        for start in range(0, length, _QUERIES_AT_ONCE)
    ):
        raise NotImplementedError(message)
