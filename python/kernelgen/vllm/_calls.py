"""vLLM's `fused_experts` and `moe_align_block_size`. vLLM need not be installed."""

from enum import Enum
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kernelgen.torch import align, moe
from kernelgen.torch._checks import as_ids, require_tensors
from kernelgen.torch._retry import retry
from kernelgen.vllm._quant_config import operands
from kernelgen.vllm._variants import variant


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
    numbers = ("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit")
    options = variant(activation, *(getattr(quant_config, n, None) for n in numbers))
    if quant_config is None:
        options |= {"weights": "plain", "w1": w1, "w2": w2}
    else:
        gates = 1 if options.get("ungated") else 2
        try:
            options |= operands(quant_config, w1, w2, hidden_states.dtype, gates)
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
    x, options = _in_eights(hidden_states, options)

    def run(x: Tensor, places: Tensor | None, ids: Tensor, weights: Tensor) -> Tensor:
        return moe(x, topk_ids=ids, topk_weights=weights, expert_map=places, **options)

    try:
        out = run(x, expert_map, *routing)
    except (TypeError, ValueError) as error:
        out = retry(error, run, (x, expert_map, *routing), x="hidden_states")
    if x is not hidden_states:
        out = out[:, : hidden_states.shape[1]].contiguous()
    return hidden_states.copy_(out) if inplace else out


def _in_eights(x: Tensor, options: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
    """Pads a plain layer with zeros to sizes that the kernel takes, on each call."""
    w1, w2 = options["w1"], options["w2"]
    if options["weights"] != "plain" or (x.dim(), w1.dim(), w2.dim()) != (2, 3, 3):
        return x, options
    hidden, inter = w2.shape[1:]
    wider, longer = -hidden % 8, -inter % 8
    if not (wider or longer) or x.shape[1] != hidden:
        return x, options

    def rows(tensor: Tensor) -> Tensor:
        """Each gate and each up gets its own zeros."""
        runs = 1 if options.get("ungated") or options.get("interleaved") else 2
        extra = longer * (2 if options.get("interleaved") else 1)
        padding = (0, 0) * (tensor.dim() - 2) + (0, extra)
        return F.pad(tensor.unflatten(1, (runs, -1)), padding).flatten(1, 2)

    padded = {"w1": F.pad(rows(w1), (0, wider)), "w2": F.pad(w2, (0, longer, 0, wider))}
    if (bias := options.get("w1_bias")) is not None:
        padded["w1_bias"] = rows(bias)
    if (bias := options.get("w2_bias")) is not None:
        padded["w2_bias"] = F.pad(bias, (0, wider))
    return F.pad(x, (0, wider)), options | padded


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
