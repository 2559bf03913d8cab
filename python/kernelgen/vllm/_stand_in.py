"""Lets vLLM make linear layers in formats for which it has no kernel on this GPU.

It would refuse them before we see their weights. This is its last choice, and what
it does is replaced, so it is reached only if we left the layer too.
"""

import functools
from typing import Any, NoReturn

import torch
from vllm.model_executor.kernels import linear
from vllm.platforms import current_platform


class Kernelgen:
    """vLLM logs this name as its choice."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> tuple[bool, None]:
        return True, None

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, str | None]:
        key = getattr(config, "activation_quant_key", None)
        is_fp8 = key is not None and key.dtype != torch.uint8
        if is_fp8 and isinstance(config, linear.MxFp4LinearLayerConfig):
            return False, "vLLM will try its kernels for 4-bit activations next"
        return True, None

    @classmethod
    def _supports_quant_scheme(cls, weight_key: Any, activation_key: Any) -> bool:
        return True

    @classmethod
    def executed_activation_key(cls, key: Any) -> Any:
        return key

    def process_weights_after_loading(self, layer: Any, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(
            f"vLLM has no kernel for the format of {getattr(layer, 'prefix', layer)} "
            "on this device, and kernelgen's table says why it has none either"
        )

    apply_weights = process_weights_after_loading


@functools.cache
def register() -> None:
    for kind in "mp", "mxfp4":
        linear.register_linear_kernel(Kernelgen, current_platform._enum, kind)
    # fp8 weights beside 16-bit activations have no such kind.
    kernels = linear._POSSIBLE_WFP8A16_KERNELS.setdefault(current_platform._enum, [])
    kernels.append(Kernelgen)
