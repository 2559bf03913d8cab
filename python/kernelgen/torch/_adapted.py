"""The operators of layers with quantised weights, which name their format.

The runtime checks every tensor against the bundle, so only what chooses the bundle
is checked here. No bundle has a size of 0 built in, so such calls are answered here.
docs/formats.md defines the arithmetic.
"""

import torch
from torch import Tensor

from kernelgen.torch import _launch
from kernelgen.torch._binding import check_rank, type_name
from kernelgen.torch._launch import is_fake, renamed, unpack
from kernelgen.torch._operator import operator

_HALVES = ("bf16", "fp16")
_FLOATS = (*_HALVES, "f32")


def _shape(name: str, tensor: Tensor, rank: int) -> tuple[int, ...]:
    shape: tuple[int, ...] = tensor.shape
    check_rank(name, shape, rank)
    return shape


@operator
def moe(
    x: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_ids: Tensor,
    topk_weights: Tensor,
    w1_scale: Tensor | None = None,
    w2_scale: Tensor | None = None,
    w1_bias: Tensor | None = None,
    w2_bias: Tensor | None = None,
    expert_map: Tensor | None = None,
    *,
    weights: str = "plain",
    act: str = "silu",
    interleaved: bool = False,
    swiglu_limit: float | None = None,
    weight_on_input: bool = False,
    shared_experts: int = 0,
    combine: str = "reduce",
    bundle: str | None = None,
) -> Tensor:
    """A mixture-of-experts layer on `x` [T, H]. `weights` names their format."""
    dtype = type_name("x", x.dtype, _HALVES)
    out = torch.empty_like(x)
    tensors = {"x": x, "topk_ids": topk_ids, "topk_weights": topk_weights, "out": out}
    # A fake of packed weights has lost their shapes.
    if is_fake(tensors, out):
        return out
    tensors["w1"], (held, rows, _) = unpack("w1", w1)
    tensors["w2"], (_, hidden, _) = unpack("w2", w2)
    if weights != "plain" or w1_scale is not None or w2_scale is not None:
        tensors["w1_scale"] = unpack("w1_scale", w1_scale)[0]
        tensors["w2_scale"] = unpack("w2_scale", w2_scale)[0]
    biases = w1_bias is not None or w2_bias is not None
    if biases:
        tensors |= {"w1_bias": w1_bias, "w2_bias": w2_bias}
    experts = held
    if expert_map is not None:
        tensors["expert_map"] = expert_map
        (experts,) = _shape("expert_map", expert_map, 1)
    topk = _shape("topk_ids", topk_ids, 2)[1]
    options = {
        "hidden": hidden,
        "inter": rows // 2,
        "experts": experts - shared_experts,
        "topk": topk,
        "dtype": dtype,
        "weights": weights,
        "act": act,
        "biases": biases,
        "interleaved": interleaved,
        "swiglu_limit": 1.0 if swiglu_limit else None,
        "weight_on_input": weight_on_input,
        "shared_experts": shared_experts,
        "local_experts": None if expert_map is None else held,
        "combine": combine,
    }
    adds_nothing = held == 0 or topk + shared_experts == 0 or (rows == 0 and not biases)
    if (adds_nothing or hidden == 0) and x.shape[1:] == (hidden,):
        return out.zero_()
    scalars = {"swiglu_limit": float(swiglu_limit)} if swiglu_limit else None
    _launch.launch("moe", options, bundle, tensors, out, scalars)
    return out


@operator
def int8_linear(
    x: Tensor,
    b: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    a_scale: Tensor | None = None,
    *,
    act: str | None = None,
    rotate: int | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
    bundle: str | None = None,
) -> Tensor:
    """`x` [M, K] times the transpose of int8 `b` [N, K].

    Each row is activated, rotated and quantised, unless it comes as int8 with its
    `a_scale`.
    """
    rows = _shape("x", x, 2)[0]
    n, k = _shape("b", b, 2)
    options = {
        "n": n,
        "k": k,
        "dtype": "i8",
        "out_dtype": type_name("out_dtype", out_dtype, _FLOATS),
        "single_scale": _shape("b_scale", b_scale, 1) == (1,),
        "input": type_name("x", x.dtype, _FLOATS) if a_scale is None else None,
        "act": act,
        "rotate": rotate,
    }
    out = x.new_empty(rows, n, dtype=out_dtype)
    if n == 0 or k == x.shape[1] == 0:
        if bias is not None and bias.shape != (n,):
            raise ValueError(f"'bias' has shape {list(bias.shape)}; it must be [{n}]")
        return out.zero_() if bias is None else out.copy_(bias)
    tensors = {"x": x} if a_scale is None else {"a": x, "a_scale": a_scale}
    tensors |= {"b": b, "b_scale": b_scale, "bias": bias, "out": out}
    try:
        _launch.launch("gemm", options, bundle, tensors, out)
    except (TypeError, ValueError) as error:
        raise renamed(error, a="x") from None
    return out
