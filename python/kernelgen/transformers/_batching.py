"""Continuous batching, which is what `generate_batch` runs."""

import functools
from typing import Any

import torch
from torch import Tensor
from transformers.generation.continuous_batching import ContinuousBatchingManager

from kernelgen.torch._attend import attend
from kernelgen.transformers._part import NAME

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


def attend_batch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor | None,
    scale: float | None,
    batch: dict[str, Any],
    **options: Any,
) -> Tensor:
    """For sequences that lie end to end in [1, tokens, H, D], as the cache gave them."""
    starts_q, starts_k = (batch[f"cu_seq_lens_{x}"].int().clone() for x in "qk")
    if batch["max_length_q"] > 1:
        starts = starts_q, starts_k
        return attend(q[0], k[0], v[0], starts, sinks, scale, **options)[0][None]
    keys = torch.arange(batch["max_length_k"], dtype=torch.int32, device=q.device)
    options["block_table"] = starts_k[:-1, None] + keys
    pages = k[0, :, None], v[0, :, None]
    bounds = starts_q, starts_k.diff()
    return attend(q[0], *pages, bounds, sinks, scale, **options)[0][None]
