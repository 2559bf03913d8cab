"""Stands in for the fused function of SGLang's Triton runner.

That runner is given the weights as checkpoints have them, in one form for every
quantiser. They are read where they lie on each call, so SGLang may load or move them.
"""

from typing import Any

import torch
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.moe_runner.triton import fused_experts_none_to_triton
from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput
from sglang.srt.runtime_context import get_exec
from sglang.srt.utils.aiter import use_aiter
from torch import Tensor

from kernelgen import serving
from kernelgen.serving import Card, Left, Report
from kernelgen.sglang._known import as_known

_GPT_OSS_ALPHA, _SITU_CAP = 1.702, 4
_ACTIVATIONS = ("gelu", "gelu_tanh", "relu2", "silu")
_INT4 = {32: "int4", 64: "int4_g64", 128: "int4_g128"}


def take(model: torch.nn.Module, card: Card, report: Report) -> None:
    for name, layer in model.named_modules():
        if isinstance(layer, FusedMoE):
            with report.taking("experts", name) as entry, as_known():
                card.require("experts")
                experts = _Experts(card, layer, _quant_info(layer))
                layer.runner.fused_func = experts.run
                entry.detail = experts.weights


def _quant_info(layer: Any) -> Any:
    if get_exec().deterministic.enable_deterministic_inference:
        raise Left("a token's last bits must not depend on its batch")
    if layer.runner is None or not layer.runner_backend.is_triton():
        raise Left(
            "its weights are laid out for another runner; "
            "pass --moe-runner-backend triton"
        )
    if layer.runner.fused_func is not fused_experts_none_to_triton:
        raise Left("its tokens come from other ranks, or it has a LoRA")
    try:
        return layer.quant_method.get_triton_quant_info(layer)
    except (NotImplementedError, AttributeError):
        raise Left(f"{type(layer.quant_method).__name__} hides its weights") from None


def _format(info: Any) -> str:
    block = tuple(info.block_shape or ())
    if tuple(info.w2_block_shape or block) != block:
        raise Left("ranks divide its blocks of scales")
    if getattr(info.w13_weight, "is_shuffled", False):
        raise Left("its weights are shuffled for AITER")
    if info.w13_zp is not None:
        raise Left("its zero points are packed")
    is_static = info.a13_scale is not None or info.a2_scale is not None
    fnuz = "_fnuz" * (info.w13_weight.dtype == torch.float8_e4m3fnuz)
    if info.use_fp8_w8a8 and block in ((), (128, 128)) and not is_static:
        return f"fp8{'_block' * bool(block)}{fnuz}"
    if info.use_fp8_w8a8 and not block and not fnuz:
        return "fp8_static"
    if info.use_int8_w8a8 and not block and not is_static:
        return "int8"
    if info.use_int4_w4a16 and block and block[1] in _INT4:
        return _INT4[block[1]]
    if flags := [n for n, x in vars(info).items() if n.startswith("use_") and x]:
        static = ", with static scales" * is_static
        raise Left(f"no format is its {flags[0][4:]} in blocks of {block}{static}")
    return "plain"


def _variant(config: Any, info: Any) -> dict[str, Any]:
    """As SGLang's own kernels read these."""
    if config.no_combine or config.gemm1_beta is not None:
        raise Left("it sets no_combine or gemm1_beta")
    alpha, limit = config.gemm1_alpha, config.gemm1_clamp_limit
    is_swiglu = config.activation == "silu" and config.is_gated
    variant = {
        "act": config.activation,
        "ungated": not config.is_gated,
        "interleaved": info.fuse_swiglu_interleaved,
        "weight_on_input": config.apply_router_weight_on_input,
    }
    if config.activation == "situ" and config.is_gated:
        variant["gate_cap"] = float(_SITU_CAP if alpha is None else alpha)
        variant["up_cap"] = float(limit or 0)
    elif config.activation not in _ACTIVATIONS:
        raise Left(f"its activation is {config.activation}")
    elif is_swiglu and alpha == _GPT_OSS_ALPHA and limit:
        variant["interleaved"] |= config.gate_up_interleaved
        variant["swiglu_limit"] = float(limit)
    elif alpha is not None or limit is not None:
        raise Left(f"its activation has an alpha of {alpha} and a limit of {limit}")
    elif is_swiglu and config.swiglu_limit:
        variant["clamp"] = float(config.swiglu_limit)
    return variant


class _Experts(serving.Experts):
    def __init__(self, card: Card, layer: Any, info: Any) -> None:
        config = layer.moe_runner_config
        self.weights, self._dtype = _format(info), config.params_dtype
        self._topk = config.top_k
        experts, rows, _ = info.w13_weight.shape
        self._hidden = info.w2_weight.shape[1]
        self._inter = rows // 2 if config.is_gated else rows
        super().__init__(
            card,
            hidden=self._hidden,
            inter=self._inter,
            experts=experts,
            topk=self._topk,
            dtype=self._dtype,
            biases=info.b13 is not None,
            weights=self.weights,
            **_variant(config, info),
        )
        self._check(self._held(info))
        # Only a launch checks the weights' strides and addresses.
        x = torch.empty(0, self._hidden, dtype=self._dtype, device=card.device)
        picks = x.new_empty(0, self._topk)
        try:
            self(info, x, picks, picks)
        except (TypeError, ValueError) as error:
            raise Left(str(error)) from None

    def _held(self, module: Any) -> dict[str, Any]:
        """From a TritonMoeQuantInfo."""
        info = module
        w1 = info.w13_weight, info.w13_scale, info.a13_scale, info.b13
        w2 = info.w2_weight, info.w2_scale, info.a2_scale, info.b2
        return self._matrix("w1", self._hidden, *w1) | self._matrix(
            "w2", self._inter, *w2
        )

    def _matrix(
        self,
        name: str,
        cols: int,
        codes: Tensor,
        scale: Tensor | None,
        input_scale: Tensor | None,
        bias: Tensor | None,
    ) -> dict[str, Tensor]:
        # On ROCm, SGLang may pad the rows.
        found = {name: codes.data[..., :cols]}
        if scale is not None:
            scale = scale.data
            if scale.dim() == 1:
                scale = scale[:, None, None].expand(-1, codes.shape[1], 1).contiguous()
            found[f"{name}_scale"] = scale
        if input_scale is not None:
            found[f"{name}_input_scale"] = input_scale.data.flatten()
        if bias is not None:
            found[f"{name}_bias"] = bias.data.to(self._dtype)
        return found

    def run(self, dispatch_output: Any, quant_info: Any, config: Any) -> Any:
        """With experts on other ranks, the ids are this rank's, and -1 for the rest."""
        x = dispatch_output.hidden_states
        weights, ids, _ = dispatch_output.topk_output
        if ids.shape[1] != self._topk or x.dtype != self._dtype or config.no_combine:
            return fused_experts_none_to_triton(dispatch_output, quant_info, config)
        # With AITER on, the factor is in the weights already.
        factor = 1 if use_aiter() else config.routed_scaling_factor or 1
        if factor == 1:
            out = self(quant_info, x, ids, weights)
        elif config.apply_router_weight_on_input:
            out = self(quant_info, x, ids, weights) * factor
        else:
            out = self(quant_info, x, ids, weights * factor)
        return StandardCombineInput(hidden_states=out)
