"""The operators. Each reads its problem off the shapes, and allocates its results.

The runtime checks every tensor against the bundle, so only what chooses the bundle
is checked here. No bundle has a size of 0 built in, so such calls are answered here.
docs/cli.md and docs/formats.md define the arithmetic.
"""

from typing import Any

import torch
from torch import Tensor

from kernelgen._bundle import UNATTENDED
from kernelgen.torch._launch import is_fake, launch, renamed, unpack
from kernelgen.torch._operator import operator

_HALVES = {torch.bfloat16: "bf16", torch.float16: "fp16"}
_FLOATS = _HALVES | {torch.float32: "f32"}


def _type_name(name: str, dtype: torch.dtype, names: dict[torch.dtype, str]) -> str:
    if dtype not in names:
        allowed = " or ".join(map(str, names))
        raise TypeError(f"'{name}' has type {dtype}; it must be {allowed}")
    return names[dtype]


def _shape(name: str, tensor: Tensor | None, rank: int) -> tuple[int, ...]:
    shape: tuple[int, ...] = () if tensor is None else tensor.shape
    if len(shape) != rank:
        raise ValueError(
            f"'{name}' has shape {list(shape)}; it must have {rank} dimensions"
        )
    return shape


@operator
def softmax(x: Tensor, *, bundle: str | None = None) -> Tensor:
    """Along each row of `x` [R, C]. A row of only -inf gives zeros."""
    cols = _shape("x", x, 2)[1]
    options = {"cols": cols, "dtype": _type_name("x", x.dtype, _FLOATS)}
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    if cols != 0:
        launch("softmax", options, bundle, {"x": x, "out": out}, out)
    return out


@operator
def route(
    router_logits: Tensor,
    router_bias: Tensor | None = None,
    *,
    topk: int,
    scoring: str = "softmax",
    renormalize: bool = True,
    groups: int = 1,
    top_groups: int = 1,
    route_scale: float = 1.0,
    bundle: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`topk_ids` and `topk_weights` [T, k], best first, from f32 logits [T, E]."""
    tokens, experts = _shape("router_logits", router_logits, 2)
    if not 0 < topk <= experts:
        raise ValueError(f"'topk' is {topk}; it must be from 1 to {experts}")
    options = {
        "experts": experts,
        "topk": topk,
        "scoring": scoring,
        "no_renormalize": not renormalize,
        "router_bias": router_bias is not None,
        "groups": groups,
        "top_groups": top_groups,
        "route_scale": float(route_scale),
    }
    ids = router_logits.new_empty(tokens, topk, dtype=torch.int32)
    weights = router_logits.new_empty(tokens, topk, dtype=torch.float32)
    tensors = {"router_logits": router_logits, "topk_ids": ids, "topk_weights": weights}
    if router_bias is not None:
        tensors["router_bias"] = router_bias
    launch("route", options, bundle, tensors, ids)
    return ids, weights


@operator
def align(
    topk_ids: Tensor, *, experts: int, block: int, bundle: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`sorted_token_ids`, `expert_ids` and `num_tokens_post_pad`, from ids [T, k]."""
    tokens, topk = _shape("topk_ids", topk_ids, 2)
    if not (0 < experts <= 4096 and 0 < block <= 1024):
        raise ValueError(
            f"'experts' is {experts} and 'block' is {block}; "
            "they must be from 1 to 4096, and to 1024"
        )
    length = tokens * topk + (experts + 1) * (block - 1)
    slots = topk_ids.new_empty(length)
    blocks = topk_ids.new_empty((length + block - 1) // block)
    total = topk_ids.new_empty(1)
    tensors = {
        "topk_ids": topk_ids,
        "sorted_token_ids": slots,
        "expert_ids": blocks,
        "num_tokens_post_pad": total,
    }
    launch("align", {"experts": experts, "block": block}, bundle, tensors, slots)
    return slots, blocks, total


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
    dtype = _type_name("x", x.dtype, _HALVES)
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
        "swiglu_limit": None if swiglu_limit is None else float(swiglu_limit),
        "weight_on_input": weight_on_input,
        "shared_experts": shared_experts,
        "local_experts": None if expert_map is None else held,
        "combine": combine,
    }
    adds_nothing = held == 0 or topk + shared_experts == 0 or (rows == 0 and not biases)
    if (adds_nothing or hidden == 0) and x.shape[1:] == (hidden,):
        return out.zero_()
    launch("moe", options, bundle, tensors, out)
    return out


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    window: int,
    scale: float | None,
    bundle: str | None,
    with_lse: bool,
) -> dict[str, Any]:
    packed = cu_seqlens_q is not None or cu_seqlens_k is not None
    rank = 3 if packed else 4
    shape, value_shape = _shape("q", q, rank), _shape("v", v, rank)
    heads, width, value_width = shape[-2], shape[-1], value_shape[-1]
    options = {
        "heads": heads,
        "kv_heads": value_shape[-2],
        "head_dim": width,
        "value_dim": value_width,
        "dtype": _type_name("q", q.dtype, _HALVES),
        "causal": causal,
        "window": window,
        "sinks": sinks is not None,
        "packed": packed,
        "lse": with_lse,
    }
    if bundle is not None:
        options["scale"] = (width or 1) ** -0.5 if scale is None else float(scale)
    if value_width == width:
        out = torch.empty_like(q, memory_format=torch.contiguous_format)
    else:
        out = q.new_empty((*shape[:-1], value_width))
    tensors: dict[str, Any] = {"q": q, "k": k, "v": v, "out": out}
    if packed:
        tensors |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    if sinks is not None:
        tensors["sinks"] = sinks
    if with_lse:
        lse_shape = (*shape[:-3], heads, shape[-3])
        tensors["lse"] = q.new_empty(lse_shape, dtype=torch.float32)
    if packed:
        for name in UNATTENDED.keys() & tensors.keys():
            tensors[name].fill_(UNATTENDED[name])
    scalars = {} if bundle or scale is None else {"scale": float(scale)}
    if heads != 0:
        launch("attention", options, bundle, tensors, out, scalars)
    return tensors


@operator
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    causal: bool = False,
    window: int = 0,
    scale: float | None = None,
    bundle: str | None = None,
) -> Tensor:
    """Of tensors [B, S, H, D], or with `cu_seqlens` of packed ones [total, H, D]."""
    inputs = q, k, v, cu_seqlens_q, cu_seqlens_k, sinks
    return _attend(*inputs, causal, window, scale, bundle, False)["out"]


@operator
def attention_with_lse(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    causal: bool = False,
    window: int = 0,
    scale: float | None = None,
    bundle: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention`, and each row's log-sum-exp: [B, H, S], or packed [H, total]."""
    inputs = q, k, v, cu_seqlens_q, cu_seqlens_k, sinks
    tensors = _attend(*inputs, causal, window, scale, bundle, True)
    return tensors["out"], tensors["lse"]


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
        "out_dtype": _type_name("out_dtype", out_dtype, _FLOATS),
        "single_scale": _shape("b_scale", b_scale, 1) == (1,),
        "input": _type_name("x", x.dtype, _FLOATS) if a_scale is None else None,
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
        launch("gemm", options, bundle, tensors, out)
    except (TypeError, ValueError) as error:
        raise renamed(error, a="x") from None
    return out
