"""The function for Transformers' AttentionInterface."""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from kernelgen.torch import paged_attention
from kernelgen.torch._attend import attend, fit
from kernelgen.torch._checks import refuse
from kernelgen.torch._kv_cache import as_pages
from kernelgen.transformers._batching import KEYWORDS as BATCHING
from kernelgen.transformers._batching import attend_batch
from kernelgen.transformers._mask import Mask, Rows

# Models hand down every keyword that they were given. These are for other layers.
_NOT_FOR_ATTENTION = {
    *("cache_position", "deterministic", "labels", "logits_to_keep"),
    *("mm_token_type_ids", "num_items_in_batch", "output_hidden_states"),
    *("output_router_logits", "position_ids", "return_dict", "token_type_ids"),
    "use_cache",
}


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    s_aux: Tensor | None = None,
    softcap: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """From tensors [B, H, S, D] to [B, S, H, D]. See `Mask` for padded queries."""
    refuse(dropout=dropout != 0)
    _check_keywords(kwargs)
    q, k, v = (_autocast(x).transpose(1, 2) for x in (query, key, value))
    _check_type("'query'", q.dtype)
    lengths = q.shape[1], k.shape[1]
    mask = attention_mask
    options: dict[str, Any] = {"softcap": softcap or 0.0}
    if mask is None and "write_index" in kwargs:
        options |= {"causal": True, "window": sliding_window or _window(module)}
        return attend_batch(q, k, v, s_aux, scaling, kwargs, **options), None
    if mask is None:
        mask = _implied_mask(module, is_causal, sliding_window, lengths)
    elif not isinstance(mask, Mask):
        raise NotImplementedError(
            "kernelgen does not support an 'attention_mask' with a value for each "
            "query and key; pass one of shape [batch, keys]"
        )
    elif (mask.causal or mask.keys is not None) and mask.lengths[1] != lengths[1]:
        raise ValueError(
            f"'attention_mask' is for {mask.lengths[1]} keys; 'key' has {lengths[1]}"
        )

    if mask.causal and lengths[0] == 1 and lengths[1] > 0:
        return _decode(q, k, v, mask, s_aux, scaling, **options), None
    options |= mask.options()
    if mask.queries is None or mask.keys is None:
        return attend(q, k, v, (None, None), s_aux, scaling, **options)[0], None
    if mask.lengths[0] != lengths[0]:
        raise ValueError(
            f"'attention_mask' is for {mask.lengths[0]} queries; "
            f"'query' has {lengths[0]}"
        )

    def packed(q: Tensor, queries: Rows, keys: Rows, **changes: Any) -> Tensor:
        inputs = queries.gather(q), keys.gather(k), keys.gather(v)
        starts = queries.starts, keys.starts
        rows, _ = attend(*inputs, starts, s_aux, scaling, **options | changes)
        out = rows.new_empty((*q.shape[:3], v.shape[3]))
        out[queries.sequences, queries.positions] = rows
        return out

    out = packed(q, mask.queries, mask.keys)
    if mask.last is not None:
        out[:, -1:] = packed(q[:, -1:], *mask.last, chunk=0)
    return out, None


def attend_pages(
    *tensors: Tensor,
    dropout: float,
    scaling: float,
    s_aux: Tensor | None,
    sliding_window: int | None,
    is_causal: bool | None = None,
    **kwargs: Any,
) -> Tensor:
    """`paged_attention` with a layer's keywords, if its mask hides no earlier key."""
    refuse(dropout=dropout != 0)
    _check_keywords(kwargs)
    sinks = None if s_aux is None else s_aux.float()
    return paged_attention(*tensors, sinks=sinks, scale=scaling)


def _check_keywords(keywords: dict[str, Any]) -> None:
    batching = BATCHING if "write_index" in keywords else ()
    for name, given in keywords.items():
        is_idle = given is None or given is False or name in _NOT_FOR_ATTENTION
        if not is_idle and name not in batching:
            raise NotImplementedError(f"kernelgen does not support '{name}'")


def _decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Mask,
    sinks: Tensor | None,
    scale: float | None,
    **options: Any,
) -> Tensor:
    """Reads the keys where they lie, as pages of one token. The table skips padding."""
    batch, length = k.shape[:2]
    starts = torch.arange(batch + 1, dtype=torch.int32, device=q.device)
    rows = starts[:-1]
    keys, values, table = as_pages(fit(k), fit(v), rows, torch.zeros_like(rows), length)
    if mask.seen is None:
        if mask.window:
            table = table[:, -mask.window :].clone()
        counts = torch.full_like(rows, table.shape[1])
    else:
        table, counts = table.gather(1, mask.seen[0]), mask.seen[1]
    options["block_table"] = table
    scale = q.shape[3] ** -0.5 if scale is None else scale
    out, _ = attend(
        fit(q[:, 0]), keys, values, (starts, counts), sinks, scale, **options
    )
    return out[:, None, :, : v.shape[3]]


def _window(module: Any) -> int:
    """That of a layer which leaves it to the mask, since a batch has no mask."""
    kinds = getattr(module.config, "layer_types", None)
    slides = kinds and kinds[module.layer_idx] == "sliding_attention"
    return int(module.config.sliding_window) if slides else 0


def check_attention(model: torch.nn.Module) -> None:
    """Refuses what can be told without running the model."""
    for part in model.modules():
        if (
            isinstance(part, PreTrainedModel)
            and not part._can_set_attn_implementation()
        ):
            raise NotImplementedError(
                f"{type(part).__name__} does not use Transformers' AttentionInterface"
            )
    # A 16-bit model may keep some of its parameters in f32.
    types = {weight.dtype for weight in model.parameters()}
    if len(types) == 1 and not any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
        _check_type(type(model).__name__, *types)


def _check_type(name: str, dtype: torch.dtype) -> None:
    if dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(
            f"{name} has type {dtype}; load the model as bfloat16 or float16"
        )


def _autocast(x: Tensor) -> Tensor:
    kind = x.device.type
    return (
        x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x
    )


def _implied_mask(
    module: torch.nn.Module,
    is_causal: bool | None,
    window: int | None,
    lengths: tuple[int, int],
) -> Mask:
    """For the layers that make no mask, such as those of vision encoders."""
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    refuse(sliding_window=bool(window) and not causal)
    if causal and lengths[0] not in (1, lengths[1]):
        raise NotImplementedError(
            f"without an 'attention_mask', it is unknown where {lengths[0]} causal "
            f"queries stand among {lengths[1]} keys"
        )
    return Mask(bool(causal), window or 0, lengths)
