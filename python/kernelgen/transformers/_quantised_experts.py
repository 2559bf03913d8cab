"""Experts that Transformers' quantisers hold, in classes of their own."""

from typing import Any

import torch
from torch import Tensor

import kernelgen
from kernelgen import _native
from kernelgen.torch import moe
from kernelgen.torch._checks import as_ids
from kernelgen.transformers._experts import activation_name
from kernelgen.transformers._held import Source
from kernelgen.transformers._part import HALVES, Left, Part, require_own_tensors
from kernelgen.transformers._schemes import fine_grained_format
from kernelgen.transformers._weights import Weights

_LIMITS = ("clamp", "swiglu_limit")


class QuantisedExperts(Part, Weights):
    def __init__(self, module: Any, dtype: torch.dtype, **options: Any) -> None:
        Part.__init__(self, module)
        Weights.__init__(self, [module])
        require_own_tensors(module)
        if dtype not in HALVES:
            raise Left(f"are in a model of type {dtype}")
        self._dtype, self.options = dtype, options
        tensors = self.read()
        (experts, rows, _), hidden = tensors["w1"].shape, tensors["w2"].shape[1]
        # Stated as `moe` states it, so that the two find one bundle.
        self._problem = options | {
            **{name: 1.0 for name in _LIMITS if options.get(name)},
            "hidden": hidden,
            "inter": rows if options.get("ungated") else rows // 2,
            "experts": experts,
            "topk": getattr(getattr(module, "config", None), "num_experts_per_tok", 1),
            "dtype": "bf16" if dtype == torch.bfloat16 else "fp16",
            "biases": "w1_bias" in tensors,
            "shared_experts": 0,
            "combine": "reduce",
        }
        try:
            stated = {n: x for n, x in self._problem.items() if x is not None}
            _native.complete("moe", stated)
        except ValueError as error:
            raise Left(f"cannot be built: {error}") from None

    def _codes(self, name: str) -> Tensor:
        raise NotImplementedError

    def _others(self, name: str) -> dict[str, Tensor]:
        """What goes with `w1` or `w2`, by the endings of their names."""
        raise NotImplementedError

    def read(self) -> dict[str, Tensor]:
        self._derived = {
            name + ending: tensor
            for name in ("w1", "w2")
            for ending, tensor in self._others(name).items()
        }
        return {name: self._codes(name) for name in ("w1", "w2")} | self._derived

    def bundle(self, arch: str) -> kernelgen.Bundle:
        return kernelgen.compile("moe", arch=arch, **self._problem)

    def __call__(
        self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
    ) -> Tensor:
        self.refresh()
        codes = {x: self._codes(x) for x in ("w1", "w2") if x not in self.held}
        out = moe(
            hidden_states.to(self._dtype).contiguous(),
            topk_ids=as_ids("top_k_index", top_k_index),
            topk_weights=top_k_weights.float().contiguous(),
            **codes | self._derived | self.packed,
            **self.options,
        )
        return out.to(hidden_states.dtype)


class Fp8Experts(QuantisedExperts):
    """Fine-grained fp8, whose class also holds DeepSeek-V4's fp4."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        act = activation_name(module.act_fn)
        unusual = "swiglu_alpha", "limit_after_act", "gate_softcap"
        if not act or any(getattr(module, x, 1) for x in unusual):
            raise Left("have an activation that kernelgen lacks")
        codes, scales = module.down_proj, module.down_proj_scale_inv
        if codes.dtype == torch.float8_e4m3fn:
            weights = fine_grained_format(module, scales)
        elif codes.dtype == torch.int8 and scales.itemsize == 1:
            weights = "mxfp4"
        else:
            raise Left(f"are {codes.dtype}, with scales of {scales.dtype}")
        first = "gate_up_proj" if module.has_gate else "up_proj"
        self._names = {"w1": first, "w2": "down_proj"}
        gate = {"clamp": module.limit} if module.has_gate else {"ungated": True}
        super().__init__(module, dtype, weights=weights, act=act, **gate)

    def _codes(self, name: str) -> Tensor:
        codes = getattr(self.module, self._names[name])
        return codes.view(torch.uint8) if codes.dtype == torch.int8 else codes

    def _others(self, name: str) -> dict[str, Tensor]:
        own, weights = self._names[name], self.options["weights"]
        scales = getattr(self.module, f"{own}_scale_inv")
        if weights == "mxfp4":
            return {"_scale": scales.view(torch.uint8)}
        if "block" in weights:
            return {"_scale": scales.float()}
        rows = self._codes(name).shape[1] // scales.shape[1]
        found = {"_scale": scales.detach().float().repeat_interleave(rows, 1)}
        if weights == "fp8_static":
            # One serves all experts: the greatest, which clamps least.
            each = getattr(self.module, f"{own}_activation_scale")
            found["_input_scale"] = each.detach().float().amax().reshape(1)
        return found

    def sources(self) -> dict[str, list[Source]]:
        names = self._names.items()
        return {ours: [Source(self.module, own, Tensor.detach)] for ours, own in names}


class Mxfp4Experts(QuantisedExperts):
    """gpt-oss's. Its codes and scales are Triton's objects, and no parameters."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        if module.gate_up_proj_precision_config is None or module.alpha != 1.702:
            raise Left("are not loaded, or have an activation that kernelgen lacks")
        self._names = {"w1": "gate_up_proj", "w2": "down_proj"}
        gate = {"act": "silu", "interleaved": True, "swiglu_limit": module.limit}
        super().__init__(module, dtype, weights="mxfp4", **gate)

    def _codes(self, name: str) -> Tensor:
        return _unswizzled(getattr(self.module, self._names[name]))

    def _others(self, name: str) -> dict[str, Tensor]:
        own = self._names[name]
        scales = getattr(self.module, f"{own}_precision_config").weight_scale
        bias = getattr(self.module, f"{own}_bias").detach().to(self._dtype)
        return {"_scale": _unswizzled(scales), "_bias": bias}

    def sources(self) -> dict[str, list[Source]]:
        return {name: [] for name in self._names}


def _unswizzled(held: Any) -> Tensor:
    layout, data = held.storage.layout, held.storage.data.mT
    if type(layout).__name__ != "StridedLayout" or not data.is_contiguous():
        raise Left(f"are swizzled for Triton, as {type(layout).__name__}")
    return data


class Mxfp4Mlp(Part):
    """Its own forward would pass over both the router and the experts."""

    def __call__(self, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
        rows = hidden_states.reshape(-1, hidden_states.shape[-1])
        logits, weights, ids = self.module.router(rows)
        return self.module.experts(rows, ids, weights).view_as(hidden_states), logits
