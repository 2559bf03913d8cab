"""Random weights in each format, and the products that they stand for."""

import torch
from torch import Tensor

from .work import Tensors, normal

FP8 = torch.float8_e4m3fn
# The columns that share a scale, in fp8_block and in int4_g128.
GROUP = 128
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def random_bytes(low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high, shape, dtype=torch.uint8, device="cuda")


def around_one(*shape: int) -> Tensor:
    return torch.rand(shape, device="cuda") + 0.5


def random_matrix(form: str, name: str, *shape: int, gain: float = 1) -> Tensors:
    """[..., n, k], with any scales. It multiplies a row's size by about `gain`."""
    *rows, k = shape
    size = gain * k**-0.5
    match form:
        case "plain":
            return {name: normal(*shape, deviation=size)}
        case "fp8_block":
            codes = normal(*shape, deviation=64).to(FP8)
            scales = around_one(*rows[:-1], rows[-1] // GROUP, k // GROUP) * size / 64
        case "int4_g128":
            # Without -8, the codes have no mean.
            low, high = (random_bytes(1, 16, *rows, k // 2) for _ in range(2))
            codes = low.add_(high, alpha=16)
            scales = (around_one(*rows, k // GROUP) * size / 4.3).bfloat16()
        case "mxfp4":
            codes = random_bytes(0, 256, *rows, k // 2)
            scales = random_bytes(118, 122, *rows, k // 32)
    return {name: codes, f"{name}_scale": scales}


def nibbles(pairs: Tensor) -> Tensor:
    return torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(-2)


def values(form: str, tensors: Tensors, name: str) -> Tensor:
    """One matrix in f32."""
    if form == "plain":
        return tensors[name].float()
    codes, scales = tensors[name], tensors[f"{name}_scale"].float()
    match form:
        case "fp8_block":
            numbers, scales = codes.float(), scales.repeat_interleave(GROUP, 0)
        case "int4_g128":
            numbers = nibbles(codes) - 8.0
        case "mxfp4":
            table = scales.new_tensor([*E2M1, *(-value for value in E2M1)])
            numbers, scales = table[nibbles(codes).int()], (scales - 127).exp2()
    return (numbers.view(*scales.shape, -1) * scales[..., None]).flatten(1)


def product(form: str, rows: Tensor, tensors: Tensors, name: str) -> Tensor:
    """In f32, but for the rows' quantisation where the format has one."""
    rows = rows.float()
    if form == "fp8_block":
        groups = rows.unflatten(1, (-1, GROUP))
        peak = groups.abs().amax(2, keepdim=True)
        scale = (peak / torch.full_like(peak, 448)).clamp_min(1e-30)
        rows = ((groups * scale.reciprocal()).to(FP8).float() * scale).flatten(1)
    return rows @ values(form, tensors, name).T + tensors.get(f"{name}_bias", 0)
