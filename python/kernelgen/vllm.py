"""vLLM's `fused_experts` and `moe_align_block_size`. vLLM need not be installed."""

from enum import Enum
from typing import Any

import torch
from torch import Tensor

from kernelgen.torch import align, moe
from kernelgen.torch._checks import as_ids, refuse, require_tensors
from kernelgen.torch._retry import retry

__all__ = ["fused_experts", "moe_align_block_size"]

_FP8, _FNUZ, _INT8 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int8

# By the types of activations and weights, and the block that shares a scale.
_FORMATS: dict[tuple[Any, Any, tuple[int, ...] | None], str] = {
    (None, None, None): "plain",
    (_FP8, _FP8, None): "fp8",
    (_INT8, _INT8, None): "int8",
    (_FP8, _FP8, (128, 128)): "fp8_block",
    (_FNUZ, _FNUZ, None): "fp8_fnuz",
    (_FNUZ, _FNUZ, (128, 128)): "fp8_block_fnuz",
    ("mxfp8", "mxfp8", None): "mxfp8",
    ("mxfp8", "mxfp8", (1, 32)): "mxfp8",
    (None, "mxfp4", None): "mxfp4",
    ("mxfp8", "mxfp4", None): "mxfp4_a8",
    ("mxfp4", "mxfp4", None): "mxfp4_a4",
    (None, "int4", (1, 32)): "int4",
    (None, "int4", (1, 64)): "int4_g64",
    (None, "int4", (1, 128)): "int4_g128",
}
_ACTIVATIONS = {
    "silu": "silu",
    "gelu": "gelu",
    "gelu_tanh": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_UNSUPPORTED_FIELDS = (
    *("a1_scale", "a2_scale", "a1_gscale", "a2_gscale"),
    *("w1_zp", "w2_zp", "g1_alphas", "g2_alphas"),
)


def fused_experts(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    activation: str | Enum = "silu",
    apply_router_weight_on_input: bool = False,
    global_num_experts: int = -1,
    expert_map: Tensor | None = None,
    quant_config: Any = None,
    *,
    inplace: bool = False,
) -> Tensor:
    """`activation` is a MoEActivation or its value; `quant_config` is vLLM's own.

    `inplace`, from earlier releases of vLLM, copies the result to `hidden_states`.
    """
    require_tensors(hidden_states=hidden_states, w1=w1, w2=w2)
    require_tensors(topk_weights=topk_weights, topk_ids=topk_ids)
    if expert_map is not None and getattr(expert_map, "dtype", None) != torch.int32:
        require_tensors(expert_map=expert_map)
        expert_map = as_ids("expert_map", expert_map)
    experts = (w1 if expert_map is None else expert_map).shape[0]
    if global_num_experts not in (-1, experts):
        source = "w1" if expert_map is None else "expert_map"
        raise ValueError(
            f"'global_num_experts' is {global_num_experts}; '{source}' has {experts}"
        )
    options = _activation(activation, quant_config)
    if quant_config is not None:
        try:
            options |= _quantisation(quant_config, w1, w2)
        except AttributeError as error:
            raise TypeError(f"'quant_config' is not vLLM's: {error}") from None
    if apply_router_weight_on_input and (
        options.get("w1_bias") is not None or options.get("w2_bias") is not None
    ):
        # vLLM weighs the first bias too, and our kernel does not.
        raise NotImplementedError(
            "kernelgen does not support 'apply_router_weight_on_input' with biases"
        )
    options["weight_on_input"] = bool(apply_router_weight_on_input)
    routing = as_ids("topk_ids", topk_ids), topk_weights.float().contiguous()
    try:
        out = moe(hidden_states, w1, w2, *routing, expert_map=expert_map, **options)
    except (TypeError, ValueError) as error:
        out = retry(
            error,
            lambda x, places, ids, weights: moe(
                x, w1, w2, ids, weights, expert_map=places, **options
            ),
            (hidden_states, expert_map, *routing),
            x="hidden_states",
        )
    return hidden_states.copy_(out) if inplace else out


def _activation(activation: str | Enum, config: Any) -> dict[str, Any]:
    name = activation.value if isinstance(activation, Enum) else activation
    alpha, beta, limit = (
        getattr(config, f"gemm1_{field}", None)
        for field in ("alpha", "beta", "clamp_limit")
    )
    if name in _ACTIVATIONS:
        refuse(
            gemm1_alpha=alpha is not None,
            gemm1_beta=beta is not None,
            gemm1_clamp_limit=limit is not None,
        )
        return {"act": _ACTIVATIONS[name]}
    if name == "swigluoai":
        refuse(gemm1_alpha=alpha not in (None, 1.702), gemm1_beta=beta not in (None, 1))
        return {"interleaved": True, "swiglu_limit": 7.0 if limit is None else limit}
    if name == "swigluoai_uninterleave" and (alpha, beta) == (1.702, 1) and limit:
        return {"swiglu_limit": limit}
    raise NotImplementedError(f"kernelgen does not support 'activation' {name!r}")


def _quantisation(config: Any, w1: Tensor, w2: Tensor) -> dict[str, Any]:
    refuse(**{name: getattr(config, name) is not None for name in _UNSUPPORTED_FIELDS})
    block = config.block_shape
    # A block of no rows is vLLM's way to write one.
    block = None if block is None else (max(block[0], 1), block[1])
    weights = _FORMATS.get((config.quant_dtype, config.weight_quant_dtype, block))
    if weights is None:
        raise NotImplementedError(
            f"kernelgen does not support a 'quant_config' of {config.quant_dtype} "
            f"activations, {config.weight_quant_dtype} weights and block_shape {block}"
        )
    options = {"weights": weights}
    for name, weight in (("w1", w1), ("w2", w2)):
        scale = getattr(config, f"{name}_scale")
        if weights in ("fp8", "fp8_fnuz", "int8"):
            scale = _row_scales(config, name, scale, weight)
        options[f"{name}_scale"] = scale
        options[f"{name}_bias"] = getattr(config, f"{name}_bias")
    return options


def _row_scales(config: Any, name: str, scale: Tensor, weight: Tensor) -> Tensor:
    if not config.per_act_token_quant:
        raise NotImplementedError(
            "kernelgen scales each token, so 'quant_config' needs per_act_token_quant"
        )
    require_tensors(**{f"{name}_scale": scale})
    experts, rows = weight.shape[:2]
    # Callers leave `per_out_ch_quant` unset beside a scale for each row.
    if scale.numel() == experts * rows:
        return scale.reshape(experts, rows, 1).contiguous()
    if scale.numel() == experts:
        return scale.reshape(experts, 1, 1).expand(-1, rows, -1).contiguous()
    raise ValueError(
        f"'{name}_scale' has {scale.numel()} scales; it must have {experts}, "
        f"or {experts * rows} for each row to have its own"
    )


def moe_align_block_size(
    topk_ids: Tensor,
    block_size: int,
    num_experts: int,
    expert_map: Tensor | None = None,
    pad_sorted_ids: bool = False,
    ignore_invalid_experts: bool = False,
    return_scatter_idx: bool = False,
) -> tuple[Tensor, ...]:
    """Slots ascend within each expert, and the blocks not in use have expert -1."""
    require_tensors(topk_ids=topk_ids)
    ids = as_ids("topk_ids", topk_ids)
    if expert_map is not None:
        require_tensors(expert_map=expert_map)
        if expert_map.shape != (num_experts,) or expert_map.device != ids.device:
            raise ValueError(
                f"'expert_map' is {list(expert_map.shape)} on {expert_map.device}; "
                f"it must be [{num_experts}] on {ids.device}"
            )
        if ignore_invalid_experts:
            ids = _mapped(ids, expert_map)
        elif return_scatter_idx:
            raise ValueError(
                "'return_scatter_idx' with 'expert_map' needs 'ignore_invalid_experts'"
            )
    try:
        slots, blocks, total = align(ids, experts=num_experts, block=block_size)
    except (TypeError, ValueError) as error:
        slots, blocks, total = retry(
            error,
            lambda ids: align(ids, experts=num_experts, block=block_size),
            (ids,),
            experts="num_experts",
            block="block_size",
        )

    # vLLM's bound is a little tighter than the kernel's.
    count = ids.numel()
    length = count + num_experts * (block_size - 1)
    if pad_sorted_ids:
        length += -length % block_size
    if count < num_experts:
        length = min(length, count * block_size)
    slots, blocks = slots[:length], blocks[: (length + block_size - 1) // block_size]
    if expert_map is not None and not ignore_invalid_experts:
        blocks = _mapped(blocks, expert_map)
    if not return_scatter_idx:
        return slots, blocks, total
    rows = torch.arange(count, dtype=torch.int32, device=ids.device).view_as(ids)
    scatter = rows.where((ids >= 0) & (ids < num_experts), -1)
    return slots, blocks, total, scatter.view(count, 1)


def _mapped(ids: Tensor, expert_map: Tensor) -> Tensor:
    inside = ids.clamp(0, expert_map.shape[0] - 1)
    return as_ids("expert_map", expert_map)[inside].where(inside == ids, -1)
