"""Takes the linear attention of Qwen3-Next, Qwen3.5 and Kimi-Linear.

vLLM keeps its metadata and its cache. It holds a head's state as [values, keys], and we
read the same memory as [keys, values]. So a layer that is taken takes every batch, and
one is left if anything may do more with a state than copy it whole.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.gdn.base import GatedDeltaNetAttention
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.utils.torch_utils import _encode_layer_name

from kernelgen import serving
from kernelgen.serving import Card, Left, Report, Slots
from kernelgen.vllm._slots import Batches, Drafts

# The other models of `vllm.models` may run these layers' states on their own kernels.
_PLAIN_OWNERS = ("vllm.models.qwen3_5.", "vllm.models.kimi_k3.")


def take(model: Module, card: Card, config: Any, report: Report) -> None:
    modules, batches = dict(model.named_modules()), Batches()
    for name, layer in modules.items():
        if not isinstance(layer, GatedDeltaNetAttention):
            continue
        with report.taking("recurrence", name) as entry:
            card.require("recurrence")
            family = _FAMILIES.get(type(layer).__name__)
            if family is None or not hasattr(layer, family.hook):
                raise Left(f"it is a {type(layer).__name__}")
            owner = type(modules[name.rpartition(".")[0]])
            _require_ordinary(layer, owner, config)
            family(layer, card, batches).install()
            entry.detail = "with draft tokens" if layer.num_spec else ""


def _require_ordinary(layer: Any, owner: type, config: Any) -> None:
    dtype, offload = config.model_config.dtype, config.offload_config
    window_type, state_type, *rings = layer.get_state_dtype()
    has_own_kernels = owner.__module__.startswith("vllm.models.")
    reasons = {
        f"{owner.__name__} may read its states itself": has_own_kernels
        and not owner.__module__.startswith(_PLAIN_OWNERS),
        "a KV connector may send its states elsewhere": config.kv_transfer_config,
        "weights are offloaded": offload.uva.cpu_offload_gb
        or offload.prefetch.offload_group_size,
        "it replays its states": rings or config.cache_config.use_replayssm,
        "it keeps states from the middle of a prompt": getattr(
            layer.get_kv_cache_spec(config), "num_prefill_checkpoint_blocks", 0
        ),
        "its rates are scaled": getattr(layer, "beta_scale", 1) != 1,
        "its convolution has a bias, or no SiLU": layer.conv1d.bias is not None
        or layer.activation not in ("silu", "swish"),
        "VLLM_SSM_CONV_STATE_LAYOUT is DS": is_conv_state_dim_first(),
        f"its windows are {window_type}, and it is {dtype}": window_type != dtype,
        "its states need --mamba-ssm-cache-dtype float32": state_type != torch.float32,
    }
    for reason, holds in reasons.items():
        if holds:
            raise Left(reason)


class _Layer:
    hook: str
    """The layer's method that vLLM runs between the pieces of a graph."""

    def __init__(
        self, layer: Any, norm: Any, card: Card, batches: Batches, **shape: Any
    ) -> None:
        self._layer, self._norm, self._batches = layer, norm, batches
        self._kernels = serving.Recurrence(
            card,
            taps=layer.conv1d.weight.shape[2],
            dtype=layer.model_config.dtype,
            eps=norm.eps,
            norm_gate="silu" if norm.activation == "swish" else norm.activation,
            drafts=layer.num_spec > 0,
            **shape,
        )

    def install(self) -> None:
        """The parameters themselves take our form, so new weights reach the kernels."""
        layer = self._layer
        taps = layer.conv1d.weight
        by_tap = taps.data.to(layer.model_config.dtype).permute(2, 1, 0).contiguous()
        taps.data = by_tap.permute(2, 1, 0)
        # Some CPUs would pack them.
        layer.conv1d.quant_method.process_weights_after_loading = lambda _: None
        for gate in layer.A_log, layer.dt_bias:
            gate.data = gate.data.float()
        # The scheduler then ends a chunk wherever prefix caching wants a state.
        layer.get_cache_checkpoint_alignment = lambda: None

    def _run(self, *products: Tensor, out: Tensor) -> None:
        """qkv, the decays' and the rates' logits, and z: each [tokens, columns]."""
        layer, everyones = self._layer, get_forward_context().attn_metadata
        metadata = everyones.get(layer.prefix) if isinstance(everyones, dict) else None
        if metadata is None:
            self._rehearse(*products, out=out)
            return
        if (tokens := metadata.num_actual_tokens) < len(out):
            out[tokens:].zero_()
            out, products = out[:tokens], tuple(x[:tokens] for x in products)
        if not tokens:
            return
        windows, states = layer.kv_cache
        states = states.view(-1, *self._kernels.state_shape)[1:]
        window = layer.conv1d.weight.shape[2] - 1
        for rows, slots in self._batches.groups(layer.prefix, metadata, window):
            qkv, *gates = products if rows is None else (x[rows] for x in products)
            part = out if rows is None else out.new_empty(len(rows), out.shape[1])
            if isinstance(slots, Drafts):
                qkv = self._convolve(qkv, slots.advance(windows, qkv), slots.of_copies)
                self._rule(qkv, gates, states, slots.of_states, part, slots.token_slots)
            else:
                qkv = self._convolve(qkv, windows[1:, :window], slots)
                self._rule(qkv, gates, states, slots, part)
            if rows is not None:
                out[rows] = part

    def _rehearse(self, qkv: Tensor, *gates: Tensor, out: Tensor) -> None:
        """An empty sequence gives zeros, and shows vLLM's profile our workspace."""
        zeros = qkv.new_zeros(2, dtype=torch.int32)
        slots = Slots(zeros, zeros[:1], zeros[:1])
        channels, _, taps = self._layer.conv1d.weight.shape
        windows = qkv.new_empty(1, taps - 1, channels)
        states = qkv.new_empty(1, *self._kernels.state_shape, dtype=torch.float32)
        self._rule(self._convolve(qkv, windows, slots), [*gates], states, slots, out)

    def _convolve(self, qkv: Tensor, windows: Tensor, slots: Slots) -> Tensor:
        taps = self._layer.conv1d.weight[:, 0].T
        return self._kernels.convolve(qkv, taps, windows, slots)

    def _rule(
        self,
        convolved: Tensor,
        gates: list[Tensor],
        states: Tensor,
        slots: Slots,
        out: Tensor,
        token_slots: Tensor | None = None,
    ) -> None:
        g, beta, z = gates
        self._kernels(
            *(convolved, g, beta, z, states, slots, out),
            a_log=self._layer.A_log,
            dt_bias=self._layer.dt_bias,
            norm_weight=self._norm.weight,
            token_slots=token_slots,
        )


