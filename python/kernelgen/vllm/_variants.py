"""vLLM's activations of experts, as the keywords of `moe`."""

from enum import Enum
from typing import Any

_ACTIVATIONS = {
    "silu": "silu",
    "gelu": "gelu",
    "gelu_tanh": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu2": "relu2",
}
_GPT_OSS = 1.702, 1


def variant(
    activation: str | Enum, alpha: float | None, beta: float | None, limit: float | None
) -> dict[str, Any]:
    """The gate is g * sigmoid(alpha * g) * (u + beta), clamped at the limit."""
    name = str(activation.value if isinstance(activation, Enum) else activation)
    act = _ACTIVATIONS.get(name.removesuffix("_no_mul"))
    if act and alpha in (None, 1) and beta in (None, 0):
        if name.endswith("_no_mul"):
            if not limit:
                return {"act": act, "ungated": True}
        elif not limit:
            return {"act": act}
        elif act == "silu":
            return {"act": act, "clamp": float(limit)}
    elif name == "swigluoai":
        if alpha in (None, _GPT_OSS[0]) and beta in (None, _GPT_OSS[1]):
            return {"interleaved": True, "swiglu_limit": float(limit or 7)}
    elif name == "swigluoai_uninterleave" and limit:
        if (alpha, beta) == _GPT_OSS:
            return {"swiglu_limit": float(limit)}
        if alpha in (None, 1) and beta in (None, 0):
            return {"clamp": float(limit)}
    given = {"alpha": alpha, "beta": beta, "clamp_limit": limit}
    numbers = [f"'gemm1_{n}' {x}" for n, x in given.items() if x is not None]
    raise NotImplementedError(
        f"kernelgen does not support 'activation' {name!r}"
        + (f" with {', '.join(numbers)}" if numbers else "")
    )
