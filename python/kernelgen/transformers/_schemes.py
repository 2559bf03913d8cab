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
    ("float4 in 32", "dynamic float4 in 32"): "mxfp4",
}
# By the bits of a code, and the columns that share a scale.
_GROUPED = {
    4: {128: "int4_g128", 64: "int4_g64", 32: "int4"},
    8: {128: "int8_g128"},
}
# GPTQModel's layers that keep a checkpoint's layout. Its others rearrange it.
_GPTQ = {"TorchLinear", "TritonV2Linear", "TorchFusedLinear"}
_GPTQ |= {"TorchAtenLinear", "TorchCpuAvx512Linear"}
_AWQ = {"AwqTorchLinear", "AwqGEMMLinear", "AwqGEMMTritonLinear", "TorchFusedAwqLinear"}
_AWQ |= {"TorchAtenAwqLinear", "TorchCpuAvx512AwqLinear"}


class Scheme(NamedTuple):
    weights: str = "plain"
    zero_points: bool = False
    gptq_format: str | None = None


def is_compressed(module: Module) -> bool:
    return getattr(module, "quantization_status", None) == "compressed"


def is_integration(module: Module, name: str) -> bool:
    """By name, since importing the class would look for its kernels."""
    kind = type(module)
    return f"{kind.__module__}.{kind.__name__}" == f"transformers.integrations.{name}"


def is_awq_or_gptq(module: Module) -> bool:
    """Transformers loads both into the layers of GPTQModel."""
    is_theirs = type(module).__module__.startswith("gptqmodel.nn_modules.qlinear")
    return is_theirs and hasattr(module, "in_features")


def linear_scheme(module: Any) -> Scheme:
    if is_awq_or_gptq(module):
        return _gptq_scheme(module)
    if is_integration(module, "finegrained_fp8.FP8Linear"):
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
    numbers = scheme.weights
    if words[0] and "int" in words[0] and words[1] is None:
        group = max(numbers.group_size or 0, 0) or columns
        return Scheme(_grouped(numbers.num_bits, group), not numbers.symmetric)
    raise Left(f"has {words[0]} weights beside {words[1] or '16-bit'} activations")


def _grouped(bits: int, group: int) -> str:
    for size, name in _GROUPED.get(bits, {}).items():
        if group % size == 0:
            return name
    raise Left(f"has int{bits} weights in groups of {group}")


def _gptq_scheme(module: Any) -> Scheme:
    name = type(module).__name__
    if name not in _GPTQ | _AWQ:
        raise Left("has a layout of its own; load the model with a Torch backend")
    if getattr(module, "linear_mode", None) == "inference":
        raise Left("has rearranged itself; load the model and call use before it runs")
    for extra in "adapter", "online_full_had", "online_partial_had", "planar":
        if getattr(module, extra, None):
            raise Left(f"has {extra!r} set")
    bits, group = module.bits, module.group_size
    is_by_row = bits == 8 and group == module.in_features
    weights = "int8_a16" if is_by_row else _grouped(bits, group)
    if name in _AWQ:
        return Scheme(weights, zero_points=True)
    # Its `sym` is not always the checkpoint's.
    is_v2 = module.qzero_format() == 2
    are_middles = (module.qzeros.view(torch.uint8) == (0x88 if is_v2 else 0x77)).all()
    has_zeros = bits == 4 and not are_middles
    return Scheme(weights, has_zeros, "gptq_v2" if is_v2 else "gptq")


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
    for module in model.modules():
        if (hook := vars(module).pop("ct_decompress_hook", None)) is not None:
            hook.remove()
        if is_compressed(module) and module not in taken:
            from compressed_tensors.compressors import decompress_module

            decompress_module(module)
