"""`use` on models with linear attention."""

import copy

import pytest
import torch
import transformers
from kernelgen.transformers import report, use

from .plain import DEVICE, assert_rows_close

pytestmark = pytest.mark.usefixtures("launches")
# Eager bf16 is this far from f32 on these models.
BF16_ERROR = 0.07
SIZES = {
    **{"hidden_size": 64, "intermediate_size": 64, "vocab_size": 64},
    **{"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2},
    **{"layer_types": ["linear_attention", "full_attention"], "pad_token_id": 0},
    **{"bos_token_id": 1, "eos_token_id": None, "initializer_range": 0.1},
}
QWEN = {
    **{"linear_num_key_heads": 1, "linear_num_value_heads": 2, "head_dim": 32},
    **{"linear_key_head_dim": 32, "linear_value_head_dim": 32},
}
FAMILIES = {
    "qwen3_5_text": QWEN,
    "qwen3_next": QWEN | {"mlp_only_layers": [0, 1]},
    "kimi_linear": {
        **{"linear_num_heads": 2, "linear_head_dim": 32, "kv_lora_rank": 32},
        **{"qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "v_head_dim": 32},
        "mlp_layer_types": ["dense", "dense"],
    },
}


def pair(family):
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.eval().named_parameters():
        # States then last for some tokens.
        if name.endswith(("A_log", "dt_bias")):
            parameter.uniform_(-2, 0)
    eager = copy.deepcopy(model).float()
    return use(model.to(DEVICE), leave=["linear", "norm"]), eager


@pytest.mark.parametrize("family", FAMILIES)
def test_either_code_goes_on_from_the_others_cache(family, launches):
    ours, eager = pair(family)
    tokens = torch.randint(1, 64, (2, 24))
    cache = transformers.DynamicCache(config=ours.config)
    logits = []
    for index, part in enumerate(tokens.to(DEVICE).split([19, 1, 1, 3], 1)):
        # With gradients on, the layer stays with PyTorch.
        with torch.set_grad_enabled(index == 2):
            logits.append(ours(part, cache=cache).logits.detach())
    assert_rows_close(torch.cat(logits, 1), eager(tokens).logits, BF16_ERROR)
    assert launches["delta-rule"] == launches["causal-conv"] == 3
    assert cache.layers[0].cumulative_length_linear == 24
    assert not any("conv1d" in name for name in report(ours).left)


def test_padding_and_beams_that_change_places():
    tokens = torch.tensor([[0, 0, 5, 9, 4], [7, 3, 8, 2, 6]])

    def run(model):
        given = tokens.to(model.device)
        cache = transformers.DynamicCache(config=model.config)
        model(given[:, :4], attention_mask=given[:, :4] > 0, cache=cache)
        cache.reorder_cache(torch.tensor([1, 0], device=model.device))
        return model(given[:, 4:], attention_mask=given.flip(0) > 0, cache=cache).logits

    assert_rows_close(*map(run, pair("qwen3_5_text")), BF16_ERROR)
