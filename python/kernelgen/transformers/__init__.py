"""Our attention and experts in Hugging Face Transformers, named "kernelgen"."""

from typing import TypeVar

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.moe import ExpertsInterface

from kernelgen.transformers._attention import attention_forward
from kernelgen.transformers._experts import experts_forward, prepare_experts
from kernelgen.transformers._mask import make_mask

__all__ = ["use"]

_NAME = "kernelgen"
_Model = TypeVar("_Model", bound=PreTrainedModel)

AttentionInterface.register(_NAME, attention_forward)
AttentionMaskInterface.register(_NAME, make_mask)
ExpertsInterface.register(_NAME, experts_forward)


def use(model: _Model) -> _Model:
    """Switches a model's attention and experts to ours, and returns it.

    Transformers passes over what it cannot switch; this raises instead.
    """
    for part in model.modules():
        if (
            isinstance(part, PreTrainedModel)
            and not part._can_set_attn_implementation()
        ):
            raise NotImplementedError(
                f"{type(part).__name__} does not use Transformers' AttentionInterface"
            )
    prepare_experts(model)
    model.set_attn_implementation(_NAME)
    model.set_experts_implementation(_NAME)
    return model
