"""Finds out, before a model is switched, whether its forward pass would raise.

Only that pass shows what a model hands to its attention, and what it does to a mask.
So the model is run on a few tokens, with no kernel launched, and then put back.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from kernelgen.torch._launch import rehearsal


def rehearse(model: PreTrainedModel, switch: Callable[[], None], count: int) -> None:
    """A model that needs more than tokens fails alike when eager, and so passes."""

    def make_eager() -> None:
        model.set_attn_implementation("eager")
        model.set_experts_implementation("eager")

    error = _failure(model, switch, count)
    if error is not None and repr(error) != repr(_failure(model, make_eager, count)):
        # These come from treating our mask as a tensor.
        if isinstance(error, AttributeError | TypeError):
            raise NotImplementedError(
                f"{type(model).__name__} does what kernelgen does not support: {error}"
            ) from error
        raise error


def _failure(
    model: PreTrainedModel, switch: Callable[[], None], count: int
) -> Exception | None:
    with _restored(model), torch.no_grad(), rehearsal():
        model.eval()
        switch()
        try:
            tokens = torch.ones(1, count, dtype=torch.long, device=model.device)
            inputs = {"input_ids": tokens}
            if model.config.is_encoder_decoder:
                inputs["decoder_input_ids"] = tokens
            model(**inputs)
        except Exception as error:
            return error
    return None


@contextlib.contextmanager
def _restored(model: PreTrainedModel) -> Iterator[None]:
    """Puts back each attribute, tensor and hook of the modules and of their configs."""
    parts: list[Any] = list(model.modules())
    for part in parts:
        children = vars(part).values()
        parts += (child for child in children if isinstance(child, PreTrainedConfig))
    tables = [vars(part) for part in parts]
    # A dynamic rope replaces its buffer, and a quantiser's hook its parameters.
    for module in model.modules():
        tables += module._buffers, module._parameters, module._forward_pre_hooks
    copies = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, copy in zip(tables, copies, strict=True):
            table.clear()
            table.update(copy)
