"""The gated delta rule: random inputs, the answer token by token, and the peers."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu, softplus

from . import delta_peers
from .pages import starts
from .rows import Delta
from .runtime import Opener
from .timing import fastest
from .weights import around_one
from .work import Peers, Tensors, Work, copy_of, deferred, normal


def token_by_token(shape: Delta, inputs: Tensors, state: Tensor) -> Tensor:
    """In f32. It updates `state`."""

    def by_step(x: Tensor) -> Tensor:
        """[length, batch * v_heads, 1, width]"""
        x = x.repeat_interleave(shape.v_heads // x.shape[1], dim=1).float()
        x = x.view(shape.batch, shape.length, shape.v_heads, 1, -1)
        return x.transpose(0, 1).flatten(1, 2).contiguous()

    def unit(x: Tensor) -> Tensor:
        return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()

    q, k = (unit(by_step(inputs[name])) for name in "qk")
    rates = inputs["a_log"].exp() * softplus(inputs["g"] + inputs["dt_bias"])
    decay, beta = by_step((-rates).exp()), by_step(inputs["beta"]).sigmoid()
    v, s = by_step(inputs["v"]), state.flatten(0, 1)
    out = torch.empty_like(v)
    steps = zip(q * shape.width**-0.5, k, (beta * k).mT, v, decay, out, strict=True)
    for query, key, weighted_key, value, factor, result in steps:
        s.mul_(factor)
        s.addcmul_(weighted_key, value - key.bmm(s))
        torch.bmm(query, s, out=result)
    out = out.view(shape.length, shape.batch, shape.v_heads, -1).transpose(0, 1)
    return out.flatten(0, 1)


class DeltaWork(Work):
    def __init__(self, shape: Delta) -> None:
        self.shape = shape
        tokens, heads, width = shape.batch * shape.length, shape.v_heads, shape.width
        # As the convolution leaves them. Keys then have much in common.
        self.qkv = silu(normal(tokens, 2 * shape.k_heads + heads, width))
        q, k, v = self.qkv.split([shape.k_heads, shape.k_heads, heads], dim=1)
        self.initial = normal(shape.batch, heads, width, width, deviation=0.1).float()
        self.inputs = {
            **{"q": q, "k": k, "v": v},
            **{name: normal(tokens, heads) for name in ("g", "beta")},
            # From heads that forget nothing in 8,000 tokens to ones that keep two.
            "a_log": torch.linspace(-10, 1, heads, device="cuda"),
            "dt_bias": around_one(heads) - 1,
            "cu_seqlens": starts(shape.batch * [shape.length]),
            # vLLM reserves the first slot.
            "state_indices": starts(shape.batch * [1])[1:].clone(),
        }
        state = self.initial.clone()
        out = token_by_token(shape, self.inputs, state)
        if shape.norm:
            z, weight = normal(tokens, heads, width), around_one(width).bfloat16()
            self.inputs |= {"z": z, "norm_weight": weight}
            out = rms_norm(out, [width], weight.float(), 1e-6) * silu(z.float())
        self.expected = {"out": out, "state": state}
        self.traffic = 2 * state.nbytes + self.qkv.nbytes + v.nbytes * (1 + shape.norm)

    def error(self, outputs: Tensors) -> Tensor:
        """Of the worst token, or the worst head's state."""
        worst = []
        for name, first_axis in ("out", 1), ("state", 2):
            expected = self.expected[name].flatten(first_axis)
            wrong = outputs[name].flatten(first_axis) - expected
            worst.append((wrong.norm(dim=-1) / expected.norm(dim=-1)).max())
        return torch.stack(worst).max()

    def restore(self, outputs: Tensors) -> None:
        outputs["state"].copy_(self.initial)

    def new_slots(self) -> Tensor:
        return torch.cat([self.initial[:1], self.initial])

    def our_call(
        self, bundle: Path, opener: Opener, pack: bool
    ) -> Callable[[], Tensors]:
        out, slots = self.poisoned_outputs()["out"].contiguous(), self.new_slots()
        launch = opener(bundle).bind(self.inputs | {"out": out, "state": slots}, pack)

        def call() -> Tensors:
            launch()
            return {"out": out, "state": slots[1:]}

        return call

    def peers(self) -> Peers:
        def at_its_best(peer: delta_peers.Peer) -> Callable[[], Tensors]:
            return fastest(peer(self.inputs | {"qkv": self.qkv}, self.new_slots()))

        decodes = self.shape.length == 1
        chosen = delta_peers.DECODE if decodes else delta_peers.PREFILL
        peers = {name: deferred(at_its_best, peer) for name, peer in chosen.items()}
        return ({"copy": deferred(copy_of, self.initial)} if decodes else {}) | peers
