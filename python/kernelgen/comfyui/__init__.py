"""The custom node for ComfyUI. docs/servers.md says what its users see."""

from typing import Any

from kernelgen import serving
from kernelgen.comfyui import _attention, _kitchen
from kernelgen.comfyui._kernels import logger

__all__ = ["register"]


def register() -> dict[str, type]:
    """Gives the nodes. They are there on any GPU, so that workflows always open."""
    chosen = serving.settings()
    for part, module in ("linear", _kitchen), ("attention", _attention):
        try:
            if chosen.may_serve() and part in chosen.parts:
                module.register()
        except (ImportError, AttributeError, serving.Left) as reason:
            logger.warning("kernelgen leaves every %s to ComfyUI: %s", part, reason)
    return {"KernelgenAttention": KernelgenAttention}


class KernelgenAttention:
    DESCRIPTION = "Runs the model's attention on kernelgen's kernels, where they can."
    CATEGORY = "advanced/model"
    FUNCTION = "patch"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        tooltip = "Multiplies q and k as 8-bit integers, which is approximate."
        int8 = "BOOLEAN", {"default": False, "tooltip": tooltip}
        return {"required": {"model": ("MODEL",)}, "optional": {"int8": int8}}

    def patch(self, model: Any, int8: bool = False) -> tuple[Any]:
        model = model.clone()
        options = model.model_options["transformer_options"]
        options[_attention.OVERRIDE] = _attention.in_front_of(
            options.get(_attention.OVERRIDE), int8
        )
        return (model,)
