"""comfy-kitchen's INT8 linear layer."""

from functools import partial

import torch
from torch import Tensor

from kernelgen.torch import int8_linear as _int8_linear
from kernelgen.torch._checks import refuse, require_tensors
from kernelgen.torch._retry import retry

__all__ = ["int8_linear"]

_FUSED = ("gelu_tanh", "swiglu")


def int8_linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    convrot: bool = False,
    convrot_groupsize: int = 256,
    input_act: str | None = None,
    input_act_weight: Tensor | None = None,
    input_act_eps: float = 0.0,
    residual: Tensor | None = None,
    residual_scale: Tensor | None = None,
    weight_tiled: bool = False,
) -> Tensor:
    """`x` [..., K] times the transpose of `weight` [N, K].

    PyTorch's own kernels take the norm and the residual.
    """
    refuse(weight_tiled=weight_tiled)
    norm = input_act, input_act_weight, input_act_eps
    layer = weight, weight_scale, bias, out_dtype, convrot, convrot_groupsize
    return _run(None, x, *layer, *norm, residual, residual_scale)


def _run(
    bundle: str | None,
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    convrot: bool,
    convrot_groupsize: int,
    input_act: str | None = None,
    input_act_weight: Tensor | None = None,
    input_act_eps: float = 0.0,
    residual: Tensor | None = None,
    residual_scale: Tensor | None = None,
) -> Tensor:
    require_tensors(x=x, weight=weight, weight_scale=weight_scale)
    if x.dim() == 0:
        raise ValueError("'x' must not be a scalar")
    if input_act not in (None, "none", "rms_norm", *_FUSED):
        raise NotImplementedError(f"kernelgen does not support 'input_act' {input_act}")
    if convrot and convrot_groupsize not in (16, 64, 256):
        raise NotImplementedError(
            f"'convrot_groupsize' is {convrot_groupsize}; it must be 16, 64 or 256"
        )
    if (input_act == "rms_norm") != (input_act_weight is not None):
        raise ValueError("'input_act_weight' must come with rms_norm, and only then")
    if (residual is None) != (residual_scale is None):
        raise ValueError("'residual' and 'residual_scale' must come together")

    dtype = torch.bfloat16 if out_dtype is None else out_dtype
    if input_act_weight is not None:
        require_tensors(input_act_weight=input_act_weight)
        if input_act_weight.shape != x.shape[-1:]:
            raise ValueError(
                f"'input_act_weight' has shape {list(input_act_weight.shape)}; "
                f"it must be {list(x.shape[-1:])}"
            )
        x = torch.rms_norm(x, x.shape[-1:], input_act_weight.to(x.dtype), input_act_eps)
    tensors = (
        x[None].flatten(0, -2).contiguous(),
        weight.contiguous(),
        weight_scale.float().reshape(-1),
        bias.to(dtype).reshape(-1) if isinstance(bias, Tensor) else bias,
    )
    act = input_act if input_act in _FUSED else None
    rotate = convrot_groupsize if convrot else None
    call = partial(_int8_linear, act=act, rotate=rotate, out_dtype=dtype, bundle=bundle)
    try:
        out = call(*tensors)
    except (TypeError, ValueError) as error:
        out = retry(error, call, tensors, b="weight", b_scale="weight_scale")
    out = out.view(*x.shape[:-1], out.shape[1])
    if residual is None or residual_scale is None:
        return out
    try:
        return torch.addcmul(residual.to(dtype), out, residual_scale.to(dtype))
    except (AttributeError, RuntimeError):
        _check_fit(out, residual=residual, residual_scale=residual_scale)
        raise


def _check_fit(out: Tensor, **terms: Tensor) -> None:
    require_tensors(**terms)
    for name, term in terms.items():
        extents = zip(reversed(term.shape), reversed(out.shape), strict=False)
        if term.device != out.device or any(a not in (1, b) for a, b in extents):
            raise ValueError(
                f"'{name}' is {list(term.shape)} on {term.device}; it must broadcast "
                f"to {list(out.shape)} on {out.device}"
            ) from None
