"""A FusedMoEQuantConfig and its weights, as the arguments of `moe`."""

from typing import Any

import torch
from torch import Tensor

from kernelgen.torch._checks import refuse, require_tensors

_FP8, _FNUZ, _INT8 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int8

# By the types of activations and weights, and the block that shares a scale.
_FORMATS: dict[tuple[Any, Any, tuple[int, ...] | None], str] = {
    (None, None, None): "plain",
    (_FP8, _FP8, None): "fp8",
    (_INT8, _INT8, None): "int8",
    (_FP8, _FP8, (128, 128)): "fp8_block",
    (_FNUZ, _FNUZ, None): "fp8_fnuz",
    (_FNUZ, _FNUZ, (128, 128)): "fp8_block_fnuz",
    (None, _FP8, None): "fp8_a16",
    (None, _FP8, (128, 128)): "fp8_block_a16",
    (None, _INT8, None): "int8_a16",
    (None, _INT8, (1, 128)): "int8_g128",
    ("mxfp8", "mxfp8", None): "mxfp8",
    ("mxfp8", "mxfp8", (1, 32)): "mxfp8",
    (None, "mxfp4", None): "mxfp4",
    ("mxfp8", "mxfp4", None): "mxfp4_a8",
    ("mxfp4", "mxfp4", None): "mxfp4_a4",
    (None, "nvfp4", None): "nvfp4",
    ("nvfp4", "nvfp4", None): "nvfp4",
    (None, "int4", (1, 32)): "int4",
    (None, "int4", (1, 64)): "int4_g64",
    (None, "int4", (1, 128)): "int4_g128",
}
_WITH_ROW_SCALES = ("fp8", "fp8_static", "fp8_fnuz", "fp8_a16", "int8", "int8_a16")
# Unsigned 8-bit codes stand this far above their values, unless they have zero points.
_MIDDLE = 128


def operands(
    config: Any, w1: Tensor, w2: Tensor, dtype: torch.dtype, gates: int
) -> dict[str, Any]:
    weights = _format(config)
    found: dict[str, Any] = {"weights": weights}
    for stage, weight in enumerate((w1, w2), 1):
        name = f"w{stage}"
        scale, zeros = (getattr(config, f"{name}_{part}") for part in ("scale", "zp"))
        if config.weight_quant_dtype is not None:
            require_tensors(**{f"{name}_scale": scale})
        if weights == "plain" and scale is not None:
            weight, scale = (
                _widened(weight, scale, zeros, config.block_shape, dtype),
                None,
            )
        elif weights in ("int8_a16", "int8_g128") and weight.dtype == torch.uint8:
            weight = (weight ^ _MIDDLE).view(_INT8)
        elif zeros is not None:
            refuse(**{f"{name}_zp": not weights.startswith("int4")})
            # A byte holds those of two neighbouring rows.
            pairs = torch.stack([zeros & 15, zeros >> 4], 2)
            found[f"{name}_zero"] = pairs.flatten(1, 2)
        if weights in _WITH_ROW_SCALES:
            scale = _row_scales(name, scale, weight)
        found |= {name: weight, f"{name}_scale": scale}
        found[f"{name}_bias"] = getattr(config, f"{name}_bias")
        found |= _of_stage(config, stage, weights, len(weight), gates)
    return found


def _format(config: Any) -> str:
    types, block = (config.quant_dtype, config.weight_quant_dtype), config.block_shape
    if types == (None, _FP8):
        # `block_shape` is that of the activations.
        block = config._w1.shape
    # A block of no rows is vLLM's way to write one.
    block = None if block is None else (max(block[0], 1), block[1])
    weights = _FORMATS.get((*types, block))
    has_zeros = config.w1_zp is not None or config.w2_zp is not None
    is_widened = weights is None or (has_zeros and types[0] is None)
    if types in ((None, _INT8), (_INT8, _INT8)) and is_widened:
        return "plain"
    if weights is None:
        raise NotImplementedError(
            f"kernelgen does not support a 'quant_config' of {types[0]} activations, "
            f"{types[1]} weights and block_shape {block}"
        )
    if weights == "fp8" and config.a1_scale is not None and config.a2_scale is not None:
        return "fp8_static"
    return weights


def _widened(
    codes: Tensor, scales: Tensor, zeros: Tensor | None, block: Any, dtype: torch.dtype
) -> Tensor:
    """No kernel reads int8 with zero points, in blocks, or in groups other than 128."""
    experts, rows, _ = codes.shape
    if scales.dim() == 3 and scales.shape[1] != rows:
        scales = scales.repeat_interleave(block[0], 1)[:, :rows]
    scales = scales.reshape(experts, rows, -1, 1)
    groups = codes.unflatten(2, (scales.shape[2], -1)).to(dtype)
    if zeros is not None:
        groups -= zeros.view(scales.shape)
    elif codes.dtype == torch.uint8:
        groups -= _MIDDLE
    return groups.mul_(scales).flatten(2)


def _row_scales(name: str, scale: Tensor, weight: Tensor) -> Tensor:
    experts, rows = weight.shape[:2]
    # Callers leave `per_out_ch_quant` unset beside a scale for each row.
    if scale.numel() not in (experts, experts * rows):
        raise ValueError(
            f"'{name}_scale' has {scale.numel()} scales; it must have {experts}, "
            f"or {experts * rows} for each row to have its own"
        )
    return scale.float().reshape(experts, -1, 1).expand(-1, rows, -1).contiguous()


def _of_stage(
    config: Any, stage: int, weights: str, experts: int, gates: int
) -> dict[str, Tensor]:
    """The scales that cover a whole input, or a whole matrix."""
    names = f"a{stage}_scale", f"a{stage}_gscale", f"g{stage}_alphas"
    given = {name: getattr(config, name) for name in names}
    static, _, alphas = given.values()
    if weights == "fp8_static":
        del given[names[0]]
        found = {f"w{stage}_input_scale": static.float().max().view(1)}
    elif weights == "nvfp4":
        refuse(is_scale_swizzled=config.quant_dtype and config.is_scale_swizzled)
        require_tensors(**{names[2]: given.pop(names[2])})
        # Beside 4-bit activations, alpha also undoes their scale. Ours keep 16 bits.
        scale = alphas.float().view(experts, -1)
        if config.quant_dtype:
            scale = scale * given.pop(names[1]).view(-1, 1)
        scale = scale.expand(-1, gates) if stage == 1 else scale.view(experts)
        found = {f"w{stage}_global_scale": scale.contiguous()}
    else:
        found = {}
    refuse(**{name: value is not None for name, value in given.items()})
    return found
