"""Reads a layer's weights, as vLLM holds them after loading, into one of our formats.

They are then still as a checkpoint has them, but for the joining of modules, so
`Checkpoint` does most of the work.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgen.serving import Left, dense
from kernelgen.torch import Checkpoint

Tensors = dict[str, Tensor]
# Unpacking takes several times the weights' size, so experts go a few at a time.
_MOST_BYTES_AT_ONCE = 2**27
# What says nothing of the weights, or is for activations that we leave in 16 bits.
_IDLE = ("weight_shape", "input_global_scale")
_WITH_ROW_SCALES = ("fp8", "fp8_static", "fp8_a16", "int8")


class Weights(NamedTuple):
    format: str
    tensors: Tensors
    """As our operator takes them."""
    sources: list[str]
    """The layer's parameters that they were made from."""


def _quantises_input(layer: Any, method: Any) -> bool:
    """vLLM has one class for MXFP4 weights, whatever their activations."""
    name = getattr(layer, "prefix", None) or (
        f"{layer.layer_name}.0.{layer.ckpt_down_proj_name}"
    )
    return bool(layer.quant_config.get_scheme_dict(layer, name)["input_activations"])


def _compressed_mxfp4(layer: Any, method: Any) -> str:
    return "mxfp4_a4" if _quantises_input(layer, method) else "mxfp4"


def _int8(layer: Any, method: Any) -> str:
    key = getattr(method, "activation_quant_key", None)
    if not getattr(method, "input_symmetric", getattr(key, "symmetric", True)):
        raise Left("its int8 activations have zero points")
    return "int8"


def _quark_mx(layer: Any, method: Any) -> str:
    types = method.weight_dtype, method.input_dtype
    known = {("mxfp4", None): "mxfp4", ("mxfp4", "mxfp4"): "mxfp4_a4"}
    known |= {(each, each): "mxfp8" for each in ("mxfp8", "mxfp8_e4m3")}
    if types not in known:
        raise Left(f"it has {types[0]} weights beside {types[1]} activations")
    return known[types]


def _model_optimizer(layer: Any, method: Any) -> str:
    if layer.weight.dtype == torch.uint8:
        return "nvfp4"
    return "mxfp8" if layer.weight_scale.dtype == torch.uint8 else "fp8"


def _bits(layer: Any, method: Any) -> str:
    bits = getattr(method, "num_bits", None) or method.quant_config.weight_bits
    if bits not in (4, 8):
        raise Left(f"its weights have {bits} bits")
    return f"int{bits}_a16"


# By the class of vLLM's method, or of the layer's scheme. Any other may do more than
# its tensors show. `_refined` adds what those do show.
_KINDS: dict[str | Callable[[Any, Any], str], str] = {
    "plain": "UnquantizedLinearMethod UnquantizedEmbeddingMethod "
    "UnquantizedFusedMoEMethod",
    "fp8": "Fp8LinearMethod Fp8MoEMethod CompressedTensorsW8A8Fp8 "
    "CompressedTensorsW8A8Fp8MoEMethod ModelOptFp8MoEMethod QuarkW8A8Fp8 "
    "QuarkW8A8Fp8PerBlock QuarkW8A8Fp8MoEMethod",
    "fp8_a16": "CompressedTensorsW8A16Fp8",
    "mxfp8": "CompressedTensorsW8A8Mxfp8 CompressedTensorsW8A8Mxfp8MoEMethod "
    "ModelOptMxFp8FusedMoE",
    "mxfp4": "GptOssMxfp4MoEMethod Mxfp4MoEMethod PackedMxfp4MoEMethod",
    "mxfp4_a8": "CompressedTensorsW4A8Mxfp4 CompressedTensorsW4A8Mxfp4MoEMethod",
    "nvfp4": "CompressedTensorsW4A4Fp4 CompressedTensorsW4A4Nvfp4MoEMethod "
    "ModelOptNvFp4FusedMoE",
    _compressed_mxfp4: "CompressedTensorsW4A4Mxfp4 CompressedTensorsW4A4Mxfp4MoEMethod",
    _int8: "CompressedTensorsW8A8Int8 CompressedTensorsW8A8Int8MoEMethod "
    "QuarkW8A8Int8 QuarkW8A8Int8MoEMethod",
    _quark_mx: "QuarkOCP_MX QuarkOCP_MX_MoEMethod",
    _model_optimizer: "ModelOptLinearMethod",
    _bits: "CompressedTensorsWNA16 CompressedTensorsWNA16MoEMethod MoeWNA16Method "
    "AutoAWQLinearMethod AutoAWQMarlinLinearMethod AutoAWQMoEMethod "
    "AutoGPTQLinearMethod AutoGPTQMoEMethod",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}


