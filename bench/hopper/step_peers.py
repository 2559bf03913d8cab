"""A decode step of servers' kernels: for each part, the fastest on the first layer.

Norms, rope, activations and quantisation are vLLM's, fused wherever it can fuse them.
"""

import functools
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor

from . import linear_peers, moe_peers, paged_peers
from .linear_peers import Product, quantise_for, vllm
from .model import Kernels, Model, Requests
from .pages import Batch
from .timing import Replay, medians, settle
from .weights import FP8, GROUP
from .work import normal

Part = TypeVar("Part")
# Rows, or their codes and scales.
Operands = tuple[Tensor, ...]


class PeerKernels(Kernels[Operands]):
    def __init__(self, model: Model, requests: Requests) -> None:
        super().__init__(model, requests)
        self.ops, self.rows = vllm("_custom_ops"), len(requests.lengths)
        self.notes: list[str] = []
        self.cos_sin = requests.cos_sin.bfloat16()
        self.positions = requests.positions.long()
        self.one = torch.ones(1, device="cuda")
        self.products = {role: self.best_product(role) for role in model.sizes}
        # Each layer points this at its own queries.
        self.q = model.heads_of(normal(self.rows, model.sizes["qkv_proj"][0]))[0]
        if model.layers[0]["rope"]:
            self.q = self.q.contiguous()
        self.attention = self.best_attention()
        if model.experts:
            self.moe = self.best_moe()

    def best(
        self,
        role: str,
        peers: Mapping[str, Callable[[int], list[Part]]],
        call: Callable[[Part], object],
    ) -> Callable[[int], Part]:
        """A peer gives a layer's part, in each way that it has."""
        layers = len(self.model.layers) - 1
        ways, replays = [], []
        for name, peer in peers.items():
            try:
                for index, part in enumerate(peer(layers if role == "lm_head" else 0)):
                    call(part)
                    replays.append(Replay(functools.partial(call, part)))
                    ways.append((name, index))
            except Exception as error:  # Other people's code raises what it likes.
                self.notes.append(f"{role}: without {name}: {settle(error)}")
        times = medians(replays, 9)
        name, index = ways[times.index(min(times))]
        self.notes.append(f"{role}: {name} {min(times):.1f}")
        return functools.cache(lambda layer: peers[name](layer)[index])

    def operands(self, role: str, product: Product, x: Tensor) -> Operands:
        fp8 = self.model.format_of(role) == "fp8_block"
        return quantise_for(product, x) if fp8 else (x,)

    def best_product(self, role: str) -> Callable[[int], Product]:
        def prepare(peer: linear_peers.Peer, layer: int) -> list[Product]:
            weights = self.model.layers[layer][role]
            if role == "router":
                b = weights["b"].T
                return [Product(lambda a: torch.mm(a, b, out_dtype=torch.float32))]
            return [peer(weights, self.rows)]

        x = normal(self.rows, self.model.sizes[role][1])
        peers = linear_peers.BY_FORMAT[self.model.format_of(role)]
        return self.best(
            role,
            {name: functools.partial(prepare, peer) for name, peer in peers.items()},
            lambda product: product.multiply(*self.operands(role, product, x)),
        )

    def best_attention(self) -> Callable[[int], paged_peers.Call]:
        def prepare(name: str, layer: int) -> list[paged_peers.Call]:
            k, v = self.requests.caches[layer]
            batch = Batch(self.requests.lengths, self.q, k, v, self.model.width**-0.5)
            cache = paged_peers.Cache(self.requests.pages, k, v)
            return list(paged_peers.DECODE[name](batch, cache))

        # The others lead in none of the `decode` rows.
        names = ("fa3", "flashinfer", "cudnn")
        peers = {name: functools.partial(prepare, name) for name in names}
        return self.best("attention", peers, lambda call: call())

    def best_moe(self) -> Callable[[int], moe_peers.Layer]:
        moe = self.model.moe(self.rows)

        def prepare(peer: moe_peers.Peer, layer: int) -> list[moe_peers.Layer]:
            return list(peer(moe, self.model.layers[layer]["experts"]))

        inputs = {"x": normal(self.rows, moe.hidden)}
        inputs["router_logits"] = normal(self.rows, moe.experts).float()
        peers = moe_peers.BY_FORMAT[moe.weights]
        return self.best(
            "experts",
            {name: functools.partial(prepare, peer) for name, peer in peers.items()},
            lambda layer: layer(inputs),
        )

    def norm(self, role: str, layer: int, addend: Tensor | None) -> Operands:
        weight, eps = self.model.layers[layer][role]["weight"], self.model.eps
        residual = self.requests.residual
        if role == "input_norm" and self.model.format == "fp8_block":
            x, total = (residual, None) if addend is None else (addend, residual)
            codes, scales = self.ops.rms_norm_per_block_quant(
                *(x, weight, eps, FP8, [1, GROUP]),
                residual=total,
                is_scale_transposed=True,
                tma_alignment=self.products["qkv_proj"](layer).alignment,
            )
            return codes, scales
        if addend is None:
            out = torch.empty_like(residual)
            self.ops.rms_norm(out, residual, weight, eps)
            return (out,)
        self.ops.fused_add_rms_norm(addend, residual, weight, eps)
        return (addend,)

    def linear(self, role: str, layer: int, rows: Operands | Tensor) -> Tensor:
        product = self.products[role](layer)
        given = rows if isinstance(rows, tuple) else self.operands(role, product, rows)
        sums = product.multiply(*given)
        if role != "gate_up_proj":
            return sums
        out = sums.new_empty(self.rows, self.model.inter)
        torch.ops._C.silu_and_mul(out, sums)
        return out

    def attend(self, layer: int, qkv: Tensor) -> Tensor:
        model, slots = self.model, self.requests.new_slots
        caches, (q, k, v) = self.requests.caches[layer], model.heads_of(qkv)
        if norms := model.layers[layer]["rope"]:
            turned, _, _ = self.ops.fused_qknorm_rope_cache(
                *(qkv, norms["q_weight"], norms["k_weight"], self.cos_sin),
                *(self.positions, slots, *caches, model.heads, model.kv_heads),
                *(model.width, model.width, model.eps),
            )
            q = turned.view(q.shape)
        else:
            self.ops.rotary_embedding(
                self.positions, q, k, model.width, self.cos_sin, True
            )
            self.ops.reshape_and_cache_flash(
                k, v, *caches, slots, "auto", self.one, self.one
            )
        self.q.set_(q.untyped_storage(), q.storage_offset(), q.shape, q.stride())
        return self.attention(layer)()["out"].flatten(1)

    def experts(self, layer: int, rows: Operands, logits: Tensor) -> Tensor:
        return self.moe(layer)({"x": rows[0], "router_logits": logits})
