"""MoE layers in each format: random inputs, the answer in f32, and the peers."""

import functools

import torch
from torch import Tensor
from torch.nn.functional import silu

from . import baselines
from .rows import SWIGLU_LIMIT, Moe
from .weights import product, random_matrix
from .work import Peers, Tensors, Work, bare_read, deferred, normal, route


def random_experts(form: str, hidden: int, inter: int, experts: int) -> Tensors:
    tensors: Tensors = {}
    for name, n, k in (("w1", 2 * inter, hidden), ("w2", hidden, inter)):
        tensors |= random_matrix(form, name, experts, n, k)
        if form == "mxfp4":
            tensors[f"{name}_bias"] = normal(experts, n, deviation=0.25)
    return tensors


@functools.lru_cache(maxsize=1)
def shared_experts(form: str, hidden: int, inter: int, experts: int) -> Tensors:
    """All rows of one model use these."""
    # A row must draw the same routing whether or not they were cached.
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return random_experts(form, hidden, inter, experts)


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
            self.tolerance = 4e-2
        weights = shared_experts(moe.weights, moe.hidden, moe.inter, moe.experts)
        x = normal(moe.tokens, moe.hidden)
        logits, ids, shares = route(moe)
        self.picks = {"topk_ids": ids, "topk_weights": shares}
        routing = {"router_logits": logits} if moe.from_logits else self.picks
        self.inputs = {"x": x, **routing, **weights}
        self.expected = {"out": layer_answer(moe.weights, x, ids, shares, weights)}
        self.flops = 6 * ids.numel() * moe.hidden * moe.inter
        active = len(ids[ids >= 0].unique())
        self.traffic = active * sum(tensor[0].nbytes for tensor in weights.values())

    def peers(self) -> Peers:
        moe, peers = self.moe, {"read": deferred(bare_read, self.traffic)}
        if moe.weights == "plain" and moe.tokens >= 512:
            inputs = self.inputs | self.picks
            peers["grouped_mm"] = deferred(baselines.grouped_mm, moe, inputs)
        return peers
