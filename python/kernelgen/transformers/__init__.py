"""Our attention and experts in Hugging Face Transformers, named "kernelgen"."""

from typing import TypeVar

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.moe import ExpertsInterface

from kernelgen.transformers._attention import attention_forward, check_attention
from kernelgen.transformers._experts import (
    check_experts,
    experts_forward,
    lay_out_experts,
)
from kernelgen.transformers._mask import make_mask
from kernelgen.transformers._rehearsal import rehearse, switch

__all__ = ["use"]

_NAME = "kernelgen"
_Model = TypeVar("_Model", bound=PreTrainedModel)

AttentionInterface.register(_NAME, attention_forward)
AttentionMaskInterface.register(_NAME, make_mask)
ExpertsInterface.register(_NAME, experts_forward)


def use(model: _Model) -> _Model:
    """Switches a model's attention and experts to ours, and returns it.

    It raises, and changes nothing, if Transformers would pass over a part, or if the
    model could then not run.
    """
    check_attention(model)
    check_experts(model)
    rehearse(model, _NAME)
    lay_out_experts(model)
    switch(model, _NAME)
    return model