class _Qwen(_Layer):
    hook = "_forward_core_fused_norm_packed"

    def __init__(self, layer: Any, card: Card, batches: Batches) -> None:
        super().__init__(
            *(layer, layer.norm, card, batches),
            k_heads=layer.num_k_heads // layer.tp_size,
            v_heads=layer.num_v_heads // layer.tp_size,
            k_dim=layer.head_k_dim,
            v_dim=layer.head_v_dim,
        )
        self._values = layer.value_dim // layer.tp_size

    def install(self) -> None:
        super().install()
        setattr(self._layer, self.hook, self._core)
        # On NVIDIA's GPUs, Qwen3.5 calls the second directly.
        self._layer._forward_method = self._layer.forward_cuda = self._forward

    def _forward(self, hidden_states: Tensor, qkvz_input: Any = None) -> Any:
        """vLLM splits its graphs at this operator of its own, which calls the hook."""
        layer, x = self._layer, hidden_states
        qkvz, _ = layer.in_proj_qkvz(x if qkvz_input is None else qkvz_input)
        ba, _ = layer.in_proj_ba(x)
        if layer.gqa_interleaved_layout:
            *heads, b, a = layer.fix_query_key_value_ordering(qkvz, ba)
            qkvz = torch.cat([each.flatten(1) for each in heads], 1)
            ba = torch.cat([b, a], 1)
        out = qkvz.new_empty(qkvz.shape[0], self._values)
        torch.ops.vllm.qwen_gdn_attention_core_fused_norm_packed(
            qkvz, ba, out, layer_name=_encode_layer_name(layer.prefix)
        )
        return layer.out_proj(out)[0]

    def _core(self, mixed_qkvz: Tensor, ba: Tensor, core_attn_out: Tensor) -> None:
        qkv, z = mixed_qkvz.tensor_split([-self._values], 1)
        b, a = self._layer.split_ba(ba)
        self._run(qkv, a, b, z, out=core_attn_out)


class _Kimi(_Layer):
    hook = "_forward"

    def __init__(self, layer: Any, card: Card, batches: Batches) -> None:
        super().__init__(
            *(layer, layer.o_norm, card, batches),
            k_heads=layer.local_num_heads,
            v_heads=layer.local_num_heads,
            k_dim=layer.head_dim,
            v_dim=layer.head_dim,
            channel_decay=True,
            decay_bound=-(layer.gate_lower_bound or 0),
        )

    def install(self) -> None:
        super().install()
        setattr(self._layer, self.hook, eager_break_during_capture(self._core))

    def _core(
        self,
        mixed_qkv: Tensor,
        g1: Tensor,
        g2: Tensor,
        beta: Tensor,
        core_attn_out: Tensor,
    ) -> None:
        out = core_attn_out.view(len(mixed_qkv), -1)
        self._run(mixed_qkv, g1[0].flatten(1), beta[0], g2.flatten(1), out=out)


# By name, since importing either loads kernels that other models have no use for.
_FAMILIES: dict[str, type[_Qwen | _Kimi]] = {
    "QwenGatedDeltaNetAttention": _Qwen,
    "KimiGatedDeltaNetAttention": _Kimi,
}
