"""The operators of layers with quantised weights, which name their format.

The runtime checks every tensor against the bundle, so only what chooses the bundle
is checked here. No bundle has a size of 0 built in, so such calls are answered here.
docs/formats.md defines the arithmetic.
"""

from typing import Any

import torch
from torch import Tensor

from kernelgen.torch import _launch
from kernelgen.torch._binding import check_rank, type_name
from kernelgen.torch._launch import is_fake, renamed, unpack
from kernelgen.torch._layouts import FORMATS
from kernelgen.torch._operator import operator

_HALVES = ("bf16", "fp16")
_FLOATS = (*_HALVES, "f32")


def _shape(name: str, tensor: Tensor, rank: int) -> tuple[int, ...]:
    shape: tuple[int, ...] = tensor.shape
    check_rank(name, shape, rank)
    return shape


def _given(**tensors: Tensor | None) -> dict[str, Any]:
    return {name: x for name, x in tensors.items() if x is not None}


def _unpacked(rank: int, **tensors: Tensor | None) -> dict[str, Any]:
    return {name: unpack(name, x, rank)[0] for name, x in _given(**tensors).items()}


def _stated(**numbers: float | None) -> dict[str, float]:
    return {name: float(x) for name, x in numbers.items() if x}


def _caps(act: str | None, gate: float | None, up: float | None) -> dict[str, Any]:
    """Only a 0 changes the build. Another activation's refuses a cap."""
    caps = {"gate_cap": gate, "up_cap": up}
    return {name: None if x and act == "situ" else x for name, x in caps.items()}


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
    w1_zero: Tensor | None = None,
    w2_zero: Tensor | None = None,
    w1_global_scale: Tensor | None = None,
    w2_global_scale: Tensor | None = None,
    w1_input_scale: Tensor | None = None,
    w2_input_scale: Tensor | None = None,
    shared_logits: Tensor | None = None,
    *,
    weights: str = "plain",
    act: str = "silu",
    act_fn: str = "",
    interleaved: bool = False,
    swiglu_limit: float | None = None,
    clamp: float | None = None,
    gate_cap: float | None = None,
    up_cap: float | None = None,
    ungated: bool = False,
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
    tensors["w1"], (held, rows, _) = unpack("w1", w1, 3)
    tensors["w2"], (_, hidden, _) = unpack("w2", w2, 3)
    tensors |= _unpacked(
        3, w1_scale=w1_scale, w2_scale=w2_scale, w1_zero=w1_zero, w2_zero=w2_zero
    )
    tensors |= _given(
        w1_global_scale=w1_global_scale,
        w2_global_scale=w2_global_scale,
        w1_input_scale=w1_input_scale,
        w2_input_scale=w2_input_scale,
        shared_logits=shared_logits,
    )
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
        "inter": rows if ungated else rows // 2,
        "experts": experts - shared_experts,
        "topk": topk,
        "dtype": dtype,
        "weights": weights,
        "zero_points": w1_zero is not None,
        "act": act,
        "act_fn": act_fn or None,
        "biases": biases,
        "interleaved": interleaved,
        "swiglu_limit": 1.0 if swiglu_limit else None,
        "clamp": 1.0 if clamp else None,
        **_caps(act, gate_cap, up_cap),
        "ungated": ungated,
        "weight_on_input": weight_on_input,
        "shared_experts": shared_experts,
        "shared_gate": (shared_logits is not None) or None,
        "local_experts": None if expert_map is None else held,
        "combine": combine,
    }
    adds_nothing = held == 0 or topk + shared_experts == 0 or (rows == 0 and not biases)
    if (adds_nothing or hidden == 0) and x.shape[1:] == (hidden,):
        return out.zero_()
    scalars = _stated(
        swiglu_limit=swiglu_limit, clamp=clamp, gate_cap=gate_cap, up_cap=up_cap
    )
    _launch.launch("moe", options, bundle, tensors, out, scalars)
    return out


