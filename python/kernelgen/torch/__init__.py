"""The kernels as PyTorch operators, which are also in `torch.ops.kernelgen`."""

from kernelgen.torch._launch import emulate, pack
from kernelgen.torch._ops import (
    align,
    attention,
    attention_with_lse,
    int8_linear,
    moe,
    route,
    softmax,
)

__all__ = [
    "align",
    "attention",
    "attention_with_lse",
    "emulate",
    "int8_linear",
    "moe",
    "pack",
    "route",
    "softmax",
]
