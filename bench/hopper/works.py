"""Each kind of work: random inputs, the answer in f32, and the peers."""

import functools
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import rms_norm, scaled_dot_product_attention

from .delta import DeltaWork
from .linear import LinearWork
from .moe import MoeWork
from .paged import MlaWork, PagedWork
from .paged_peers import dense_flash_attention_3
from .rows import (
    Align,
    Attention,
    Delta,
    Gemm,
    Int8Gemm,
    Int8Layer,
    Linear,
    Mla,
    Moe,
    Paged,
    RmsNorm,
    Shape,
    Softmax,
    Step,
)
from .step import StepWork
from .timing import fastest
from .triton_align import Alignment
from .triton_glue import nothing
from .work import Peers, Tensors, Work, copy_of, deferred, normal, route


class AlignWork(Work):
    def __init__(self, align: Align) -> None:
        self.align = align
        _, ids, _ = route(align)
        self.inputs = {"topk_ids": ids}
        flat, block = ids.flatten().tolist(), align.block
        by_expert: dict[int, list[int]] = {}
        for slot, expert in enumerate(flat):
            by_expert.setdefault(expert, []).append(slot)
        slots: list[int] = []
        tiles: list[int] = []
        for expert in range(align.experts):
            slots += by_expert.get(expert, [])
            slots += [len(flat)] * (-len(slots) % block)
            tiles += [expert] * (len(slots) // block - len(tiles))
        self.used_tiles = len(tiles)
        length = len(flat) + (align.experts + 1) * (block - 1)
        lists = {
            "sorted_token_ids": slots + [len(flat)] * (length - len(slots)),
            "expert_ids": tiles + [-1] * (-(-length // block) - len(tiles)),
            "num_tokens_post_pad": [len(slots)],
        }
        self.expected = {name: ids.new_tensor(v) for name, v in lists.items()}
        self.expert_of = ids.new_tensor([*flat, -1])

    def error(self, outputs: Tensors) -> torch.Tensor:
        """The wrong entries. Order within an expert, and unused tiles, are free."""

        def settled(tensors: Tensors) -> torch.Tensor:
            slots = tensors["sorted_token_ids"]
            experts = self.expert_of[slots.clamp(0, len(self.expert_of) - 1)]
            tiles = tensors["expert_ids"][: self.used_tiles]
            total = tensors["num_tokens_post_pad"]
            return torch.cat([slots.sort().values, experts, tiles, total])

        return (settled(outputs) != settled(self.expected)).sum().float()

    def peers(self) -> Peers:
        sizes = (self.inputs["topk_ids"], self.align.experts, self.align.block)
        return {
            "triton-4": Alignment(*sizes).in_four_kernels,
            "triton-2": Alignment(*sizes).in_two_kernels,
        }


class AttentionWork(Work):
    def __init__(self, shape: Attention) -> None:
        batch, length, width = shape.batch, shape.length, shape.width
        q = normal(batch, length, shape.heads, width)
        k, v = (normal(batch, length, shape.kv_heads, width) for _ in range(2))
        self.inputs, self.fp8 = {"q": q, "k": k, "v": v}, shape.fp8
        if shape.fp8:
            # The peer rounds the softmax's weights to fp8.
            self.tolerance = 8e-2
            q, k, v = (x.to(torch.float8_e4m3fn) for x in (q, k, v))
            self.inputs = {"q": q, "k": k, "v": v}
            self.inputs |= {f"{x}_scale": torch.ones(1, device="cuda") for x in "qkv"}
        out = torch.empty_like(q, dtype=torch.float32)
        future = torch.ones(length, length, dtype=torch.bool, device="cuda").triu(1)
        for head in range(shape.heads):
            shared = head * shape.kv_heads // shape.heads
            scores = q[:, :, head].float() @ k[:, :, shared].float().mT * width**-0.5
            odds = scores.masked_fill_(future, -torch.inf).softmax(-1)
            out[:, :, head] = odds @ v[:, :, shared].float()
        self.expected = {"out": out}
        self.flops = 2 * batch * shape.heads * length * length * width

    def peers(self) -> Peers:
        def attend(backend: SDPBackend, operands: list[torch.Tensor]) -> Tensors:
            with sdpa_kernel(backend):
                out = scaled_dot_product_attention(
                    *operands, is_causal=True, enable_gqa=True
                )
            return {"out": out.transpose(1, 2)}

        fa3 = deferred(dense_flash_attention_3, *(self.inputs[x] for x in "qkv"))
        if self.fp8:
            return {"fa3": fa3}
        # Each takes whichever order of heads and tokens suits it.
        views = [tensor.transpose(1, 2) for tensor in self.inputs.values()]
        layouts = (views, [view.contiguous() for view in views])

        def at_its_best(backend: SDPBackend) -> Callable[[], Tensors]:
            return fastest(functools.partial(attend, backend, x) for x in layouts)

        return {
            "cudnn": deferred(at_its_best, SDPBackend.CUDNN_ATTENTION),
            "fa3": fa3,
        }


class SoftmaxWork(Work):
    def __init__(self, shape: Softmax) -> None:
        x = normal(shape.rows, shape.cols)
        self.inputs, self.expected = {"x": x}, {"out": x.float().softmax(-1)}
        self.traffic = 2 * x.nbytes

    def peers(self) -> Peers:
        x = self.inputs["x"]
        return {"copy": copy_of(x), "torch": lambda: {"out": x.softmax(-1)}}


class RmsNormWork(Work):
    def __init__(self, shape: RmsNorm) -> None:
        x, weight = normal(shape.rows, shape.cols), normal(shape.cols)
        self.inputs = {"x": x, "weight": weight}
        self.expected = {"out": rms_norm(x.float(), weight.shape, weight.float(), 1e-6)}
        self.traffic = 2 * x.nbytes

    def peers(self) -> Peers:
        x, weight = self.inputs.values()
        return {
            "empty": nothing,
            "copy": copy_of(x),
            "torch": lambda: {"out": rms_norm(x, weight.shape, weight, 1e-6)},
        }


class GemmWork(Work):
    def __init__(self, shape: Gemm) -> None:
        a = normal(shape.m, shape.k)
        b = normal(shape.n, shape.k, deviation=shape.k**-0.5)
        self.inputs, self.expected = {"a": a, "b": b}, {"out": a.float() @ b.float().T}
        self.flops = 2 * shape.m * shape.n * shape.k

    def peers(self) -> Peers:
        return {"cublas": lambda: {"out": self.inputs["a"] @ self.inputs["b"].T}}


def quantise(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = (rows.abs().amax(1).float() / 127).clamp_min(1e-30)
    return (rows * (1 / scales[:, None])).round().to(torch.int8), scales


def rotation(run: int) -> torch.Tensor:
    h4 = (1 - 2 * torch.eye(4, device="cuda").flip(0)) / 2
    return functools.reduce(torch.kron, [h4] * (run.bit_length() // 2))


def rotate(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    return (x.view(-1, len(matrix)) @ matrix).view_as(x)


class Int8Work(Work):
    def __init__(self, shape: Int8Gemm | Int8Layer) -> None:
        x = normal(shape.m, shape.k)
        b, b_scale = quantise(normal(shape.n, shape.k, deviation=shape.k**-0.5))
        self.inputs = {"b": b, "b_scale": b_scale, "bias": normal(shape.n)}
        if isinstance(shape, Int8Layer):
            self.rotation = rotation(shape.rotation)
            self.a, a_scale = quantise(rotate(x.float(), self.rotation))
            self.inputs["x"] = x
        else:
            self.a, a_scale = quantise(x)
            self.inputs |= {"a": self.a, "a_scale": a_scale}
        self.expected = {"out": self.finish(self.a.float() @ b.float().T, a_scale)}
        self.flops = 2 * shape.m * shape.n * shape.k

    def finish(self, sums: torch.Tensor, a_scale: torch.Tensor) -> torch.Tensor:
        scaled = sums * a_scale[:, None]
        return torch.addcmul(self.inputs["bias"], scaled, self.inputs["b_scale"])

    def peers(self) -> Peers:
        b = self.inputs["b"]

        def product(a: torch.Tensor) -> None:
            torch._int_mm(a, b.T)

        # cuBLAS may prefer a round number of rows.
        padded = torch.nn.functional.pad(self.a, (0, 0, 0, -len(self.a) % 32))
        peers: Peers = {
            "int_mm": fastest(functools.partial(product, a) for a in (self.a, padded))
        }
        if "x" not in self.inputs:
            return peers
        matrix = self.rotation.bfloat16()

        def layer() -> Tensors:
            a, a_scale = quantise(rotate(self.inputs["x"], matrix))
            return {"out": self.finish(torch._int_mm(a, b.T), a_scale).bfloat16()}

        return peers | {"eager": layer}


def make_work(shape: Shape) -> Work:
    match shape:
        case Moe():
            return MoeWork(shape)
        case Step():
            return StepWork(shape)
        case Delta():
            return DeltaWork(shape)
        case Align():
            return AlignWork(shape)
        case Attention():
            return AttentionWork(shape)
        case Paged():
            return PagedWork(shape)
        case Mla():
            return MlaWork(shape)
        case Softmax():
            return SoftmaxWork(shape)
        case RmsNorm():
            return RmsNormWork(shape)
        case Gemm():
            return GemmWork(shape)
        case Linear():
            return LinearWork(shape)
        case Int8Gemm() | Int8Layer():
            return Int8Work(shape)
