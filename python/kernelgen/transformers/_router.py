"""The routers of mixtures of experts."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssTopKRouter
from transformers.models.mixtral.modeling_mixtral import MixtralTopKRouter
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeTopKRouter

from kernelgen import _native
from kernelgen.torch import linear, route
from kernelgen.transformers._part import (
    Left,
    Part,
    has_forward_of,
    require_own_tensors,
    suits,
)

_KNOWN = (Qwen3MoeTopKRouter, MixtralTopKRouter, GptOssTopKRouter, DeepseekV3TopkRouter)


def is_router(module: Module) -> bool:
    return any(has_forward_of(module, known) for known in _KNOWN)


class Router(Part):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        require_own_tensors(module)
        self.is_f32 = has_forward_of(module, DeepseekV3TopkRouter)
        self._has_bias = has_forward_of(module, GptOssTopKRouter)
        self._rounds = not (self.is_f32 or has_forward_of(module, MixtralTopKRouter))
        self._may_keep_scores = self.is_f32 or has_forward_of(
            module, Qwen3MoeTopKRouter
        )
        experts, hidden = module.weight.shape
        if hidden % 8:
            raise Left("has inputs that are no multiple of 8")
        try:
            stated = {"experts": experts, "router_bias": self.is_f32}
            _native.complete("route", self._options() | stated)
        except ValueError as error:
            raise Left(f"cannot be built: {error}") from None

    def _options(self) -> dict[str, Any]:
        module = self.module
        renormalize = not self._may_keep_scores or bool(module.norm_topk_prob)
        options = {"topk": module.top_k, "renormalize": renormalize}
        if self.is_f32:
            options |= {
                "scoring": "sigmoid",
                "groups": module.num_group,
                "top_groups": module.topk_group,
                "route_scale": float(module.routed_scaling_factor),
            }
        return options

    def __call__(self, hidden_states: Tensor) -> Any:
        weight, ranks = self.module.weight, None
        x = hidden_states.reshape(-1, weight.shape[1]).contiguous()
        if self.is_f32:
            logits = torch.nn.functional.linear(x.float(), weight.float())
            ranks = self.module.e_score_correction_bias.float()
        elif suits(x, weight):
            logits = linear(
                x, weight, bias=self.module.bias if self._has_bias else None
            )
        else:
            return self.theirs(hidden_states)
        ids, weights = route(logits.float(), ranks, **self._options())
        return logits, weights.to(logits.dtype) if self._rounds else weights, ids.long()