def _kind(layer: Any) -> tuple[str, str]:
    """The kind of weights, and the name of the class that says so."""
    method = layer.quant_method
    if type(method).__name__ in ("CompressedTensorsLinearMethod", "QuarkLinearMethod"):
        method = layer.scheme
    name = type(method).__name__
    if (kind := _KIND_OF.get(name)) is None:
        raise Left(f"no format here matches {name}")
    return kind if isinstance(kind, str) else kind(layer, method), name


def _parameters(layer: Any, prefix: str = "") -> Tensors:
    return {
        name.removeprefix(prefix): parameter.data
        for name, parameter in layer.named_parameters(recurse=False)
        if name.startswith(prefix) and parameter.numel()
    }


def _as_rows(held: Tensors, source: str) -> Tensors:
    """Of a matrix or a stack: in compressed-tensors' layout, unless it is AWQ's."""
    held = {name: x for name, x in held.items() if name not in _IDLE}
    if source.startswith("AutoGPTQ"):
        # vLLM takes only symmetric GPTQ, and reads no zero points.
        del held["qzeros"]
        held["weight_packed"] = held.pop("qweight").mT
        held["weight_scale"] = held.pop("scales").mT
    elif source == "MoeWNA16Method":
        held["weight_packed"] = held.pop("qweight").view(torch.int32)
        held["weight_scale"] = held.pop("scales")
        if (zeros := held.pop("qzeros", None)) is not None:
            held["weight_zero_point"] = zeros.mT.contiguous().view(torch.int32).mT
    if "weight_scale_inv" in held:
        held["weight_scale"] = held.pop("weight_scale_inv")
    return held


def _refined(kind: str, held: Tensors, layer: Any, config: Any) -> str:
    """The format. `held` is one matrix."""
    if kind.startswith("fp8") and (block := getattr(layer, "weight_block_size", None)):
        if list(block) != [128, 128]:
            raise Left(f"its scales cover blocks of {block[0]} by {block[1]}")
        if kind == "fp8_a16":
            return "fp8_block_a16"
        stated = getattr(config.model_config.hf_config, "quantization_config", {})
        if held["weight_scale"].itemsize == 1 or stated.get("scale_fmt") == "ue8m0":
            return "fp8_block_ue8m0"
        return "fp8_block"
    if kind == "fp8" and "input_scale" in held:
        return "fp8_static"
    if kind == "int8" and "input_scale" in held:
        raise Left("its int8 activations have a static scale")
    if kind == "int8_a16":
        return kind if held["weight_scale"].shape[1] == 1 else "int8_g128"
    return _int4_format(held) if kind == "int4_a16" else kind


def _int4_format(held: Tensors) -> str:
    if "qweight" in held:
        group = len(held["qweight"]) // len(held["scales"])
    else:
        group = held["weight_packed"].shape[1] * 8 // held["weight_scale"].shape[1]
    for size, name in (128, "int4_g128"), (64, "int4_g64"), (32, "int4"):
        if group % size == 0:
            return name
    raise Left(f"its scales cover {group} columns")


def _filled(scales: Tensor) -> Tensor:
    """Modules that a checkpoint has joined load one scale, and leave a marker."""
    return scales.where(scales > 0, scales.amax(-1, keepdim=True))


def _read(held: Tensors, weights: str, dtype: torch.dtype) -> Tensors:
    """By the endings of our names: '', '_scale' and so on."""
    checkpoint = Checkpoint({f"w.{name}": x for name, x in held.items()}, dtype=dtype)
    zero_points = weights.startswith("int4") and bool(
        {"qzeros", "weight_zero_point"} & held.keys()
    )
    found = checkpoint.linear("w", weights=weights, zero_points=zero_points)
    return {name.removeprefix("b"): x for name, x in found.items()}


def _pop_global_scales(held: Tensors, count: int) -> Tensor:
    """NVFP4's, as factors: a row for each of `count` experts, or for a linear layer."""
    held.pop("input_scale", None)
    if "weight_global_scale" in held:
        return 1 / _filled(held.pop("weight_global_scale").view(count, -1))
    return _filled(held.pop("weight_scale_2").view(count, -1))


