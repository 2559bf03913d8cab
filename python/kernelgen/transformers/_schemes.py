"""Which of our formats a module of Transformers holds."""

from typing import Any, NamedTuple

import torch
from torch.nn import Module

from kernelgen.transformers._part import Left

# compressed-tensors' schemes, by the words of `_describe` for weights and activations.
_COMPRESSED = {
    ("float8", None): "fp8_a16",
    ("float8", "dynamic float8"): "fp8",
    ("float8", "float8"): "fp8_static",
    ("float8 in 128x128", None): "fp8_block_a16",
    ("float8 in 128x128", "dynamic float8 in 128"): "fp8_block",
    ("int8", None): "int8_a16",
    ("int8", "dynamic int8"): "int8",
    ("float4 in 16", None): "nvfp4",
    ("float4 in 16", "dynamic float4 in 16"): "nvfp4",
    ("float4 in 32", None): "mxfp4",
}
_INT4 = {128: "int4_g128", 64: "int4_g64", 32: "int4"}
_FINE_GRAINED = "transformers.integrations.finegrained_fp8"


class Scheme(NamedTuple):
    weights: str = "plain"
    zero_points: bool = False


def is_compressed(module: Module) -> bool:
    return getattr(module, "quantization_status", None) == "compressed"


def is_fine_grained(module: Module, name: str) -> bool:
    """By name, since importing the class would look for its kernels."""
    return (type(module).__module__, type(module).__name__) == (_FINE_GRAINED, name)


def linear_scheme(module: Any) -> Scheme:
    if is_fine_grained(module, "FP8Linear"):
        if module.weight.itemsize > 1:
            return Scheme()
        return Scheme(fine_grained_format(module, module.weight_scale_inv))
    if type(module).forward is not torch.nn.Linear.forward:
        raise Left("is a linear layer of a class that kernelgen does not know")
    if is_compressed(module):
        return _compressed_scheme(module.quantization_scheme, module.in_features)
    if hasattr(module, "quantization_scheme"):
        raise Left("is not compressed; load the model and call use before it runs")
    return Scheme()


def fine_grained_format(module: Any, scales: torch.Tensor) -> str:
    is_static = module.activation_scheme == "static"
    if module.block_size is None:
        return "fp8_static" if is_static else "fp8"
    if tuple(module.block_size) != (128, 128) or is_static:
        raise Left(f"has {module.activation_scheme} fp8 in {module.block_size} blocks")
    return "fp8_block_ue8m0" if scales.itemsize == 1 else "fp8_block"


def _compressed_scheme(scheme: Any, columns: int) -> Scheme:
    if scheme.output_activations is not None:
        raise Left("quantises its result")
    words = _describe(scheme.weights), _describe(scheme.input_activations)
    if words in _COMPRESSED:
        return Scheme(_COMPRESSED[words])
    if words[0] and "int4" in words[0] and words[1] is None:
        group = max(scheme.weights.group_size or 0, 0) or columns
        for size, name in _INT4.items():
            if group % size == 0:
                return Scheme(name, not scheme.weights.symmetric)
    raise Left(f"has {words[0]} weights beside {words[1] or '16-bit'} activations")


def _describe(numbers: Any) -> str | None:
    if numbers is None:
        return None
    words = ["dynamic"] * bool(numbers.dynamic)
    words += ["asymmetric"] * (not numbers.symmetric)
    words.append(f"{getattr(numbers.type, 'value', numbers.type)}{numbers.num_bits}")
    if numbers.block_structure:
        words.append("in " + "x".join(map(str, numbers.block_structure)))
    elif (numbers.group_size or 0) > 0:
        words.append(f"in {numbers.group_size}")
    return " ".join(words)


def keep_compressed(model: Module, taken: set[Module]) -> None:
    """compressed-tensors would unpack every module at the next forward pass."""
    for owner in model.modules():
        if (hook := vars(owner).pop("ct_decompress_hook", None)) is not None:
            from compressed_tensors.compressors import decompress_module

            hook.remove()
            for module in owner.modules():
                if is_compressed(module) and module not in taken:
                    decompress_module(module)
