"""Servers' kernels for quantised dense layers, prepared as vLLM prepares them."""

import functools
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .weights import FP8, GROUP
from .work import Tensors


def vllm(name: str) -> Any:
    # Otherwise it rounds fp8's scales to powers of two, and so changes the layer.
    os.environ["VLLM_USE_DEEP_GEMM_E8M0"] = "0"
    import_module("vllm._C_stable_libtorch")
    import_module("vllm._moe_C_stable_libtorch")
    return import_module(f"vllm.{name}")


def quantisation(name: str) -> Any:
    return vllm(f"model_executor.layers.quantization.utils.{name}")


class Product(NamedTuple):
    """Of rows and one matrix of weights."""

    # In fp8 it takes codes and scales.
    multiply: Callable[..., Tensor]
    # In fp8, each column of scales starts at a multiple of this many; 0 is any.
    alignment: int = 0


Peer = Callable[[Tensors, int], Product]


def cublas(weights: Tensors, _rows: int) -> Product:
    return Product(lambda a: a @ weights["b"].T)


def int4_type() -> Any:
    return vllm("scalar_type").scalar_types.uint4b8


@functools.cache
def marlin_locks() -> Tensor:
    return quantisation("marlin_utils").get_marlin_workspace(torch.device("cuda", 0))


def for_marlin(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    n, k = len(codes), 2 * codes.shape[1]
    words = codes.view(torch.int32).T.contiguous()
    return (
        vllm("_custom_ops").gptq_marlin_repack(words, k, n, 4),
        quantisation("marlin_utils").marlin_permute_scales(scales.T, k, n, GROUP),
    )


def marlin(weights: Tensors, rows: int) -> Product:
    b, scales = for_marlin(weights["b"], weights["b_scale"])
    n, k = len(weights["b"]), 2 * weights["b"].shape[1]
    gemm = vllm("_custom_ops").marlin_gemm
    rest = (None, b, None, scales, None, None, marlin_locks(), int4_type(), rows, n, k)
    return Product(lambda a: gemm(a, *rest, use_fp32_reduce=True))


def machete(weights: Tensors, _rows: int) -> Product:
    ops, kind = vllm("_custom_ops"), int4_type()
    words, scales = weights["b"].view(torch.int32).T, weights["b_scale"].T.contiguous()
    b = ops.machete_prepack_B(words, scales.dtype, kind, scales.dtype)
    return Product(
        lambda a: ops.machete_mm(a, b, kind, b_group_scales=scales, b_group_size=GROUP)
    )


def for_humming(
    weights: Tensors, name: str, rows: int
) -> tuple[Callable[..., Tensor], int]:
    """A layer in int4 or MXFP4, and the rows of the tile that it chooses."""
    codes, scales = weights[name], weights[f"{name}_scale"]
    *experts, n, pairs = codes.shape
    form = {"dtype": "uint4", "group_size": GROUP}
    if scales.dtype == torch.uint8:
        form = {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"}
        scales = scales.view(torch.float8_e8m0fnu)
    bias = weights.get(f"{name}_bias")
    with torch.device("cuda"):
        layer = import_module("humming.layer").HummingLayer(
            *(n, 2 * pairs, form),
            pad_n_to_multiple=256,
            pad_k_to_multiple=128,
            num_experts=experts[0] if experts else None,
            has_bias=bias is not None,
            torch_dtype=torch.bfloat16,
        )
    layer.weight.copy_(codes.view(torch.int32))
    layer.weight_scale.copy_(scales)
    if bias is not None:
        layer.bias.copy_(bias)
    layer.transform()
    kind = import_module("humming.config").GemmType("indexed" if experts else "dense")
    table = import_module("humming.tune").get_heuristics_config(
        layer_config=layer.humming_config, gemm_type=kind
    )
    tuning = next(config for low, high, config in table if low < rows <= high)
    configs = {"compute_config": {"gemm_type": kind.value}, "tuning_config": tuning}
    return functools.partial(layer, **configs), tuning["block_shape"][0]


def humming(weights: Tensors, rows: int) -> Product:
    return Product(for_humming(weights, "b", rows)[0])


def cutlass(weights: Tensors, _rows: int) -> Product:
    gemm = vllm("_custom_ops").cutlass_scaled_mm
    b, b_scale = weights["b"].T, weights["b_scale"].T
    return Product(lambda a, scales: gemm(a, b, scales, b_scale, torch.bfloat16))


def deepgemm(weights: Tensors, rows: int) -> Product:
    gemm, b = vllm("utils.deep_gemm").fp8_gemm_nt, (weights["b"], weights["b_scale"])

    def multiply(*a: Tensor) -> Tensor:
        out = torch.empty(rows, len(b[0]), dtype=torch.bfloat16, device="cuda")
        gemm(a, b, out)
        return out

    return Product(multiply, alignment=4)


def quantise_for(product: Product, x: Tensor) -> tuple[Tensor, Tensor]:
    codes, scales = quantisation("fp8_utils").per_token_group_quant_fp8(
        x,
        GROUP,
        dtype=FP8,
        column_major_scales=True,
        tma_aligned_scales=product.alignment > 0,
    )
    return codes, scales


BY_FORMAT: dict[str, dict[str, Peer]] = {
    "plain": {"cublas": cublas},
    "int4_g128": {"marlin": marlin, "machete": machete, "humming": humming},
    "fp8_block": {"cutlass": cutlass, "deepgemm": deepgemm},
}
