"""Dense layers in each format: random inputs, the answer in f32, and the peers."""

from collections.abc import Callable

import torch

from . import linear_peers
from .rows import Linear
from .timing import fastest
from .weights import GROUP
from .work import Peers, Tensors, Work, bare_read, deferred, normal


def to_fp8(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(1, keepdim=True).float() / 448
    return (rows / scales).to(torch.float8_e4m3fn), scales


class LinearWork(Work):
    def __init__(self, shape: Linear) -> None:
        self.weights = shape.weights
        self.a = a = normal(shape.m, shape.k)
        self.b = b = normal(shape.n, shape.k, deviation=shape.k**-0.5)
        self.inputs = {"a": a, "b": b}
        if shape.weights == "fp8":
            names = ("a_codes", "a_scales", "b", "b_scale")
            self.inputs = dict(zip(names, (*to_fp8(a), *to_fp8(b)), strict=True))
            a = self.inputs["a_codes"].float() * self.inputs["a_scales"]
            b = self.inputs["b"].float() * self.inputs["b_scale"]
        elif shape.weights == "int4_g128":
            groups = b.unflatten(1, (-1, GROUP))
            scales = groups.abs().amax(2, keepdim=True) / 7
            codes = (groups / scales).round().clamp(-8, 7)
            self.b = b = (codes * scales).flatten(1)
            self.nibbles = (codes + 8).flatten(1).byte()
            self.inputs["b"] = self.nibbles[:, ::2] | self.nibbles[:, 1::2] << 4
            self.inputs["b_scale"] = scales[..., 0].contiguous()
        self.expected = {"out": a.float() @ b.float().T}
        self.flops = 2 * shape.m * shape.n * shape.k
        read = sum(tensor.nbytes for tensor in self.inputs.values())
        self.traffic = read + 2 * shape.m * shape.n

    def scaled_mm(self) -> Callable[[], Tensors]:
        a, a_scales, b, b_scale = self.inputs.values()
        operands = (a, b.T, a_scales, b_scale.T)
        return lambda: {"out": torch._scaled_mm(*operands, out_dtype=torch.bfloat16)}

    def int4pack(self) -> Callable[[], Tensors]:
        scales = self.inputs["b_scale"].T
        affine = torch.stack([scales, torch.zeros_like(scales)], 2).contiguous()
        pairs = self.nibbles[:, ::2] << 4 | self.nibbles[:, 1::2]

        def with_tiles(inner: int) -> Callable[[], Tensors]:
            b = torch._convert_weight_to_int4pack(pairs, inner)
            return lambda: {"out": torch._weight_int4pack_mm(self.a, b, GROUP, affine)}

        return fastest(map(with_tiles, (2, 4, 8)))

    def server(self, peer: linear_peers.Peer) -> Callable[[], Tensors]:
        product = peer(self.inputs, len(self.a))
        return lambda: {"out": product.multiply(self.a)}

    def peers(self) -> Peers:
        peers: Peers = {"read": deferred(bare_read, self.traffic)}
        if self.weights == "fp8":
            return peers | {"scaled_mm": deferred(self.scaled_mm)}
        if self.weights == "int4_g128":
            for name, peer in linear_peers.BY_FORMAT[self.weights].items():
                peers[name] = deferred(self.server, peer)
            if len(self.a) <= 16:
                peers["int4pack"] = deferred(self.int4pack)
        return peers | {"cublas": lambda: {"out": self.a @ self.b.T}}
