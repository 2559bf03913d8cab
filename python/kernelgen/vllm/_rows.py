"""Takes norms and rotary positions. A call of a kind that was not checked is vLLM's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from vllm.model_executor.custom_op import CustomOp
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.rotary_embedding.base import (
    RotaryEmbedding,
    RotaryEmbeddingBase,
)
from vllm.model_executor.layers.rotary_embedding.deepseek_scaling_rope import (
    DeepseekScalingRotaryEmbedding,
)

from kernelgen import serving
from kernelgen.serving import Card, Left, Report

_PLAIN_ROPES = (
    RotaryEmbedding.forward_native,
    DeepseekScalingRotaryEmbedding.forward_native,
)


def take(model: Module, card: Card, config: Any, report: Report) -> None:
    dtype = config.model_config.dtype
    hidden = config.model_config.get_hidden_size()
    for name, module in model.named_modules():
        if isinstance(module, RMSNorm | GemmaRMSNorm):
            with report.taking("norm", name):
                module._forward_method = _Norm(module, card, hidden)
        # Layers share one table of angles, and only its user knows the heads.
        children = dict(module.named_children())
        heads = [_heads(each) for each in children.values() if _is_attention(each)]
        for own, child in children.items():
            if isinstance(child, RotaryEmbeddingBase) and len(heads) == 1:
                with report.taking("rope", f"{name}.{own}"):
                    _take_rope(child, card, dtype, *heads[0])


def _is_attention(module: Module) -> bool:
    return isinstance(module, Attention | MLAAttention)


def _heads(attention: Any) -> tuple[int, int]:
    return attention.num_heads, attention.num_kv_heads


class _Norm:
    def __init__(self, module: Any, card: Card, hidden: int) -> None:
        card.require("norm")
        if type(module) not in (RMSNorm, GemmaRMSNorm):
            raise Left(f"it is a {type(module).__name__}")
        if getattr(module, "variance_size_override", None) is not None:
            raise Left("only some columns count towards its mean")
        self._module, self._theirs = module, module._forward_method
        self._is_gemmas = isinstance(module, GemmaRMSNorm)
        (self._cols,) = module.weight.shape
        # The norms of heads and of latent vectors never add a residual.
        self._takes_residual = self._cols == hidden
        self._norm = serving.Norm(
            card,
            cols=self._cols,
            dtype=module.weight.dtype,
            eps=module.variance_epsilon,
            unit_offset=self._is_gemmas,
            residuals=self._takes_residual,
        )

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Any:
        weight = self._module.weight
        if x.dtype != weight.dtype or x.shape[-1] != self._cols or x.stride(-1) != 1:
            return self._theirs(x, residual)
        if residual is None:
            return self._norm(x, weight)
        if not self._takes_residual or (residual.dtype, residual.shape) != (
            x.dtype,
            x.shape,
        ):
            return self._theirs(x, residual)
        # vLLM lets only RMSNorm overwrite its arguments.
        if self._is_gemmas or not residual.is_contiguous():
            residual = residual.clone(memory_format=torch.contiguous_format)
        return self._norm(x, weight, residual), residual


def _take_rope(
    module: Any, card: Card, dtype: torch.dtype, heads: int, kv_heads: int
) -> None:
    kind = type(module)
    card.require("rope")
    if kind.forward is not CustomOp.forward or kind.forward_native not in _PLAIN_ROPES:
        raise Left(f"it is a {kind.__name__}")
    rope = serving.Rope(
        card,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=module.head_size,
        rotary_dim=module.rotary_dim,
        dtype=dtype,
        interleaved=not module.is_neox_style,
    )
    if not isinstance(module._forward_method, _Rope):
        table = module.cos_sin_cache.to(card.device, torch.float32)
        module.register_buffer("kernelgen_cos_sin", table, persistent=False)
        module._forward_method = _Rope(module)
    widths = heads * module.head_size, kv_heads * module.head_size
    module._forward_method.kernels[dtype, *widths] = rope


class _Rope:
    def __init__(self, module: Any) -> None:
        self._module, self._theirs = module, module._forward_method
        self.kernels: dict[tuple[torch.dtype, int, int], serving.Rope] = {}

    def __call__(
        self, positions: Tensor, query: Tensor, key: Tensor | None = None, **others: Any
    ) -> Any:
        if key is None or others or positions.dim() != 1:
            return self._theirs(positions, query, key, **others)
        width = self._module.head_size
        rope = self.kernels.get((query.dtype, _row(query), _row(key)))
        if rope is None or not (_is_fit(query, width) and _is_fit(key, width)):
            return self._theirs(positions, query, key)
        q, k = (
            x if x.dim() == 3 else x.unflatten(1, (-1, width)) for x in (query, key)
        )
        rope(q, k, positions, self._module.kernelgen_cos_sin)
        return query, key


def _row(x: Tensor) -> int:
    return int(x.shape[-1] * (x.shape[1] if x.dim() == 3 else 1))


def _is_fit(x: Tensor, width: int) -> bool:
    """Whether it is [tokens, heads * width] or [tokens, heads, width], on 16 bytes."""
    *strides, last = x.stride()
    return (
        (x.dim() == 2 or (x.dim() == 3 and x.shape[2] == width))
        and last == 1
        and not any(stride % 8 for stride in strides)
        and (torch.compiler.is_compiling() or x.data_ptr() % 16 == 0)
    )
