"""MoE layers in each format: random inputs, the answer in f32, and the peers."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import silu

from . import baselines, moe_peers
from .rows import SWIGLU_LIMIT, Moe
from .timing import fastest
from .weights import product, random_matrix
from .work import Peers, Tensors, Work, bare_read, deferred, normal, route, shared


def random_experts(
    form: str, hidden: int, inter: int, experts: int, gain: float = 1
) -> Tensors:
    tensors = random_matrix(form, "w1", experts, 2 * inter, hidden)
    tensors |= random_matrix(form, "w2", experts, hidden, inter, gain=gain)
    if form == "mxfp4":
        tensors["w1_bias"] = normal(experts, 2 * inter, deviation=0.25)
        tensors["w2_bias"] = normal(experts, hidden, deviation=0.25)
    return tensors


def activate(form: str, sums: Tensor) -> Tensor:
    if form != "mxfp4":
        gate, up = sums.chunk(2, dim=1)
        return silu(gate) * up
    gate = sums[:, 0::2].clamp_max(SWIGLU_LIMIT)
    up = sums[:, 1::2].clamp(-SWIGLU_LIMIT, SWIGLU_LIMIT)
    return gate * (1.702 * gate).sigmoid() * (up + 1)


def layer_answer(
    form: str, x: Tensor, ids: Tensor, shares: Tensor, weights: Tensors
) -> Tensor:
    out = torch.zeros_like(x, dtype=torch.float32)
    dropped, *counts = (ids.flatten() + 1).bincount().tolist()
    by_expert = ids.flatten().argsort()[dropped:].split(counts)
    for expert, picks in enumerate(by_expert):
        if len(picks):
            tokens = picks // ids.shape[1]
            own = {name: tensor[expert] for name, tensor in weights.items()}
            inner = activate(form, product(form, x[tokens], own, "w1")).bfloat16()
            down = product(form, inner, own, "w2")
            out.index_add_(0, tokens, down * shares.flatten()[picks, None])
    return out


class MoeWork(Work):
    def __init__(self, moe: Moe) -> None:
        self.moe = moe
        if moe.weights == "fp8_block":
            # A last bit of stage 1 can move an activation to the next of 8 codes.
            self.tolerance = 5e-2
        weights = shared(
            random_experts, moe.weights, moe.hidden, moe.inter, moe.experts
        )
        x = normal(moe.tokens, moe.hidden)
        logits, ids, shares = route(moe)
        self.picks = {"topk_ids": ids, "topk_weights": shares}
        routing = {"router_logits": logits} if moe.from_logits else self.picks
        self.inputs = {"x": x, **routing, **weights}
        self.expected = {"out": layer_answer(moe.weights, x, ids, shares, weights)}
        self.flops = 6 * ids.numel() * moe.hidden * moe.inter
        active = len(ids[ids >= 0].unique())
        self.traffic = active * sum(tensor[0].nbytes for tensor in weights.values())

    def at_its_best(self, peer: moe_peers.Peer) -> Callable[[], Tensors]:
        layers = peer(self.moe, self.inputs)
        call = fastest(functools.partial(layer, self.inputs) for layer in layers)
        return lambda: {"out": call()}

    def peers(self) -> Peers:
        moe, peers = self.moe, {"read": deferred(bare_read, self.traffic)}
        for name, peer in moe_peers.BY_FORMAT[moe.weights].items():
            peers[name] = deferred(self.at_its_best, peer)
        if moe.weights == "plain" and moe.tokens >= 512:
            inputs = self.inputs | self.picks
            peers["grouped_mm"] = deferred(baselines.grouped_mm, moe, inputs)
        return peers
