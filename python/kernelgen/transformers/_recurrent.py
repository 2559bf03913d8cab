"""The linear attention of Qwen3-Next, Qwen3.5 and Kimi-Linear."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from transformers import Cache

from kernelgen.torch import causal_conv, delta_rule
from kernelgen.transformers._part import (
    Left,
    Part,
    may_fuse,
    require_halves,
    require_own_tensors,
)

_Products = tuple[Tensor, Tensor, Tensor, Tensor]
"""q, k and v side by side; the decays' and the rates' logits; and the norm's gate."""


def _qwen3_5(layer: Any, x: Tensor) -> _Products:
    qkv, z = layer.in_proj_qkv(x), layer.in_proj_z(x)
    return qkv, layer.in_proj_a(x), layer.in_proj_b(x), z


def _qwen3_next(layer: Any, x: Tensor) -> _Products:
    joined = layer.in_proj_qkvz(x), layer.in_proj_ba(x)
    *qkv, z, b, a = layer.fix_query_key_value_ordering(*joined)
    return torch.cat([part.flatten(2) for part in qkv], 2), a, b, z


def _kimi(layer: Any, x: Tensor) -> _Products:
    qkv = torch.cat([layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)], 2)
    decays = layer.forget_gate.f_b_proj(layer.forget_gate.f_a_proj(x))
    return qkv, decays, layer.b_proj(x), layer.g_b_proj(layer.g_a_proj(x))


class _Family(NamedTuple):
    """Its products, and the names of its modules."""

    layer: str
    project: Callable[[Any, Tensor], _Products]
    gates: str = ""
    norm: str = "norm"
    result: str = "out_proj"


_FAMILIES = {
    "qwen3_5": _Family("Qwen3_5GatedDeltaNet", _qwen3_5),
    "qwen3_5_moe": _Family("Qwen3_5MoeGatedDeltaNet", _qwen3_5),
    "qwen3_next": _Family("Qwen3NextGatedDeltaNet", _qwen3_next),
    "kimi_linear": _Family(
        "KimiLinearDeltaAttention", _kimi, "forget_gate", "o_norm", "o_proj"
    ),
}


def family_of(module: Module) -> _Family | None:
    """Others copy these layers' code, and change the gates that it calls."""
    for name, family in _FAMILIES.items():
        source = f"transformers.models.{name}.modeling_{name}"
        if (type(module).__module__, type(module).__name__) == (source, family.layer):
            return family
    return None


@functools.lru_cache(64)
def _even_batch(count: int, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each sequence has the slot of its number."""
    numbers = torch.arange(count + 1, dtype=torch.int32, device=device)
    return numbers * length, numbers[:count]


class Recurrence(Part):
    """The cache keeps its own tensors, so PyTorch's code can take over at any step."""

    def __init__(self, module: Any, family: _Family) -> None:
        super().__init__(module)
        self._family = family
        self._gates: Any = module.get_submodule(family.gates)
        self._norm: Any = module.get_submodule(family.norm)
        self.absorbed = module.conv1d, self._norm
        for holder in self._gates, *self.absorbed:
            require_own_tensors(holder)
        require_halves(self._norm.weight)
        if not hasattr(Cache, "get_recurrent_state"):
            raise Left("needs the caches of a later Transformers")
        if module.activation != "silu" or module.conv1d.bias is not None:
            raise Left("has a convolution with a bias, or without SiLU")
        self._heads, self._value_dim = self._gates.A_log.numel(), len(self._norm.weight)
        self._key_dim = getattr(module, "head_k_dim", self._value_dim)
        sizes = self._key_dim, self._value_dim
        if any(size % 8 or size > 256 for size in sizes) or module.conv_kernel_size > 7:
            raise Left("has heads or a convolution of a width that is not built")
        self._versions: object = None
        self._weights: tuple[Tensor, ...] = ()

    def _converted_weights(self) -> tuple[Tensor, ...]:
        """A first tap of zeros makes our window as long as the cache's."""
        held = self.module.conv1d.weight, self._gates.A_log, self._gates.dt_bias
        versions = [(x.data_ptr(), x.is_inference() or x._version) for x in held]
        if versions != self._versions:
            taps = torch.nn.functional.pad(held[0][:, 0], (1, 0)).T.contiguous()
            floats = (x.flatten().to(torch.float32, copy=True) for x in held[1:])
            self._versions, self._weights = versions, (taps, *floats)
        return self._weights

    def _states(self, cache: Any, qkv: Tensor) -> tuple[Tensor, Tensor]:
        """Each sequence's last inputs, and its state."""
        (count, length, channels), taps = qkv.shape, self.module.conv_kernel_size
        index = self.module.layer_idx
        if cache is None or cache.get_recurrent_state(index) is None:
            window = qkv.new_zeros(count, taps, channels)
            shape = count, self._heads, self._key_dim, self._value_dim
            state = qkv.new_zeros(shape, dtype=torch.float32)
            if cache is None:
                return window, state
            cache.update_conv_state(window.mT[..., :0], index, conv_kernel_size=taps)
            cache.update_recurrent_state(state, index)
        layer = cache.layers[index]
        layer.cumulative_length_linear.add_(length)
        window = layer.conv_states[0].mT.contiguous()
        layer.conv_states[0] = window.mT.detach()
        return window, layer.recurrent_states[0]

    def _may_take(self, x: Tensor, cache: Any, options: dict[str, Any]) -> bool:
        return (
            may_fuse(x)
            and x.dtype == self._norm.weight.dtype
            and not any(m._forward_hooks or m._forward_pre_hooks for m in self.absorbed)
            and options.get("cu_seq_lens_q") is None
            and "cache_params" not in options
            # A compiled step relies on where a static cache's tensors lie.
            and not (cache is not None and cache.is_compileable)
            and not (
                cache is not None and cache.is_recording_past(self.module.layer_idx)
            )
        )

    def __call__(
        self,
        hidden_states: Tensor,
        cache: Any = None,
        attention_mask: Tensor | None = None,
        **options: Any,
    ) -> Any:
        x = hidden_states
        if not self._may_take(x, cache, options):
            return self.theirs(x, cache=cache, attention_mask=attention_mask, **options)
        if attention_mask is not None:
            x = (x * attention_mask[:, :, None]).to(x.dtype)
        qkv, decays, rates, z = self._family.project(self.module, x)
        taps, a_log, dt_bias = self._converted_weights()
        window, state = self._states(cache, qkv)
        batch = _even_batch(*x.shape[:2], x.device)

        def heads(rows: Tensor, width: int) -> Tensor:
            return rows.flatten(1).unflatten(1, (-1, width))

        rows = causal_conv(qkv.flatten(0, 1), taps, *batch, window)
        values = self._heads * self._value_dim
        decays, channel_decay = decays.flatten(0, 1), len(dt_bias) > self._heads
        out = delta_rule(
            *heads(rows[:, :-values], self._key_dim).chunk(2, 1),
            heads(rows[:, -values:], self._value_dim),
            heads(decays, self._key_dim) if channel_decay else decays.contiguous(),
            rates.flatten(0, 1).contiguous(),
            *batch,
            state,
            a_log=a_log,
            dt_bias=dt_bias,
            z=heads(z.flatten(0, 1), self._value_dim),
            norm_weight=self._norm.weight,
            l2norm=True,
            channel_decay=channel_decay,
            norm_gate=self._norm.activation,
            eps=self._norm.variance_epsilon,
        )
        finish = self.module.get_submodule(self._family.result)
        return finish(out.view(*x.shape[:2], values))
