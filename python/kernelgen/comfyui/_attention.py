"""An attention function for ComfyUI, which hands on whatever it cannot take."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgen.comfyui._kernels import checked, logger, require_inference
from kernelgen.serving import DenseAttention, Left

NAME, OVERRIDE = "kernelgen", "optimized_attention_override"

# The heads of the keys are read off their shape.
_WITHOUT_BEARING = {"transformer_options", "_inside_attn_wrapper", "enable_gqa"}
_WIDEST_IN_INT8 = 256


def register() -> None:
    from comfy.ldm.modules import attention

    for name, int8 in (NAME, False), (f"{NAME}_int8", True):

        def function(*args: Any, _int8: bool = int8, **kwargs: Any) -> Any:
            return _attend(_int8, attention.optimized_attention, *args, **kwargs)

        attention.register_attention_function(name, attention.wrap_attn(function))


def in_front_of(earlier: Callable[..., Any] | None, int8: bool) -> Callable[..., Any]:
    """An override takes ComfyUI's own function, and then that function's arguments."""

    def override(theirs: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        rest = functools.partial(earlier, theirs) if earlier else theirs
        return _attend(int8, rest, *args, **kwargs)

    return override


@torch.compiler.disable
def _attend(int8: bool, theirs: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return _ours(int8, *args, **kwargs)
    except Left as reason:
        logger.debug("kernelgen leaves a call of attention to ComfyUI: %s", reason)
    return theirs(*args, **kwargs)


def _ours(
    int8: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    mask: Tensor | None = None,
    attn_precision: torch.dtype | None = None,
    skip_reshape: bool = False,
    skip_output_reshape: bool = False,
    scale: float | None = None,
    low_precision_attention: bool = True,
    **others: Any,
) -> Tensor:
    """Tensors are [B, S, H * D], or with `skip_reshape` [B, H, S, D]."""
    if unknown := sorted(others.keys() - _WITHOUT_BEARING):
        raise Left(f"it brings {unknown}")
    if mask is not None or attn_precision == torch.float32:
        raise Left("it has a mask, or asks for f32")
    if not all(type(x) is Tensor and x.dim() == 3 + skip_reshape for x in (q, k, v)):
        raise Left("it does not bring plain tensors of the usual rank")
    require_inference(q, k, v)
    if skip_reshape:
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    else:
        width = q.shape[2] // heads
        if width == 0 or any(x.shape[2] % width for x in (q, k, v)):
            raise Left("its heads are not all as wide")
        q, k, v = (x.unflatten(2, (x.shape[2] // width, width)) for x in (q, k, v))
    batch, tokens, heads, width = q.shape
    if k.shape[:3] != v.shape[:3] or (len(k), k.shape[3]) != (batch, width):
        raise Left("its keys and values are broadcast, or of another width")
    attention = checked(
        DenseAttention,
        "attention",
        q.device,
        heads=heads,
        kv_heads=k.shape[2],
        head_dim=width,
        value_dim=v.shape[3],
        dtype=q.dtype,
        int8=int8 and low_precision_attention and width <= _WIDEST_IN_INT8,
        scale=(width or 1) ** -0.5 if scale is None else scale,
    )
    out = q.new_empty(batch, tokens, heads, v.shape[3])
    try:
        attention(q, k, v, out)
    except (TypeError, ValueError) as refusal:
        raise Left(str(refusal)) from None
    return out.transpose(1, 2) if skip_output_reshape else out.flatten(2)
