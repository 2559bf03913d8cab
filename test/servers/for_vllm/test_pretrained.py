"""A pretrained model and its quantised copy, in vLLM's CPU build."""

import copy
import sys
from pathlib import Path

import models
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parents[3] / "examples"))
from compressed_copy import save_compressed

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["The capital of France is", "Water boils at", "def add(a, b):"]
OPTIONS = {"max_num_batched_tokens": 16, "max_num_seqs": 4}


@pytest.fixture(scope="module")
def prompts():
    return AutoTokenizer.from_pretrained(NAME)(TEXTS).input_ids


def quantised_copy(folder, prompts):
    """Also saves what its codes stand for, since vLLM's int4 kernel needs AVX-512."""
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
    widened, tokens = copy.deepcopy(model), torch.tensor(prompts[:1])
    with torch.no_grad():
        save_compressed(model, "W4A16", tokens, str(folder / "int4"), 64)
        loaded = AutoModelForCausalLM.from_pretrained(folder / "int4")
        # Its first pass unpacks it.
        loaded(tokens)
    assert not widened.load_state_dict(loaded.state_dict(), strict=False).missing_keys
    widened.save_pretrained(folder / "widened")
    return folder / "int4", folder / "widened"


@pytest.mark.parametrize("weights", ["plain", "int4_g64"])
def test_it_is_as_near_to_f32_as_vllm(weights, prompts, tmp_path):
    folder = plain = NAME
    if weights != "plain":
        folder, plain = quantised_copy(tmp_path, prompts)
    reference = models.in_f32(plain)
    with models.engine(plain, "off", **OPTIONS) as llm:
        theirs = models.errors(models.generate(llm, prompts, 4), reference)
    for arch in "gfx942", "gfx1201":
        with models.engine(folder, f"emulate={arch},unchecked", **OPTIONS) as llm:
            entries = models.report_of(llm)
            ours = models.errors(models.generate(llm, prompts, 4), reference)
        assert not models.left_in(entries)
        assert sum(entry.detail == weights for entry in entries) >= 30 * 4
        models.assert_as_near(ours, theirs)
