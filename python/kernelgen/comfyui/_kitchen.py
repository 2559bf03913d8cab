"""A back end for comfy-kitchen's INT8 layers.

A call rule finds and checks the kernel. If it fails, comfy-kitchen goes on to its next
back end, which also raises whatever a wrong call deserves.
"""

import functools
import importlib.metadata
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from kernelgen.comfy_kitchen import _FUSED, _run
from kernelgen.comfyui._kernels import checked, require_inference
from kernelgen.serving import Card, Kernel, Left

NAME, KNOWN = "kernelgen", "0.2"

_LAYER = {
    *("x", "weight", "weight_scale", "bias"),
    *("out_dtype", "convrot", "convrot_groupsize"),
}
_KEYWORDS = {
    "int8_linear": {
        *_LAYER,
        *("input_act", "input_act_weight", "input_act_eps"),
        *("residual", "residual_scale"),
    },
    "int8_linear_modulated": {*_LAYER, "modulation_scale"},
    "int8_linear_rms_modulated": {
        *_LAYER,
        *("modulation_scale", "norm_weight", "norm_eps"),
    },
}


def register() -> None:
    version = importlib.metadata.version("comfy-kitchen")
    if not version.startswith(f"{KNOWN}."):
        raise Left(f"it knows comfy-kitchen {KNOWN}, and this is {version}")
    from comfy_kitchen.constraints import FunctionConstraints, ValidationResult
    from comfy_kitchen.registry import registry

    def rule(keywords: set[str], call: Mapping[str, Any]) -> Any:
        if call.keys() != keywords:
            return ValidationResult.fail("call", "it has other keywords than we know")
        try:
            _kernel(call)
        except Left as reason:
            return ValidationResult.fail("x", str(reason))
        return ValidationResult.ok()

    others = [name for name in registry.selection_state()[0] if name != NAME]
    registry.register(
        NAME,
        SimpleNamespace(**dict.fromkeys(_KEYWORDS, _linear)),
        {
            name: FunctionConstraints(call_rules=(functools.partial(rule, keywords),))
            for name, keywords in _KEYWORDS.items()
        },
    )
    registry.set_priority([NAME, *others])


def _gemm(card: Card, **problem: Any) -> Kernel:
    return card.kernel("gemm", dtype=torch.int8, **problem)


@torch.compiler.disable
def _kernel(call: Mapping[str, Any]) -> Kernel:
    x, weight, scale = call["x"], call["weight"], call["weight_scale"]
    if not isinstance(scale, Tensor) or weight.dtype != torch.int8 or weight.dim() != 2:
        raise Left("its weights are no int8 matrix with a tensor of scales")
    require_inference(*(each for each in call.values() if isinstance(each, Tensor)))
    (n, k), act = weight.shape, call.get("input_act")
    if act not in (None, "none", "rms_norm", *_FUSED):
        raise Left(f"no kernel has the activation {act}")
    width = 2 * k if act == "swiglu" else k
    modulation = call.get("modulation_scale")
    if x.shape[-1:] != (width,) or scale.numel() not in (1, n):
        raise Left("its shapes do not agree")
    if modulation is not None and modulation.numel() != k:
        raise Left("it is not modulated by one row")
    others = () if modulation is None else (modulation.dtype,)
    return checked(
        _gemm,
        "an INT8 layer",
        x.device,
        n=n,
        k=k,
        input=functools.reduce(torch.promote_types, others, x.dtype),
        out_dtype=call["out_dtype"],
        single_scale=scale.numel() == 1,
        act=act if act in _FUSED else None,
        rotate=call["convrot_groupsize"] if call["convrot"] else None,
    )


def _linear(**call: Any) -> Tensor:
    """PyTorch's kernels take the norm and the modulation."""
    bundle, x = _kernel(call).path, call.pop("x")
    if "norm_weight" in call:
        weight = call.pop("norm_weight").to(x.dtype)
        x = torch.rms_norm(x, x.shape[-1:], weight, call.pop("norm_eps"))
    if "modulation_scale" in call:
        x = x * (1 + call.pop("modulation_scale").flatten())
    return _run(bundle, x, **call)
