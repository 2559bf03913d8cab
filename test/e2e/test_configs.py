"""--model against Transformers' own config classes and attention modules."""

import importlib
import json
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from conftest import PROGRAM, ROOT

READER = PROGRAM.parent.parent / "test/bin/read-config"
# What a family needs before it can be built: a width of ours, or a top-k.
NEEDS = {
    "deepseek_v2": {"num_experts_per_tok": 6, "moe_intermediate_size": 1408},
    "glm4_moe": {"head_dim": 128},
}
MOE = [
    *("deepseek_v2", "deepseek_v3", "deepseek_v32", "glm4_moe", "gpt_oss"),
    *("llama4_text", "mixtral", "olmoe", "qwen3_moe"),
]
ATTENTION = {
    "deepseek_v2": "DeepseekV2",
    "deepseek_v3": "DeepseekV3",
    "gemma": "Gemma",
    "gemma3_text": "Gemma3",
    "glm4_moe": "Glm4Moe",
    "gpt_oss": "GptOss",
    "granite": "Granite",
    "llama": "Llama",
    "llama4_text": "Llama4Text",
    "mistral": "Mistral",
    "mixtral": "Mixtral",
    "olmo2": "Olmo2",
    "olmoe": "Olmoe",
    "phi3": "Phi3",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3Moe",
}
YARN = {"factor": 40.0, "mscale_all_dim": 1.0, "original_max_position_embeddings": 64}
QWEN = json.loads((ROOT / "examples/qwen3-30b-a3b.json").read_text())


@pytest.fixture
def read(tmp_path):
    """Gives a config's problem or its refusal, and has no key unknown."""

    def run(kind, config, layer="all"):
        (tmp_path / "config.json").write_text(json.dumps(config))
        command = [READER, kind, str(layer), tmp_path]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "unknown" not in result.stderr
        line = result.stdout
        return json.loads(line) if line[0] == "{" else line.partition(": ")[2] or line

    return run


def completed(family, given):
    return transformers.CONFIG_MAPPING[family](**json.loads(json.dumps(given)))


def as_saved(config):
    return json.loads(config.to_json_string(use_diff=False))


def skipping(layer):
    settings = {"quant_method": "mxfp4", "ignore": [f"model.layers.{layer}"]}
    return {"quantization_config": settings}


@pytest.mark.parametrize("family", MOE)
def test_absent_keys_of_experts_take_the_defaults(read, family):
    needs = NEEDS.get(family, {})
    assert read("moe", {"model_type": family, **needs})["kind"] == "moe"
    for given in [needs, {"num_experts_per_tok": 2}]:
        saved = as_saved(completed(family, given))
        last = saved["num_hidden_layers"]
        for layer in ["all", 0, 1, 2, 3, last - 1, last]:
            sparse = read("moe", {"model_type": family, **given}, layer)
            assert sparse == read("moe", saved, layer)


@pytest.mark.parametrize(
    ("family", "given"),
    [
        *((family, NEEDS.get(family, {})) for family in ATTENTION),
        *((family, {"hidden_size": 8192}) for family in ["llama", "gemma", "qwen3"]),
        *((f"qwen{n}", {"use_sliding_window": True}) for n in [2, 3, "3_moe"]),
        ("phi3", {"num_attention_heads": 24, "sliding_window": 9}),
        ("glm4_moe", {"num_attention_heads": 32}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"num_attention_heads": 64, "num_key_value_heads": None}),
        ("gemma3_text", {"sliding_window_pattern": 4, "query_pre_attn_scalar": 9}),
        ("deepseek_v3", {"rope_scaling": {"type": "yarn", **YARN}}),
        ("deepseek_v2", {"rope_parameters": {"rope_type": "yarn", **YARN}}),
        ("deepseek_v3", {"rope_parameters": {"rope_type": "default", **YARN}}),
    ],
)
def test_attention_is_that_of_the_module(read, family, given):
    config = completed(family, given)
    name = family.removesuffix("_text")
    module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    layers = config.num_hidden_layers
    forms = [{"model_type": family, **given}, as_saved(config)]
    for layer in {0, 1, 3, 5, min(27, layers - 1), min(28, layers - 1), layers - 1}:
        with torch.device("meta"):
            theirs = getattr(module, f"{ATTENTION[family]}Attention")(config, layer)
        window = getattr(config, "sliding_window", None)
        width = getattr(theirs, "qk_head_dim", None) or theirs.head_dim
        expected = {
            "heads": config.num_attention_heads,
            "kv_heads": config.num_key_value_heads,
            "head_dim": width,
            "value_dim": getattr(theirs, "v_head_dim", width),
            "scale": pytest.approx(theirs.scaling),
            "causal": theirs.is_causal,
            "window": getattr(theirs, "sliding_window", window) or 0,
            "sinks": hasattr(theirs, "sinks"),
        }
        for form in forms:
            ours = read("attention", form, layer)
            assert {key: ours[key] for key in expected} == expected
    for form in forms:
        assert f"0 to {layers - 1}" in read("attention", form, layers)


def built(kernel_gen, command, **changes):
    Path("config.json").write_text(json.dumps(QWEN | changes))
    kernel_gen(f"{command} --model config.json --arch gfx1201 -o out")
    return json.loads(Path("out/manifest.json").read_text())["problem"]


def test_flags_say_more_than_a_config(kernel_gen):
    attention = "attention --tile 16x16x128"
    problem = built(kernel_gen, attention, torch_dtype="float16")
    assert (problem["causal"], problem["dtype"]) == (True, "fp16")
    problem = built(
        kernel_gen, f"{attention} --no-causal --dtype bf16", dtype="float16"
    )
    assert (problem["causal"], problem["dtype"]) == (False, "bf16")
    kernel_gen(f"{attention} --model . --causal --no-causal --arch gfx942 -o out", 2)

    moe = "moe --tile 16x32x32"
    problem = built(kernel_gen, f"{moe} --weights fp16", torch_dtype="float16")
    assert (problem["weights"], problem["dtype"]) == ("plain", "fp16")
    problem = built(kernel_gen, f"{moe} --layer 2 --dtype fp16", **skipping(2))
    assert (problem["weights"], problem["dtype"]) == ("plain", "fp16")
