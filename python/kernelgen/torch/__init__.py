"""The kernels as PyTorch operators, which are also in `torch.ops.kernelgen`."""

from collections.abc import Callable
from typing import Any

from kernelgen.torch._adapted import int8_linear, linear, moe, rms_norm_quantised
from kernelgen.torch._checkpoint import Checkpoint
from kernelgen.torch._declared import OPERATORS
from kernelgen.torch._launch import emulate, pack

__all__ = [
    "Checkpoint",
    "emulate",
    "int8_linear",
    "linear",
    "moe",
    "pack",
    "rms_norm_quantised",
]
__all__ += OPERATORS
globals().update(OPERATORS)


def __getattr__(name: str) -> Callable[..., Any]:
    """Tells type checkers that the module has more names than they can see."""
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