def of_linear(layer: Any, config: Any, dtype: torch.dtype) -> Weights:
    kind, source = _kind(layer)
    held = _parameters(layer)
    held.pop("bias", None)
    sources = list(held)
    if kind == "plain":
        if sources != ["weight"] or held["weight"].dim() != 2:
            raise Left("it has more than a matrix")
        return Weights(kind, {"b": dense(held["weight"])}, sources)

    held = _as_rows(held, source)
    weights = _refined(kind, held, layer, config)
    if "input_scale" in held:
        held["input_scale"] = held["input_scale"].max()
    if weights == "nvfp4":
        (scales,) = _pop_global_scales(held, 1)
        if (scales != scales[0]).any():
            raise Left("the modules that it joins have different global scales")
        held["weight_scale_2"] = scales[0]
    elif weights in _WITH_ROW_SCALES and len(held["weight_scale"]) < len(
        held["weight"]
    ):
        widths = torch.tensor(layer.logical_widths, device=held["weight"].device)
        held["weight_scale"] = _filled(held["weight_scale"]).repeat_interleave(widths)
    elif source == "ModelOptLinearMethod" and held["weight_scale"].dim() == 4:
        held["weight_scale"] = held["weight_scale"][:, 0, :, 0]
    tensors = {f"b{part}": x for part, x in _read(held, weights, dtype).items()}
    return Weights(weights, tensors, sources)


def of_experts(layer: Any, config: Any, dtype: torch.dtype) -> Weights:
    kind, source = _kind(layer)
    weights, tensors, sources = kind, {}, []
    gates = 2 if layer.moe_config.is_act_and_mul else 1
    for ours, theirs, matrices in ("w1", "w13_", gates), ("w2", "w2_", 1):
        held = _parameters(layer, theirs)
        sources += [theirs + name for name in held]
        bias = held.pop("bias", None)
        if layer.moe_config.has_bias:
            tensors[f"{ours}_bias"] = dense(bias, dtype)
        elif bias is not None and bias.any():
            raise Left("its checkpoint has biases, and its model none")
        if kind == "plain":
            found = {"": held.pop("weight")}
            if held:
                raise Left(f"it also has {theirs}{next(iter(held))}")
        else:
            held = _as_rows(held, source)
            first = {name: x[0] for name, x in held.items()}
            weights, earlier = _refined(kind, first, layer, config), weights
            if ours == "w2" and weights != earlier:
                raise Left(f"it is {earlier} and then {weights}")
            found = _read_stack(held, weights, dtype, matrices)
        tensors |= {ours + part: x for part, x in found.items()}
    if "w2_global_scale" in tensors:
        tensors["w2_global_scale"] = tensors["w2_global_scale"].flatten()
    return Weights(weights, tensors, sources)


def _read_stack(
    held: Tensors, weights: str, dtype: torch.dtype, matrices: int
) -> Tensors:
    """Experts are read as one tall matrix, which saves many small launches."""
    found, shared = {}, {}
    experts = len(next(iter(held.values())))
    if weights == "nvfp4":
        scales = _pop_global_scales(held, experts)
        found["_global_scale"] = scales.expand(-1, matrices).contiguous()
        shared["weight_scale_2"] = torch.ones(1)
    if "input_scale" in held:
        shared["input_scale"] = held.pop("input_scale").max()
    if weights in _WITH_ROW_SCALES:
        rows, scales = held["weight"].shape[1], held["weight_scale"].view(experts, -1)
        held["weight_scale"] = scales.repeat_interleave(rows // scales.shape[1], 1)
    for name in [name for name in held if name.endswith("zero_point")]:
        if not weights.startswith("int4") and not held[name].any():
            del held[name]

    step = max(1, _MOST_BYTES_AT_ONCE * experts // sum(x.nbytes for x in held.values()))
    for start in range(0, experts, step):
        some = {name: x[start : start + step] for name, x in held.items()}
        if "qweight" in held:  # AWQ's rows lie along the last axis.
            tall = {name: x.transpose(0, 1).flatten(1) for name, x in some.items()}
        else:
            tall = {name: x.flatten(0, 1) for name, x in some.items()}
        parts = _read(tall | shared, weights, dtype)
        parts.pop("_global_scale", None)
        if "_input_scale" in parts:
            found["_input_scale"] = parts.pop("_input_scale")
        for part, x in parts.items():
            stack = x.unflatten(0, (min(step, experts - start), -1))
            if part not in found:
                found[part] = stack.new_empty(experts, *stack.shape[1:])
            found[part][start : start + step] = stack
    return found
