"""Our kernels in the models of Hugging Face Transformers."""

import logging
from collections.abc import Collection
from typing import TypeVar

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.moe import ExpertsInterface

from kernelgen.transformers._attention import attention_forward, check_attention
from kernelgen.transformers._batching import allow_batching
from kernelgen.transformers._experts import experts_forward
from kernelgen.transformers._linear import FEW_ROWS
from kernelgen.transformers._mask import make_mask
from kernelgen.transformers._part import NAME
from kernelgen.transformers._plan import KINDS, Plan, Report
from kernelgen.transformers._rehearsal import rehearse
from kernelgen.transformers._weights import restore

__all__ = ["Report", "report", "use"]

_Model = TypeVar("_Model", bound=PreTrainedModel)

AttentionInterface.register(NAME, attention_forward)
AttentionMaskInterface.register(NAME, make_mask)
ExpertsInterface.register(NAME, experts_forward)
allow_batching()


def use(model: _Model, *, leave: Collection[str] = (), pack: bool = True) -> _Model:
    """Switches all of a model that kernelgen can run, and returns it.

    `leave` names kinds of layers to keep in PyTorch: "experts", "linear", "norm",
    "recurrence", "rope" and "routing". With `pack`, quantised weights are held only in
    the form that the kernels read best. It raises, and changes nothing, if the model's
    attention cannot be switched.
    """
    leave = [leave] if isinstance(leave, str) else leave
    for kind in leave:
        if kind not in KINDS:
            raise ValueError(f"'leave' has {kind!r}; it takes {', '.join(KINDS)}")
    check_attention(model)
    restore(model)
    plan = Plan(model, leave, pack)
    rehearse(model, plan.install, 2)
    if plan.quantises():
        rehearse(model, plan.install, FEW_ROWS + 1)
    plan.install()
    plan.lay_out()
    found = vars(model)["kernelgen_report"] = plan.report()
    logging.getLogger(NAME).warning("%s", found)
    return model


def report(model: PreTrainedModel) -> Report:
    """What `use` took of this model, and what it left to PyTorch and why."""
    if not isinstance(found := vars(model).get("kernelgen_report"), Report):
        raise ValueError(f"use has not switched this {type(model).__name__}")
    return found
