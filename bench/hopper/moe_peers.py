"""Servers' MoE layers, each with its own routing, sort, activation and sum.

Each prepares its weights, and yields the layers that it may choose from.
"""

import functools
from collections.abc import Callable, Iterator
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .linear_peers import (
    for_humming,
    for_marlin,
    int4_type,
    marlin_locks,
    quantisation,
    vllm,
)
from .rows import SWIGLU_LIMIT, Moe
from .weights import FP8, GROUP
from .work import Tensors

# Takes `x`, and either `router_logits` or `topk_ids` and `topk_weights`.
Layer = Callable[[Tensors], Tensor]
Peer = Callable[[Moe, Tensors], Iterator[Layer]]


def fused_moe(name: str) -> Any:
    return vllm(f"model_executor.layers.fused_moe.{name}")


def vllm_picks(moe: Moe, inputs: Tensors) -> tuple[Tensor, Tensor]:
    """The weights, and the ids."""
    if "topk_ids" in inputs:
        return inputs["topk_weights"], inputs["topk_ids"]
    topk = fused_moe("router.fused_topk_router").fused_topk
    shares, ids, _ = topk(inputs["x"], inputs["router_logits"], moe.topk, True)
    return shares, ids


def vllm_activation(moe: Moe) -> Any:
    kinds = fused_moe("activation").MoEActivation
    return kinds.SWIGLUOAI if moe.weights == "mxfp4" else kinds.SILU


def vllm_fp8(weights: Tensors) -> Any:
    return fused_moe("config").fp8_w8a8_moe_quant_config(
        weights["w1_scale"], weights["w2_scale"], block_shape=[GROUP, GROUP]
    )


def vllm_modular(kind: Any, moe: Moe, weights: Tensors) -> Layer:
    """One of the classes that a server builds its fp8 layers of."""
    limits = ("swiglu_limit", "swiglu_alpha", "swiglu_beta")
    caps = ("activation_situ_beta", "activation_situ_linear_beta")
    unset = dict.fromkeys((*limits, *caps, "moe_parallel_config"))
    config = SimpleNamespace(in_dtype=torch.bfloat16, **unset)
    experts, activation = kind(config, vllm_fp8(weights)), vllm_activation(moe)
    *scratch, _ = experts.workspace_shapes(
        *(moe.tokens, 2 * moe.inter, moe.hidden, moe.topk, moe.experts, moe.experts),
        *(None, activation),
    )
    quantise = fused_moe("utils").moe_kernel_quantize_input

    def layer(inputs: Tensors) -> Tensor:
        x, picks = inputs["x"], vllm_picks(moe, inputs)
        codes, scales = quantise(x, None, FP8, False, [GROUP, GROUP])
        out = torch.empty_like(x)
        experts.apply(
            *(out, codes, weights["w1"], weights["w2"], *picks, activation),
            *(moe.experts, None, scales, None, *map(x.new_empty, scratch), None, False),
        )
        return out

    return layer


def vllm_triton(moe: Moe, weights: Tensors) -> Iterator[Layer]:
    fused_experts, fp8 = fused_moe("fused_moe").fused_experts, moe.weights != "plain"
    config = vllm_fp8(weights) if fp8 else None
    yield lambda inputs: fused_experts(
        *(inputs["x"], weights["w1"], weights["w2"], *vllm_picks(moe, inputs)),
        quant_config=config,
    )
    if fp8:
        # This one activates and quantises in one kernel.
        yield vllm_modular(fused_moe("experts.triton_moe").TritonExperts, moe, weights)


def deepgemm(moe: Moe, weights: Tensors) -> Iterator[Layer]:
    kind = fused_moe("experts.deep_gemm_moe").DeepGemmExperts
    yield vllm_modular(kind, moe, weights)


