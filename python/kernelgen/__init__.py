"""Builds GPU kernels for a model's shapes, and launches them on DLPack arrays."""

from kernelgen._bundle import Bundle, TensorSpec
from kernelgen._compile import compile
from kernelgen._native import Error, Packed, Program
from kernelgen._native import version as __version__
from kernelgen._tune import tune

__all__ = [
    "Bundle",
    "Error",
    "Packed",
    "Program",
    "TensorSpec",
    "__version__",
    "compile",
    "tune",
]
