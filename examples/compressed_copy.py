"""Saves a model as compressed-tensors quantises it, rounding to nearest."""

from typing import Any

import torch
from compressed_tensors import quantization
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torch import Tensor


def save_compressed(
    model: Any, preset: str, tokens: Tensor, folder: str, group_size: int | None = None
) -> None:
    """Changes the model. Static scales come from its activations on `tokens`."""
    peaks: dict[Any, Tensor] = {}

    def note(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        peaks[layer] = inputs[0].abs().amax().float().reshape(1)

    layers = [x for x in model.modules() if isinstance(x, torch.nn.Linear)]
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    model(tokens)
    for hook in hooks:
        hook.remove()

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    if scheme.weights.group_size:
        scheme.weights.group_size = group_size or scheme.weights.group_size
    config = quantization.QuantizationConfig(
        config_groups={"all": scheme}, ignore=["lm_head"]
    )
    quantization.apply_quantization_config(model, config)
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            _scale_weights(layer, scheme.weights)
            peak = peaks.get(layer, torch.ones(1))
            if hasattr(layer, "input_global_scale"):
                layer.input_global_scale.copy_(generate_gparam(-peak, peak))
            if hasattr(layer, "input_scale"):
                scale, _ = calculate_qparams(-peak, peak, scheme.input_activations)
                layer.input_scale.copy_(scale)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)


def _scale_weights(layer: Any, numbers: Any) -> None:
    weight, overall = layer.weight.float(), None
    if hasattr(layer, "weight_global_scale"):
        overall = layer.weight_global_scale.copy_(generate_gparam(*weight.aminmax()))
    down, across = (*layer.weight_scale.shape, 1)[:2]
    blocks = weight.view(down, len(weight) // down, across, -1)
    bounds = blocks.amin((1, 3)), blocks.amax((1, 3))
    scales, zeros = calculate_qparams(*bounds, numbers, overall)
    layer.weight_scale.copy_(scales.view_as(layer.weight_scale))
    if not numbers.symmetric:
        layer.weight_zero_point.copy_(zeros)
