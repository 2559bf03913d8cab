"""Continuous batching, which is what `generate_batch` runs."""

import functools
from typing import Any

import torch
from torch import Tensor
from transformers.generation.continuous_batching import ContinuousBatchingManager

from kernelgen.torch._attend import attend
from kernelgen.transformers._cache import Indices
from kernelgen.transformers._part import NAME
from kernelgen.transformers._step import Step

KEYWORDS = {
    *("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"),
    *("write_index", "read_index", "logits_indices", "logits_processor_args"),
}
_SWITCH = "switch_to_cb_friendly_attn"


def allow_batching() -> None:
    """The manager has no registry: it refuses any attention but Transformers' own."""
    if (theirs := getattr(ContinuousBatchingManager, _SWITCH, None)) is None:
        return

    @functools.wraps(theirs)
    def switch(manager: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        if model.config._attn_implementation != NAME:
            theirs(manager, model, *args, **kwargs)

    setattr(ContinuousBatchingManager, _SWITCH, switch)


def batch_pages(
    cache: Any, layer: int, batch: dict[str, Any], step: Step
) -> tuple[list[Tensor], Indices] | None:
    """The layer's pages in the manager's cache, if it keeps all keys in order."""
    pool: Any = getattr(cache, "layer_to_allocator", {}).get(layer)
    is_plain = type(pool).__name__ == "FullAttentionCacheAllocator"
    if not is_plain or batch.get("block_table") is not None:
        return None
    size, stride = pool.tokens_per_page, pool.block_physical_stride

    def indices() -> Indices:
        written, read = (batch[f"{x}_index"][pool.index] for x in ("write", "read"))
        # With nothing cached, the new keys are all.
        read = read if len(read) else written
        starts = batch["cu_seq_lens_k"][pool.layer_type].int()
        most = batch["max_length_k"][pool.layer_type]
        firsts = starts[:-1, None] + torch.arange(0, most, size, device=read.device)
        return Indices(
            (written // stride * size + written % stride).int(),
            (read[firsts.clamp(max=len(read) - 1)] // stride).int(),
            starts.diff(),
            batch["cu_seq_lens_q"].int().clone(),
        )

    # A block holds a page of keys and one of values for each layer.
    pages = [x[:: stride // size] for x in pool.get_cache_for_block_table(layer)]
    return pages, step.once(pool, indices)


def attend_batch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor | None,
    scale: float | None,
    batch: dict[str, Any],
    **options: Any,
) -> Tensor:
    """For sequences that lie end to end, in tensors [1, tokens, H, D]."""
    starts_q, starts_k = (batch[f"cu_seq_lens_{x}"].int().clone() for x in "qk")
    if batch["max_length_q"] > 1:
        starts = starts_q, starts_k
        return attend(q[0], k[0], v[0], starts, sinks, scale, **options)[0][None]
    keys = torch.arange(batch["max_length_k"], dtype=torch.int32, device=q.device)
    options["block_table"] = starts_k[:-1, None] + keys
    pages = k[0, :, None], v[0, :, None]
    bounds = starts_q, starts_k.diff()
    return attend(q[0], *pages, bounds, sinks, scale, **options)[0][None]
