"""A decoder layer in eight launches, where its classes are known.

Each part looks at its children on every call. One that was replaced or has a hook is
called as the model would call it.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers.models.llama.modeling_llama import LlamaMLP

from kernelgen.torch import rope
from kernelgen.transformers._attention import attend_pages, attention_forward
from kernelgen.transformers._batching import batch_pages
from kernelgen.transformers._cache import grow, growing_layer
from kernelgen.transformers._experts import activation_name
from kernelgen.transformers._linear import Linear, Product, Quantised
from kernelgen.transformers._mask import Mask
from kernelgen.transformers._norm import Norm
from kernelgen.transformers._part import Left, Part, bare, has_forward_of, may_fuse
from kernelgen.transformers._step import Step

# These turn the two halves of whole heads, in a layer that is Llama's.
_FAMILIES = {
    "gemma": "Gemma",
    "gpt_oss": "GptOss",
    "llama": "Llama",
    "mistral": "Mistral",
    "mixtral": "Mixtral",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3Moe",
}


def is_known(module: Module, ending: str) -> bool:
    kind = type(module)
    family = kind.__module__.rpartition(".modeling_")[2]
    return (
        kind.__module__ == f"transformers.models.{family}.modeling_{family}"
        and kind.__name__ == f"{_FAMILIES.get(family)}{ending}"
    )


def is_gated_mlp(module: Module) -> bool:
    return has_forward_of(module, LlamaMLP)


class _Joining(Part):
    """Has projections that read one input."""

    _NAMES: tuple[str, ...]
    _product: Product | None = None

    def join(self, parts: Mapping[Module, Part], act: str | None = None) -> None:
        found = [parts.get(getattr(self.module, name)) for name in self._NAMES]
        layers = [part for part in found if isinstance(part, Linear)]
        if len(layers) < len(found):
            raise Left("has projections that are not all kernelgen's")
        self._product = Product(layers, act)

    def install(self) -> None:
        super().install()
        if self._product is not None:
            self._product.lay_out()

    def _product_for(self, x: Tensor | Quantised) -> Product | None:
        """If it may stand for the projections."""
        if self._product is None or isinstance(x, Quantised):
            return self._product
        for name, layer in zip(self._NAMES, self._product.layers, strict=True):
            if not (layer.stands_for(getattr(self.module, name)) and layer.takes(x)):
                return None
        return self._product

    def normed(self, module: Module, x: Tensor) -> Tensor | Quantised:
        """Its input, from the norm before it."""
        if self._product is not None and self._product.layers[0].quantises:
            product, norm = self._product_for(x), bare(module, Norm)
            if product and norm and (quantised := product.quantised(norm, x)):
                return quantised
        return module(x)


def _project(module: Module, x: Tensor, residual: Tensor | None) -> Tensor:
    if layer := bare(module, Linear):
        return layer(x, residual)
    out: Tensor = module(x)
    return out if residual is None else residual + out


class Mlp(_Joining):
    _NAMES = ("gate_proj", "up_proj")

    def __init__(self, module: Module, parts: Mapping[Module, Part]) -> None:
        super().__init__(module)
        self._act = self.module.act_fn
        if (act := activation_name(self._act)) is None:
            raise Left("has an activation that kernelgen lacks")
        self.join(parts, act)

    def _product_for(self, x: Tensor | Quantised) -> Product | None:
        act = self.module.act_fn
        is_same = act is self._act and not getattr(act, "_forward_hooks", None)
        if is_same and (isinstance(x, Quantised) or may_fuse(x)):
            return super()._product_for(x)
        return None

    def __call__(self, x: Tensor | Quantised, residual: Tensor | None = None) -> Tensor:
        if product := self._product_for(x):
            return _project(self.module.down_proj, product(x), residual)
        out: Tensor = self.theirs(x)
        return out if residual is None else residual + out


class Attention(_Joining):
    _NAMES = ("q_proj", "k_proj", "v_proj")

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        if "cache" not in inspect.signature(type(module).forward).parameters:
            raise Left("is of a Transformers too old for kernelgen's rope")
        if self.module.head_dim % 8:
            raise Left("has heads that are no multiple of 8")

    @staticmethod
    def takes(keywords: dict[str, Any]) -> bool:
        is_step = isinstance(keywords.get("position_embeddings"), Step)
        return is_step and "past_key_values" not in keywords

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args or not self.takes(kwargs):
            return self.theirs(*args, **kwargs)
        return self.run(None, **kwargs), None

    def run(
        self,
        residual: Tensor | None,
        /,
        hidden_states: Tensor | Quantised,
        position_embeddings: Step,
        attention_mask: Mask | None = None,
        cache: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        module, step, mask = self.module, position_embeddings, attention_mask
        q, k, v, norms = self._heads(hidden_states)
        turned = q.flatten(0, 1), k.flatten(0, 1), *step.angles(q.device)
        options = {"scaling": module.scaling, "s_aux": getattr(module, "sinks", None)}
        options["sliding_window"] = self._window()
        options["dropout"] = module.attention_dropout if module.training else 0.0

        paged, reads_pages = None, True
        if (layer := growing_layer(cache, module.layer_idx)) is not None:
            paged = grow(layer, k, step)
            lengths = 1, layer.get_seq_length()
            reads_pages = isinstance(mask, Mask) and mask.is_whole(lengths)
        elif mask is None and not options["sliding_window"]:
            paged = batch_pages(cache, module.layer_idx, kwargs, step)

        if paged is None:
            rope(*turned, **norms)
            k, v = k.transpose(1, 2), v.transpose(1, 2)
            if cache is not None:
                k, v = cache.update(k, v, module.layer_idx, kwargs=kwargs)
        else:
            pages, (slots, *batch) = paged
            rope(*turned, v.flatten(0, 1), slots, *pages, **norms)
            if reads_pages:
                out = attend_pages(turned[0], *pages, *batch, **options, **kwargs)
                return _project(module.o_proj, out.view(*q.shape[:2], -1), residual)
            k, v = layer.keys, layer.values
        out, _ = attention_forward(
            module, q.transpose(1, 2), k, v, mask, **options, **kwargs
        )
        return _project(module.o_proj, out.flatten(2), residual)

    def _window(self) -> int | None:
        """Mistral's layers leave it in the config."""
        is_mistral = type(self.module).__name__.startswith(("Mistral", "Mixtral"))
        owner = self.module.config if is_mistral else self.module
        return getattr(owner, "sliding_window", None)

    def _heads(
        self, x: Tensor | Quantised
    ) -> tuple[Tensor, Tensor, Tensor, dict[str, Any]]:
        """q, k and v [B, S, H, D] that `rope` may overwrite, and its norms."""
        module = self.module
        if product := self._product_for(x):
            qkv = product(x)
        else:
            qkv = torch.cat([getattr(module, name)(x) for name in self._NAMES], -1)
        qkv = qkv.unflatten(-1, (-1, module.head_dim))
        kv_heads = qkv.shape[2] // (module.num_key_value_groups + 2)
        q, k, v = qkv.split([qkv.shape[2] - 2 * kv_heads, kv_heads, kv_heads], 2)
        if not hasattr(module, "q_norm"):
            return q, k, v, {}
        q_norm, k_norm = bare(module.q_norm, Norm), bare(module.k_norm, Norm)
        if q_norm and k_norm and q_norm.options == k_norm.options:
            weights = {
                "q_weight": module.q_norm.weight,
                "k_weight": module.k_norm.weight,
            }
            return q, k, v, weights | q_norm.options
        normed = module.q_norm(q.clone()), module.k_norm(k.clone())
        return q.copy_(normed[0]), k.copy_(normed[1]), v, {}


class Layer(Part):
    """Hands the residual to the last product of each half."""

    def __call__(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        module, x = self.module, hidden_states
        attention = bare(module.self_attn, Attention)
        if args or attention is None or not attention.takes(kwargs):
            return self.theirs(x, *args, **kwargs)
        x = attention.run(x, attention.normed(module.input_layernorm, x), **kwargs)
        if mlp := bare(module.mlp, Mlp):
            return mlp(mlp.normed(module.post_attention_layernorm, x), x)
        out = module.mlp(module.post_attention_layernorm(x))
        # gpt-oss's also gives the router's scores.
        return x + (out[0] if isinstance(out, tuple) else out)
