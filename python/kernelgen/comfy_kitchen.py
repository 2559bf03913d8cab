"""comfy-kitchen's INT8 linear layer."""

import torch
from torch import Tensor

from kernelgen.torch import _ops
from kernelgen.torch._checks import refuse, require_tensors
from kernelgen.torch._launch import renamed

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
    require_tensors(x=x, weight=weight, weight_scale=weight_scale)
    refuse(weight_tiled=weight_tiled)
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
        x = torch.rms_norm(x, x.shape[-1:], input_act_weight.to(x.dtype), input_act_eps)
    try:
        out = _ops.int8_linear(
            x.reshape(-1, x.shape[-1]).contiguous(),
            weight.contiguous(),
            weight_scale.float().reshape(-1),
            None if bias is None else bias.to(dtype).reshape(-1),
            act=input_act if input_act in _FUSED else None,
            rotate=convrot_groupsize if convrot else None,
            out_dtype=dtype,
        )
    except (TypeError, ValueError) as error:
        raise renamed(error, b="weight", b_scale="weight_scale") from None
    out = out.view(*x.shape[:-1], out.shape[1])
    if residual is None or residual_scale is None:
        return out
    return torch.addcmul(residual.to(dtype), out, residual_scale.to(dtype))
