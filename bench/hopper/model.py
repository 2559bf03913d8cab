"""A whole model at one decode step: its random weights, its caches and its order."""

import functools
import json
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import torch
from torch import Tensor

from .moe import random_experts
from .pages import Pages, integers, starts
from .rows import PAGE_SIZE, Moe, Step
from .weights import around_one, random_matrix
from .work import Tensors, normal

FORMATS = {None: "plain", "gptq": "int4_g128", "fp8": "fp8_block"}
# With these, attention and the MLPs each make a good part of the result, so that a
# fault in either shows, yet no rounding grows from layer to layer. A token's last
# expert weighs little, as the sides may not agree on it.
GAINS = {"o_proj": 2, "down_proj": 0.12, "router": 2.5}
EXPERTS_GAIN = 0.15

Rows = TypeVar("Rows")


class Model:
    """The weights. `layers` ends with what follows the last layer."""

    def __init__(self, step: Step) -> None:
        config = json.loads(step.config.read_bytes())
        self.format = FORMATS[config.get("quantization_config", {}).get("quant_method")]
        self.hidden, self.eps = config["hidden_size"], config["rms_norm_eps"]
        self.heads, self.width = config["num_attention_heads"], config["head_dim"]
        self.kv_heads = config["num_key_value_heads"]
        self.sizes = {
            "qkv_proj": ((self.heads + 2 * self.kv_heads) * self.width, self.hidden),
            "o_proj": (self.hidden, self.heads * self.width),
        }
        self.experts, self.topk = config.get("num_experts"), 0
        if self.experts:
            self.inter = config["moe_intermediate_size"]
            self.topk = config["num_experts_per_tok"]
            self.sizes["router"] = (self.experts, self.hidden)
        else:
            self.inter = config["intermediate_size"]
            self.sizes["gate_up_proj"] = (2 * self.inter, self.hidden)
            self.sizes["down_proj"] = (self.hidden, self.inter)
        self.layers = [self.new_layer() for _ in range(config["num_hidden_layers"])]
        self.sizes["lm_head"] = (config["vocab_size"], self.hidden)
        last = {"final_norm": self.new_norm(), "lm_head": self.new_matrix("lm_head")}
        self.layers.append(last)

    def format_of(self, role: str) -> str:
        return "plain" if role in ("router", "lm_head") else self.format

    def moe(self, tokens: int) -> Moe:
        sizes = (self.hidden, self.inter, self.experts, self.topk)
        return Moe(*sizes, tokens, weights=self.format)

    def new_matrix(self, role: str) -> Tensors:
        form, gain = self.format_of(role), GAINS.get(role, 1)
        return random_matrix(form, "b", *self.sizes[role], gain=gain)

    def new_norm(self) -> Tensors:
        return {"weight": around_one(self.hidden).bfloat16()}

    def new_layer(self) -> dict[str, Tensors]:
        layer = {role: self.new_matrix(role) for role in self.sizes}
        layer |= {"input_norm": self.new_norm(), "mlp_norm": self.new_norm()}
        # Qwen3 also normalises q and k.
        norms = ("q_weight", "k_weight") if self.experts else ()
        layer["rope"] = {name: around_one(self.width).bfloat16() for name in norms}
        if self.experts:
            sizes = (self.hidden, self.inter, self.experts)
            layer["experts"] = random_experts(self.format, *sizes, gain=EXPERTS_GAIN)
        return layer

    def heads_of(self, qkv: Tensor) -> list[Tensor]:
        """Views of q, k and v."""
        counts = [self.heads, self.kv_heads, self.kv_heads]
        return list(qkv.unflatten(1, (-1, self.width)).split(counts, dim=1))


class Requests:
    """Each sequence's new token, and the keys and values of its earlier ones."""

    def __init__(self, model: Model, step: Step) -> None:
        self.lengths = step.batch * (step.context,)
        self.embedded = normal(step.batch, model.hidden)
        # Each side starts with the embedding here, and adds to it.
        self.residual = self.embedded.clone()
        self.pages = Pages(self.lengths, PAGE_SIZE)
        self.slots = self.pages.slots.view(step.batch, -1)
        shape = (len(self.pages.order), PAGE_SIZE, model.kv_heads, model.width)
        # By layer, then keys and values.
        self.caches = normal(len(model.layers) - 1, 2, *shape)
        self.new_slots = self.slots[:, -1].contiguous()
        self.seq_lens, self.starts = integers(self.lengths), starts(step.batch * [1])
        self.positions = self.seq_lens - 1
        rates = torch.logspace(0, -6, model.width // 2, device="cuda")
        angles = torch.arange(step.context, device="cuda")[:, None] * rates
        self.cos_sin = torch.cat([angles.cos(), angles.sin()], dim=1).bfloat16().float()

    def restore(self) -> None:
        self.residual.copy_(self.embedded)
        self.caches.flatten(2, 3).index_fill_(2, self.new_slots, torch.nan)


class Kernels(ABC, Generic[Rows]):
    """One side's way to do each part of a step. A norm may give more than a tensor."""

    def __init__(self, model: Model, requests: Requests) -> None:
        self.model, self.requests = model, requests

    @abstractmethod
    def norm(self, role: str, layer: int, addend: Tensor | None) -> Rows:
        """Of the residual, after adding to it."""

    @abstractmethod
    def linear(self, role: str, layer: int, rows: Rows | Tensor) -> Tensor:
        """`gate_up_proj` also activates."""

    @abstractmethod
    def attend(self, layer: int, qkv: Tensor) -> Tensor:
        """With rope, and the write to the cache."""

    @abstractmethod
    def experts(self, layer: int, rows: Rows, logits: Tensor) -> Tensor: ...

    def forward(self) -> Tensor:
        """The logits."""
        addend, last = None, len(self.model.layers) - 1
        for layer in range(last):
            linear = functools.partial(self.linear, layer=layer)
            qkv = linear("qkv_proj", rows=self.norm("input_norm", layer, addend))
            addend = linear("o_proj", rows=self.attend(layer, qkv))
            rows = self.norm("mlp_norm", layer, addend)
            if self.model.experts:
                addend = self.experts(layer, rows, linear("router", rows=rows))
            else:
                addend = linear("down_proj", rows=linear("gate_up_proj", rows=rows))
        return self.linear("lm_head", last, self.norm("final_norm", last, addend))