def padded_mxfp4(moe: Moe, weights: Tensors, hidden: int, inter: int) -> list[Tensor]:
    """Both matrices, their scales and their biases, grown with zeros."""
    more = {"w1": (2 * (inter - moe.inter), hidden - moe.hidden)}
    more["w2"] = (hidden - moe.hidden, inter - moe.inter)
    return [
        *(pad(weights[w], (0, k // 2, 0, n)) for w, (n, k) in more.items()),
        *(pad(weights[f"{w}_scale"], (0, k // 32, 0, n)) for w, (n, k) in more.items()),
        *(pad(weights[f"{w}_bias"], (0, n)) for w, (n, _) in more.items()),
    ]


def marlin(moe: Moe, weights: Tensors) -> Iterator[Layer]:
    hidden, biases = moe.hidden, [None, None]
    if moe.weights == "mxfp4":
        hidden, inter = hidden + -hidden % 256, moe.inter + -moe.inter % 128
        prepare = quantisation("marlin_utils_fp4").prepare_moe_mxfp4_layer_for_marlin
        w1, w2, scale1, scale2, *biases = prepare(
            SimpleNamespace(params_dtype=torch.bfloat16),
            *padded_mxfp4(moe, weights, hidden, inter),
        )
        kind = vllm("scalar_type").scalar_types.float4_e2m1f
    else:
        each = (
            map(for_marlin, weights[w], weights[f"{w}_scale"]) for w in ("w1", "w2")
        )
        (w1, scale1), (w2, scale2) = (
            map(torch.stack, zip(*e, strict=True)) for e in each
        )
        kind = int4_type()
    ops, locks = vllm("_custom_ops"), marlin_locks()
    fused_marlin_moe = fused_moe("experts.marlin_moe").fused_marlin_moe
    # A server can pad its rows in the norm before, so that is not timed.
    padded = functools.cache(lambda x: pad(x, (0, hidden - moe.hidden)))

    def layer(inputs: Tensors) -> Tensor:
        x = inputs["x"] if hidden == moe.hidden else padded(inputs["x"])
        out = torch.empty_like(x)
        fused_marlin_moe(
            *(x, w1, w2, *biases, scale1, scale2, *vllm_picks(moe, inputs), kind.id),
            activation=vllm_activation(moe),
            moe_sum=lambda picks, total, *_: ops.moe_sum(picks, total),
            workspace=locks,
            output=out,
        )
        return out[:, : moe.hidden]

    yield layer


def humming(moe: Moe, weights: Tensors) -> Iterator[Layer]:
    """In the steps of vLLM's HummingIndexedExperts."""
    picks = moe.tokens * moe.topk
    (first, block1), (second, block2) = (
        for_humming(weights, name, picks) for name in ("w1", "w2")
    )
    align = fused_moe("moe_align_block_size").moe_align_block_size
    activate = fused_moe("activation").apply_moe_activation
    combine = fused_moe("moe_fused_mul_sum").moe_fused_mul_sum

    def layer(inputs: Tensors) -> Tensor:
        x, (shares, ids) = inputs["x"], vllm_picks(moe, inputs)

        @functools.cache
        def order(block: int) -> dict[str, Any]:
            names = ("sorted_ids", "expert_ids", "num_tokens_padded")
            lists = align(ids, block, moe.experts, ignore_invalid_experts=True)
            return dict(zip(names, lists, strict=True), valid_shape_m=picks)

        inner, out = x.new_empty(picks, moe.inter), torch.empty_like(x)
        activate(vllm_activation(moe), inner, first(x, top_k=moe.topk, **order(block1)))
        down = second(inner, **order(block2))
        combine(down.view(*ids.shape, -1), shares, out, ids)
        return out

    yield layer


def interleaved(w1: Tensor) -> Tensor:
    return w1.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


def triton_kernels(moe: Moe, weights: Tensors) -> Iterator[Layer]:
    """In the steps of gpt-oss's own layer."""
    if not vllm("utils.import_utils").has_triton_kernels():
        raise ModuleNotFoundError("No module named 'triton_kernels'")
    ogs, swiglu, routing = (
        import_module(f"triton_kernels.{name}")
        for name in ("matmul_ogs", "swiglu", "routing")
    )
    if moe.weights == "mxfp4":
        swizzle = quantisation("mxfp4_utils")._swizzle_mxfp4
        (w1, _, scale1), (w2, _, scale2) = (
            swizzle(weights[name], weights[f"{name}_scale"]) for name in ("w1", "w2")
        )
        bias1, bias2 = weights["w1_bias"].float(), weights["w2_bias"].float()
        constants: tuple[float, float | None] = (1.702, SWIGLU_LIMIT)
    else:
        w1, w2 = interleaved(weights["w1"]).mT, weights["w2"].mT
        scale1 = scale2 = bias2 = None
        # Its activation adds 1 to up, which this takes away first.
        bias1 = torch.tensor([0.0, -1], device="cuda").repeat(moe.experts, moe.inter)
        constants = (1.0, None)
    spec = ogs.FnSpecs("swiglu", swiglu.swiglu_fn, ("alpha", "limit"))
    flags = import_module("triton_kernels.matmul_ogs_details.opt_flags")

    def layer(constraints: dict[str, int], inputs: Tensors) -> Tensor:
        flags.reset_opt_flags_constraints()
        flags.update_opt_flags_constraints(constraints)
        order, gather, scatter = routing.routing(inputs["router_logits"], moe.topk)
        inner = ogs.matmul_ogs(
            *(inputs["x"], w1, bias1, order),
            gather_indx=gather,
            precision_config=ogs.PrecisionConfig(weight_scale=scale1),
            fused_activation=ogs.FusedActivation(spec, constants, 2),
        )
        return ogs.matmul_ogs(
            *(inner, w2, bias2, order),
            scatter_indx=scatter,
            precision_config=ogs.PrecisionConfig(weight_scale=scale2),
            gammas=order.gate_scal,
        )

    # vLLM's setting for this card. Only for few tokens would it split otherwise.
    yield functools.partial(layer, {"split_k": 1})
    if moe.tokens <= 4:
        yield functools.partial(layer, {})


def sglang(moe: Moe, weights: Tensors) -> Iterator[Layer]:
    runner = import_module("sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe")
    gate = import_module("sglang.kernels.ops.moe.moe_fused_gate").moe_fused_gate

    def layer(w1: Tensor, inputs: Tensors, **options: Any) -> Tensor:
        if "topk_ids" in inputs:
            picks = inputs["topk_weights"], inputs["topk_ids"]
        else:
            logits = inputs["router_logits"]
            picks = gate(
                logits, None, moe.topk, scoring_func="softmax", renormalize=True
            )
        return runner.fused_experts_impl(
            inputs["x"], w1, weights["w2"], *picks, filter_expert=False, **options
        )

    w1 = weights["w1"]
    if moe.weights == "plain":
        yield functools.partial(layer, w1)
        # A setting that is off by default.
        yield functools.partial(layer, interleaved(w1), fuse_swiglu_interleaved=True)
    else:
        scales = {name: weights[name] for name in ("w1_scale", "w2_scale")}
        blocks = [GROUP, GROUP]
        yield functools.partial(
            layer, w1, use_fp8_w8a8=True, block_shape=blocks, **scales
        )


BY_FORMAT: dict[str, dict[str, Peer]] = {
    "plain": {"vllm": vllm_triton, "sglang": sglang, "triton_kernels": triton_kernels},
    "fp8_block": {"vllm": vllm_triton, "sglang": sglang, "deepgemm": deepgemm},
    "mxfp4": {"triton_kernels": triton_kernels, "marlin": marlin, "humming": humming},
    "int4_g128": {"marlin": marlin, "humming": humming},
}