@operator
def linear(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    a_scales: Tensor | None = None,
    b_zero: Tensor | None = None,
    b_global_scale: Tensor | None = None,
    b_input_scale: Tensor | None = None,
    b_order: Tensor | None = None,
    *,
    weights: str = "plain",
    gated: bool = False,
    act: str | None = None,
    epilogue: str = "",
    clamp: float | None = None,
    gate_cap: float | None = None,
    up_cap: float | None = None,
    out_dtype: torch.dtype | None = None,
    bundle: str | None = None,
) -> Tensor:
    """`act(a @ b.T + bias) + residual`, for `a` [M, K]. `weights` names b's format.

    `a` may be the codes of `rms_norm_quantised`. The layer's type is then `out_dtype`,
    or bfloat16. Otherwise `out_dtype` may be float32, as for a router's logits.
    """
    rows, k = _shape("a", a, 2)
    n = b.shape[0] if b.dim() == 4 else _shape("b", b, 2)[0]
    quantised = a.element_size() == 1
    out_f32 = out_dtype == torch.float32 and not quantised
    result = out_dtype or (torch.bfloat16 if quantised else a.dtype)
    layer = a.dtype if out_f32 else result
    options = {
        "n": n,
        "k": k,
        "dtype": type_name("a" if layer == a.dtype else "out_dtype", layer, _HALVES),
        "weights": weights,
        "zero_points": b_zero is not None,
        "quantised": quantised or None,
        "permuted": (b_order is not None) or None,
        "gated": gated,
        "out_act": act,
        "epilogue": epilogue or None,
        "clamp": 1.0 if clamp else None,
        **_caps(act, gate_cap, up_cap),
        "residual": residual is not None,
        "out_f32": out_f32,
    }
    out = a.new_empty(rows, n // 2 if gated else n, dtype=result)
    tensors = {"a_codes" if quantised else "a": a, "out": out}
    if is_fake(tensors, out) or n == 0:
        return out
    if k == b.shape[1] == 0:
        # Zeros leave the bias and what follows it, as no terms would.
        return linear(
            a.new_zeros(rows, 8, dtype=layer),
            a.new_zeros(n, 8, dtype=layer),
            bias=bias,
            residual=residual,
            gated=gated,
            act=act,
            epilogue=epilogue,
            clamp=clamp,
            gate_cap=gate_cap,
            up_cap=up_cap,
            out_dtype=result,
        )
    # A static scale leaves `rms_norm_quantised` none to give.
    if a_scales is not None and weights != "fp8_static":
        tensors["a_scales"] = a_scales
    tensors |= _unpacked(2, b=b, b_scale=b_scale, b_zero=b_zero)
    tensors |= _given(
        bias=bias,
        residual=residual,
        b_global_scale=b_global_scale,
        b_input_scale=b_input_scale,
        b_order=b_order,
    )
    try:
        scalars = _stated(clamp=clamp, gate_cap=gate_cap, up_cap=up_cap)
        _launch.launch("gemm", options, bundle, tensors, out, scalars)
    except (TypeError, ValueError) as error:
        raise renamed(error, a_codes="a") from None
    return out


def rms_norm_quantised(
    x: Tensor,
    weight: Tensor,
    residual: Tensor | None = None,
    input_scale: Tensor | None = None,
    *,
    weights: str,
    eps: float | None = None,
    unit_offset: bool = False,
    bundle: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`rms_norm`, as the codes and scales that a `linear` of those `weights` takes."""
    rows, cols = _shape("x", x, 2)
    options = {
        "cols": cols,
        "dtype": type_name("x", x.dtype, _HALVES),
        "eps": None,
        "residual": residual is not None,
        "unit_offset": unit_offset,
        "quantise": weights,
    }
    # The build refuses a name that has no such activations.
    form = FORMATS.get(weights, FORMATS["fp8"])
    is_mx, is_static = form.scales == torch.uint8, weights == "fp8_static"
    codes = x.new_empty(rows, cols, dtype=torch.float8_e4m3fn if is_mx else form.codes)
    scale_cols = cols // form.cols if form.cols else int(not is_static)
    scales = x.new_empty(rows, scale_cols, dtype=form.scales)
    tensors = _given(
        x=x,
        weight=weight,
        residual=residual,
        input_scale=input_scale,
        out_codes=codes,
        out_scales=None if is_static else scales,
    )
    scalars = None if eps is None else {"eps": float(eps)}
    _launch.launch("rms-norm", options, bundle, tensors, codes, scalars)
    if residual is not None:
        torch.autograd.graph.increment_version(residual)
    return codes, scales


rms_norm_quantised = operator(rms_norm_quantised, mutates=["residual"])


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
