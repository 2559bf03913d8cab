"""MoE layers in the formats that DeepSeek-V3 and gpt-oss ship in."""

import functools

import torch
from torch.nn.functional import silu

from .fp8_peers import BLOCK, FP8, Fp8Peers
from .moe_peers import Tensors
from .rows import Moe
from .triton_glue import read
from .work import Peers, Work, normal, route

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
SWIGLU_LIMIT = 7


def random_bytes(low: int, high: int, *shape: int) -> torch.Tensor:
    return torch.randint(low, high, shape, dtype=torch.uint8, device="cuda")


@functools.lru_cache(maxsize=1)
def random_weights(weights: str, hidden: int, inter: int, experts: int) -> Tensors:
    tensors = {}
    with torch.random.fork_rng():
        torch.manual_seed(1)
        for name, n, k in (("w1", 2 * inter, hidden), ("w2", hidden, inter)):
            if weights == "fp8_block":
                tensors[name] = normal(experts, n, k, deviation=64).to(FP8)
                blocks = torch.rand(experts, n // BLOCK, k // BLOCK, device="cuda")
                tensors[f"{name}_scale"] = (blocks + 0.5) * k**-0.5 / 64
            else:
                tensors[name] = random_bytes(0, 256, experts, n, k // 2)
                tensors[f"{name}_scale"] = random_bytes(118, 122, experts, n, k // 32)
                tensors[f"{name}_bias"] = normal(experts, n, deviation=0.25)
    return tensors


class QuantisedWork(Work):
    def __init__(self, moe: Moe) -> None:
        self.moe = moe
        if moe.weights == "fp8_block":
            # A last bit of stage 1 can move an activation to the next of 8 codes.
            self.tolerance = 4e-2
        weights = random_weights(moe.weights, moe.hidden, moe.inter, moe.experts)
        x, ids = normal(moe.tokens, moe.hidden), route(moe)
        shares = torch.rand(ids.shape, device="cuda") / 2 + 0.25
        self.inputs = {"x": x, "topk_ids": ids, "topk_weights": shares, **weights}

        apply = self.deepseek if moe.weights == "fp8_block" else self.gpt_oss
        out = torch.zeros_like(x, dtype=torch.float32)
        active = ids[ids >= 0].unique().tolist()
        for expert in active:
            tokens, choices = torch.where(ids == expert)
            own = {name: tensor[expert] for name, tensor in weights.items()}
            down = apply(x[tokens], own)
            out.index_add_(0, tokens, down * shares[tokens, choices, None])
        self.expected = {"out": out}
        self.flops = 6 * ids.numel() * moe.hidden * moe.inter
        self.traffic = len(active) * sum(t[0].nbytes for t in weights.values())

    @staticmethod
    def deepseek(x: torch.Tensor, weights: Tensors) -> torch.Tensor:
        def product(rows: torch.Tensor, name: str) -> torch.Tensor:
            groups = rows.float().unflatten(1, (-1, BLOCK))
            peak = groups.abs().amax(2, keepdim=True)
            scale = (peak / torch.full_like(peak, 448)).clamp_min(1e-30)
            values = (groups * scale.reciprocal()).to(FP8).float() * scale
            blocks = weights[f"{name}_scale"].repeat_interleave(BLOCK, 0)
            w = weights[name].float() * blocks.repeat_interleave(BLOCK, 1)
            return values.flatten(1) @ w.T

        gate, up = product(x, "w1").chunk(2, dim=1)
        return product((silu(gate) * up).bfloat16(), "w2")

    @staticmethod
    def gpt_oss(x: torch.Tensor, weights: Tensors) -> torch.Tensor:
        table = x.new_tensor([*E2M1, *(-v for v in E2M1)], dtype=torch.float32)

        def product(rows: torch.Tensor, name: str) -> torch.Tensor:
            pairs = torch.stack([weights[name] & 15, weights[name] >> 4], dim=2)
            scale = (weights[f"{name}_scale"] - 127.0).exp2().repeat_interleave(32, 1)
            w = table[pairs.flatten(1).long()] * scale
            return rows.float() @ w.T + weights[f"{name}_bias"]

        sums = product(x, "w1")
        gate = sums[:, 0::2].clamp_max(SWIGLU_LIMIT)
        up = sums[:, 1::2].clamp(-SWIGLU_LIMIT, SWIGLU_LIMIT)
        return product((gate * (1.702 * gate).sigmoid() * (up + 1)).bfloat16(), "w2")

    def peers(self) -> Peers:
        words = torch.ones(self.traffic // 4, dtype=torch.int32, device="cuda")
        peers: Peers = {"weight-read": lambda: read(words)}
        if self.moe.weights == "fp8_block":
            peers["triton"] = Fp8Peers(self.moe, self.inputs).triton()
        return peers
