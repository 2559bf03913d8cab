"""A pretrained model and its quantised copy, in vLLM's CPU build."""

import functools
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


@pytest.fixture(scope="module")
def folders(tmp_path_factory, prompts):
    @functools.cache
    def folder(preset):
        if preset is None:
            return NAME
        model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
        path = tmp_path_factory.mktemp(preset)
        with torch.no_grad():
            save_compressed(model, preset, torch.tensor(prompts[:1]), str(path), 64)
        return path

    return folder


@pytest.mark.parametrize(
    ("preset", "weights"), [(None, "plain"), ("W4A16", "int4_g64")]
)
def test_it_is_as_near_to_f32_as_vllm(preset, weights, folders, prompts):
    folder = folders(preset)
    reference = models.in_f32(folder)
    with models.engine(folder, "off", **OPTIONS) as llm:
        theirs = models.errors(models.generate(llm, prompts, 4), reference)
    for arch in "gfx942", "gfx1201":
        with models.engine(folder, f"emulate={arch},unchecked", **OPTIONS) as llm:
            entries = models.report_of(llm)
            ours = models.errors(models.generate(llm, prompts, 4), reference)
        assert not models.left_in(entries)
        assert sum(entry.detail == weights for entry in entries) >= 30 * 4
        models.assert_as_near(ours, theirs)
