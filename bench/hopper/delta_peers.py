"""The gated delta rule in flash-linear-attention and in vLLM.

Each is given its states in the order and the place that suit it, and its own plan of
chunks, outside the timing. flash-linear-attention is also given q, k and v apart.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .linear_peers import vllm
from .work import Tensors

Calls = Iterator[Callable[[], Tensors]]
# Takes our inputs with `qkv`, and slots of which the first is no sequence's.
Peer = Callable[[Tensors, Tensor], Calls]


def fla_arguments(inputs: Tensors) -> dict[str, Any]:
    names = ("q", "k", "v", "g", "beta")
    return {name: inputs[name][None].contiguous() for name in names} | {
        "A_log": inputs["a_log"],
        "dt_bias": inputs["dt_bias"],
        "scale": inputs["q"].shape[-1] ** -0.5,
        "cu_seqlens": inputs["cu_seqlens"].long(),
        "use_qk_l2norm_in_kernel": True,
        "use_beta_sigmoid_in_kernel": True,
        "output_final_state": True,
    }


def fla_results(inputs: Tensors, out: Tensor, state: Tensor) -> Tensors:
    if "z" in inputs:
        norm = import_module("fla.modules.norm.fused_norm_gate").rms_norm_gated
        out = norm(out, inputs["z"][None], inputs["norm_weight"], None)
    return {"out": out[0], "state": state}


def fla_decode(inputs: Tensors, slots: Tensor) -> Calls:
    module = import_module("fla.ops.gated_delta_rule.fused_recurrent")
    arguments = fla_arguments(inputs) | {"inplace_final_state": True}

    def with_order(v_first: bool) -> Callable[[], Tensors]:
        state = slots[1:].clone()

        def call() -> Tensors:
            out, _ = module.fused_recurrent_gated_delta_rule_fwd(
                **arguments, initial_state=state, state_v_first=v_first
            )
            return fla_results(inputs, out, state.mT if v_first else state)

        return call

    return map(with_order, (False, True))


def fla_prefill(inputs: Tensors, slots: Tensor) -> Calls:
    rule = import_module("fla.ops.gated_delta_rule.chunk").chunk_gated_delta_rule
    arguments = fla_arguments(inputs) | {"use_gate_in_kernel": True}
    arguments["initial_state"] = slots[1:]
    yield lambda: fla_results(inputs, *rule(**arguments))


def vllm_fla(name: str) -> Any:
    return vllm(f"third_party.flash_linear_attention.ops.{name}")


def vllm_results(inputs: Tensors, out: Tensor, state: Tensor) -> Tensors:
    if "z" in inputs:
        norm = vllm_fla("layernorm_guard").rmsnorm_fn
        out = norm(out, inputs["norm_weight"], None, inputs["z"])
    return {"out": out, "state": state.mT}


def vllm_gates(inputs: Tensors) -> list[Tensor]:
    names = ("g", "beta", "a_log", "dt_bias")
    return [inputs["qkv"].flatten(1), *(inputs[name] for name in names)]


def vllm_decode(inputs: Tensors, slots: Tensor) -> Calls:
    rule = vllm_fla("fused_recurrent").fused_recurrent_gated_delta_rule_packed_decode
    out, indices = inputs["v"].new_empty(inputs["v"].shape), inputs["state_indices"]
    gates, scale = vllm_gates(inputs), inputs["q"].shape[-1] ** -0.5

    def call() -> Tensors:
        rule(*gates, scale, slots, out[:, None], indices, use_qk_l2norm_in_kernel=True)
        return vllm_results(inputs, out, slots[1:])

    yield call


def vllm_cuda(inputs: Tensors, slots: Tensor) -> Calls:
    """Its kernel for draft tokens, which also serves one."""
    if "z" not in inputs:
        raise NotImplementedError("it always normalises")
    rule, indices = (
        vllm("_custom_ops").fused_gdn_decode_post_conv_mtp,
        inputs["state_indices"],
    )
    batch = (indices[:, None], inputs["cu_seqlens"], torch.ones_like(indices))
    operands = (*vllm_gates(inputs), *batch, slots, inputs["z"], inputs["norm_weight"])
    yield lambda: {"out": rule(*operands, norm_eps=1e-6), "state": slots[1:].mT}


def vllm_prefill(inputs: Tensors, slots: Tensor) -> Calls:
    prepare = vllm_fla("fused_gdn_prefill_post_conv").fused_post_conv_prep
    rule, index = vllm_fla("chunk").chunk_gated_delta_rule, vllm_fla("index")
    bounds, chunk = inputs["cu_seqlens"], vllm_fla("utils").FLA_CHUNK_SIZE
    arguments = {
        "initial_state": slots[1:].mT.contiguous(),
        "output_final_state": True,
        "cu_seqlens": bounds,
        "chunk_indices": index.prepare_chunk_indices(bounds, chunk),
        "chunk_offsets": index.prepare_chunk_offsets(bounds, chunk),
    }
    sizes = (*inputs["k"].shape[1:], inputs["v"].shape[2])

    def call() -> Tensors:
        operands = prepare(*vllm_gates(inputs), *sizes)
        out, state = rule(*(x[None] for x in operands), **arguments)
        return vllm_results(inputs, out[0], state)

    yield call


DECODE: dict[str, Peer] = {
    "fla": fla_decode,
    "vllm": vllm_decode,
    "vllm-cuda": vllm_cuda,
}
PREFILL: dict[str, Peer] = {"fla": fla_prefill, "vllm": vllm_prefill}
