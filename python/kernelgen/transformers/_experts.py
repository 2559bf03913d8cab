"""The function for Transformers' ExpertsInterface."""

from typing import Any

import torch
from torch import Tensor
from transformers import activations
from transformers.integrations.moe import _default_apply_gate
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

from kernelgen.torch import moe
from kernelgen.torch._checks import as_ids
from kernelgen.transformers._part import Left

_ACTIVATIONS: dict[type, str] = {
    torch.nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
    activations.ReLUSquaredActivation: "relu2",
}


def experts_forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    try:
        options = _options(experts)
    except Left as reason:
        raise NotImplementedError(f"{type(experts).__name__} {reason}") from None
    w1, w2 = experts.gate_up_proj, experts.down_proj
    if experts.is_transposed:
        w1, w2 = w1.mT.contiguous(), w2.mT.contiguous()
    if experts.has_bias:
        options["w1_bias"] = experts.gate_up_proj_bias
        options["w2_bias"] = experts.down_proj_bias
    ids = as_ids("top_k_index", top_k_index)
    weights = top_k_weights.float().contiguous()
    x = hidden_states.to(w1.dtype).contiguous()
    return moe(x, w1, w2, ids, weights, **options).to(hidden_states.dtype)


def check_experts(experts: Any) -> None:
    _options(experts)
    if any(size % 8 for size in experts.down_proj.shape[1:]):
        raise Left("have a size that is no multiple of 8")


def activation_name(act: object) -> str | None:
    return "silu" if act is torch.nn.functional.silu else _ACTIVATIONS.get(type(act))


def lay_out_experts(model: torch.nn.Module) -> None:
    """Transposed weights keep their shapes and values, in the kernel's order."""
    for experts in layers(model):
        if experts.is_transposed:
            for weight in (experts.gate_up_proj, experts.down_proj):
                weight.data = weight.data.mT.contiguous().mT
            if _make_savable not in experts._state_dict_hooks.values():
                experts.register_state_dict_post_hook(_make_savable)


def _make_savable(
    experts: Any, state: dict[str, Tensor], prefix: str, metadata: object
) -> None:
    """safetensors needs contiguous tensors. A GPU may have no room for the copies."""
    for name, weight in experts.named_parameters(recurse=False):
        saved = state[prefix + name]
        # With `keep_vars`, the caller wants the parameter itself.
        if not (saved is weight or saved.is_contiguous() or saved.is_meta):
            state[prefix + name] = saved.contiguous().cpu()


def layers(model: torch.nn.Module) -> list[Any]:
    return [
        module
        for module in model.modules()
        if hasattr(module, "is_concatenated")
        or type(module).__name__.endswith("Experts")
    ]


def _options(experts: Any) -> dict[str, Any]:
    if not hasattr(experts, "is_concatenated"):
        raise Left("do not use Transformers' ExpertsInterface")
    if not experts.has_gate or getattr(experts, "has_post_expert_norm", False):
        raise Left("have no gate, or have a norm")
    dtype = experts.gate_up_proj.dtype
    if dtype.itemsize == 1:
        raise Left("are quantised")
    if dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(
            f"'gate_up_proj' has type {dtype}; load the model as bfloat16 or float16"
        )
    gate = type(experts)._apply_gate
    if gate is GptOssExperts._apply_gate and experts.alpha == 1.702:
        return {"interleaved": True, "swiglu_limit": experts.limit}
    if gate is _default_apply_gate and (act := activation_name(experts.act_fn)):
        return {"act": act}
    raise Left("have an activation that kernelgen lacks")
