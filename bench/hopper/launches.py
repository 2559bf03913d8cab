"""Small calls, and what Triton has to launch for each.

A kernel's body costs the host nothing, so most of Triton's are empty. They take only
what contiguous tensors need, with no strides, and nothing checks their arguments.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .triton_align import Alignment
from .triton_glue import activate, combine

Call = Callable[[], object]


@triton.jit
def softmax(x: tl.tensor, out: tl.tensor, n: tl.tensor, BN: tl.constexpr) -> None:
    pass


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    pass


@triton.jit
def gemm_int8(
    a: tl.tensor,
    b: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    pass


@triton.jit(do_not_specialize=["routed", "slots_per_row", "group"])
def expert_gemm(
    x: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    slots: tl.tensor,
    tile_expert: tl.tensor,
    total: tl.tensor,
    routed: tl.tensor,
    slots_per_row: tl.tensor,
    group: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    pass


class Case(NamedTuple):
    name: str
    tensors: tuple[Tensor | None, ...]
    keywords: dict[str, Any]
    like_out: Tensor
    launch_triton: Callable[[Tensor], object]

    def bind(self, function: Callable[..., object]) -> Call:
        _, tensors, keywords, *_ = self
        return lambda: function(*tensors, **keywords)

    def triton_sides(self) -> tuple[Call, Call]:
        """With a new output, as ours has, and into an old one."""
        like, launch = self.like_out, self.launch_triton
        out = torch.empty_like(like)
        return lambda: launch(torch.empty_like(like)), lambda: launch(out)


def cases(device: str = "cuda") -> Iterator[Case]:
    def ones(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.ones(shape, dtype=dtype, device=device)

    x = ones(16, 1024)
    yield Case("softmax", (x,), {}, x, lambda out: softmax[(16,)](x, out, 1024, 1024))

    q = ones(1, 128, 8, 128)

    def attend(out: Tensor) -> None:
        attention[(1, 8)](q, q, q, out, 128, 0.1, 128, 128, 64)

    yield Case("attention", (q, q, q), {"causal": True}, q, attend)

    a, b = ones(16, 1024, dtype=torch.int8), ones(1024, 1024, dtype=torch.int8)
    a_scale, b_scale = ones(16, dtype=torch.float32), ones(1024, dtype=torch.float32)

    def product(out: Tensor) -> None:
        gemm_int8[(16,)](a, b, a_scale, b_scale, out, 16, 1024, 1024, 16, 64, 128)

    yield Case("int8_linear", (a, b, b_scale, None, a_scale), {}, x, product)

    # Triton's layer is vLLM's six launches, with its scratch made once.
    w1, w2 = ones(8, 512, 1024), ones(8, 1024, 256)
    ids = torch.arange(32, dtype=torch.int32, device=device).view(16, 2) % 8
    weights = ones(16, 2, dtype=torch.float32)
    up, hidden, down = ones(32, 512), ones(32, 256), ones(32, 1024)
    aligned = Alignment(ids, 8, 16)
    order = (aligned.slots, aligned.tile_expert, aligned.total)

    def layer(out: Tensor) -> None:
        aligned.in_two_kernels()
        expert_gemm[(144,)](x, w1, up, *order, 32, 2, 1, 512, 1024, 16, 32, 256)
        activate[(16,)](up, hidden, 32 * 256, 256, 512)
        expert_gemm[(288,)](hidden, w2, down, *order, 32, 1, 1, 1024, 256, 16, 32, 256)
        combine[(2, 16)](down, None, weights, out, 1024, 2, 512)

    yield Case("moe", (x, w1, w2, ids, weights), {}, x, layer)
