"""kernel-gen model: formats, shards, checkpoints and the folder."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

DENSE = {
    "model_type": "qwen3",
    **{"hidden_size": 256, "intermediate_size": 512, "vocab_size": 100},
    **{"num_attention_heads": 4, "num_key_value_heads": 1, "num_hidden_layers": 2},
}
MOE = DENSE | {
    "model_type": "qwen2_moe",
    **{"num_experts": 4, "moe_intermediate_size": 128, "head_dim": 128},
    "shared_expert_intermediate_size": 256,
}
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True}
SHAPES = {
    **{"self_attn.q_proj": (512, 256), "self_attn.o_proj": (256, 512)},
    **{"self_attn.k_proj": (128, 256), "self_attn.v_proj": (128, 256)},
    **{"mlp.gate_proj": (512, 256), "mlp.up_proj": (512, 256)},
    "mlp.down_proj": (256, 512),
}


@pytest.fixture
def model(kernel_gen):
    def run(config, flags="--list", status=0, **quantisation):
        extra = {"quantization_config": quantisation} if quantisation else {}
        Path("config.json").write_text(json.dumps(config | extra))
        result = kernel_gen(f"model . --json {flags}", status)
        return result.stderr if status else json.loads(result.stdout)

    return run


def serving(step, role, layer=None):
    return [
        operation["problem"]
        for operation in step["operations"]
        for use in operation["uses"]
        if use["role"] == role and layer in (use["layers"] or [None])
    ]


def formats(step, role, layer=None):
    return [each.get("weights", "plain") for each in serving(step, role, layer)]


def test_ranks_share_heads_widths_and_a_padded_vocabulary(model):
    step = model(DENSE, "--list --tp 2 --page-size 32 --kv-dtype fp8")
    for role, layer, shape in [
        ("qkv_proj", 1, (512, 256)),
        ("o_proj", 1, (256, 256)),
        ("gate_up_proj", 1, (512, 256)),
        ("down_proj", 1, (256, 256)),
        ("lm_head", None, (64, 256)),
    ]:
        assert [(p["n"], p["k"]) for p in serving(step, role, layer)] == [shape]
    for role in ["rope", "attention"]:
        (problem,) = serving(step, role, 0)
        keys = ["heads", "kv_heads", "page_size", "kv_dtype"]
        assert [problem[key] for key in keys] == [2, 1, 32, "f8e4m3"]
    adds = [serving(step, "input_norm", layer)[0]["residual"] for layer in (0, 1)]
    assert adds == [False, True]
    problems = [json.dumps(each["problem"]) for each in step["operations"]]
    assert len(set(problems)) == len(problems)
    assert step["missing"] == []


def test_each_module_has_its_own_format(model):
    step = model(DENSE, **FP8, ignored_layers=["model.layers.1.self_attn.v_proj"])
    assert formats(step, "qkv_proj", 0) == ["fp8_block"]
    assert formats(step, "qkv_proj", 1) == ["fp8_block", "plain"]
    assert formats(step, "lm_head") == ["plain"]
    assert serving(step, "input_norm", 0)[0]["quantise"] == "fp8_block"
    assert serving(step, "qkv_proj", 0)[0]["quantised"]
    assert serving(step, "input_norm", 1)[0].get("quantise", "none") == "none"
    assert not serving(step, "qkv_proj", 1)[0].get("quantised")
    assert serving(model(DENSE, **GPTQ), "down_proj", 0)[0]["permuted"]
    assert formats(model(DENSE, **GPTQ, lm_head=True), "lm_head") == ["int4_g128"]


def test_shared_experts_join_the_others_only_in_their_format(model):
    step = model(MOE, **FP8)
    assert serving(step, "experts", 0)[0]["shared_experts"] == 2
    assert formats(step, "router", 0) == ["plain"]
    step = model(MOE, **FP8, ignored_layers=["shared_expert"])
    assert serving(step, "experts", 0)[0]["shared_experts"] == 0
    assert formats(step, "shared_down_proj", 0) == ["plain"]
    (adding,) = serving(step, "shared_sum", 0)
    assert adding["row_gate"]
    assert adding["residual"]
    assert [
        serving(step, x, 0)[0].get("out_f32") for x in ("router", "shared_gate")
    ] == [True, None]


def test_a_server_gets_each_step_apart(model):
    step = model(MOE, "--list --unfused --ep --tp 2", **FP8)
    fused = {"gated", "quantised", "quantise", "qk_norm", "out_f32", "shared_experts"}
    for operation in step["operations"]:
        assert not any(map(operation["problem"].get, fused))
    (experts,) = serving(step, "experts", 0)
    assert (experts["inter"], experts["local_experts"]) == (128, 2)
    assert not serving(step, "rope", 0)[0]["page_size"]
    assert serving(step, "cache_write", 0)
    assert serving(step, "route", 0)
    assert "num_experts" in model(MOE | {"num_experts": 5}, "--list --ep --tp 2", 2)


def test_steps_on_single_elements_take_the_configs_numbers(model):
    step = model(
        {"model_type": "granite", "logits_scaling": 8, "residual_multiplier": 0.25}
    )
    assert serving(step, "logits")[0]["scale"] == 1 / 8
    assert serving(step, "block_scale", 0)[0]["scale"] == 0.25
    assert serving(model({"model_type": "gemma2"}), "logits")[0]["softcap"] == 30


def test_situ_takes_its_caps_from_the_config(model):
    config = {"model_type": "kimi_linear", "hidden_act": "situ"}
    for given, caps in [
        ({}, (1, 0)),
        ({"activation_situ_beta": 3, "activation_situ_linear_beta": 9}, (3, 9)),
    ]:
        step = model(config | given)
        for problem in serving(step, "gate_up_proj", 0) + serving(step, "experts", 1):
            assert (problem["gate_cap"], problem["up_cap"]) == caps
    assert "hidden_act" in model(DENSE | {"hidden_act": "situ"}, status=2)


def test_what_is_lacking_is_named(model):
    text = {"num_hidden_layers": 4}
    step = model({"model_type": "deepseek_v32", **text})
    assert [gap["layers"] for gap in step["missing"] if "indexer" in gap["what"]] == [
        [0, 1, 2, 3]
    ]
    step = model({"model_type": "qwen3_5", "text_config": text, "vision_config": {}})
    assert step["missing"] == [{"what": "the vision tower", "layers": []}]


@pytest.mark.parametrize(
    ("changes", "flags", "cause"),
    [
        ({"model_type": "novel"}, "", 'model_type is "novel"'),
        ({"hidden_act": "xielu"}, "", 'hidden_act is "xielu"'),
        ({"partial_rotary_factor": 0.5}, "", "partial_rotary_factor is 0.5"),
        ({"use_parallel_residual": True}, "", "use_parallel_residual is true"),
        ({"intermediate_size": 500}, "", "intermediate_size is 500"),
        ({"architectures": ["LlamaBidirectionalModel"]}, "", "architectures"),
        ({}, "--tp 3", "num_attention_heads is 4"),
        ({"quantization_config": GPTQ}, "--tp 2", "desc_act is true"),
        ({"quantization_config": FP8, "head_dim": 32}, "--tp 2", "heads is 4"),
    ],
)
def test_refusals_name_the_key(model, changes, flags, cause):
    assert cause in model(DENSE | changes, f"--list {flags}", 2)


def test_tensors_must_agree_with_the_config(model):
    tensors = {
        f"model.layers.{layer}.{name}.weight": torch.zeros(shape, dtype=torch.bfloat16)
        for layer in (0, 1)
        for name, shape in SHAPES.items()
    }
    save_file(tensors, "model.safetensors")
    assert model(DENSE)["notes"] == []
    for changes, name in [
        ({"num_key_value_heads": 2}, "layers.0.self_attn.k_proj.weight"),
        ({"num_hidden_layers": 3}, "layers.2.self_attn.q_proj.weight"),
        ({"num_hidden_layers": 1}, "layers.1.mlp.down_proj.weight"),
        ({"quantization_config": FP8}, "layers.0.self_attn.q_proj.weight"),
    ]:
        assert name in model(DENSE | changes, status=2)
    Path("model.safetensors").unlink()
    index = {"weight_map": dict.fromkeys(tensors, "model-1.safetensors")}
    Path("model.safetensors.index.json").write_text(json.dumps(index))
    model(DENSE)
    assert "q_proj.weight' has no scales" in model(DENSE, status=2, **FP8)


def test_quantisers_own_tensors_are_accepted(model):
    folders = list(Path(__file__).parents[1].glob("quantised/*"))
    assert folders
    for folder in folders:
        config = json.loads((folder / "config.json").read_text()) | DENSE
        config |= {"intermediate_size": 128, "num_hidden_layers": 1}
        shutil.copyfile(folder / "model.safetensors", "model.safetensors")
        assert "gate_proj" not in str(model(config)["notes"])
        assert "gate_proj" in model(config | {"intermediate_size": 256}, status=2)


def test_tensors_beside_the_matrices_are_held_against_the_config(model):
    shapes = {f"layers.0.{name}": shape for name, shape in SHAPES.items()}
    shapes |= {"embed_tokens": (100, 256), "norm": (256,)}
    shapes |= {"layers.0.post_attention_layernorm": (256,)}
    shapes |= {f"layers.0.self_attn.{side}_norm": (128,) for side in "qk"}
    tensors = {f"model.{name}.weight": torch.zeros(x) for name, x in shapes.items()}
    save_file(tensors, "model.safetensors")
    config = DENSE | {
        "num_hidden_layers": 1,
        "tie_word_embeddings": True,
        "head_dim": 128,
    }
    assert not model(config)["notes"]
    for changes, name in [
        ({"vocab_size": 50}, "embed_tokens"),
        ({"tie_word_embeddings": False}, "lm_head"),
        ({"model_type": "qwen2"}, "q_norm"),
        ({"model_type": "gemma3_text"}, "post_feedforward_layernorm"),
        (
            {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64},
            "q_norm",
        ),
    ]:
        assert f"{name}.weight'" in model(config | changes, status=2)
    os.truncate("model.safetensors", 100_000)
    assert "fully downloaded" in model(config)["notes"][0]
    del tensors["model.norm.weight"]
    save_file(tensors, "model.safetensors")
    assert "'model.norm.weight'" in model(config, status=2)


def test_a_refusal_advises_no_flag_of_another_command(model):
    assert "--" not in model(DENSE, status=2, quant_method="bitsandbytes")
    assert "--" not in model(DENSE | {"alibi": True}, status=2)


def test_attention_commands_read_the_same(model, kernel_gen):
    config = {"model_type": "gemma2", "head_dim": 16}
    (wanted,) = serving(model(config), "attention", 0)
    assert (wanted["softcap"], wanted["window"]) == (50, 4096)
    kernel_gen("paged-attention --model . --page-size 16 --arch gfx1201 -o out")
    assert json.loads(Path("out/manifest.json").read_text())["problem"] == wanted


def test_the_folder_holds_one_whole_model(model, kernel_gen):
    # Its products and its norms coincide, so there are few kernels.
    tiny = {
        **{"model_type": "arcee", "num_attention_heads": 1, "num_hidden_layers": 1},
        **{"hidden_size": 16, "intermediate_size": 16, "vocab_size": 16},
    }
    flags = "--arch gfx1201 -o out"
    listed = model(tiny, f"{flags} --list")
    assert not Path("out").exists()
    checked = model(tiny, f"{flags} --verify")
    assert all(each.pop("verify") for each in checked["operations"])
    assert listed == checked == json.loads(Path("out/model.json").read_text())
    for each in listed["operations"]:
        manifest = json.loads(Path("out", each["bundle"], "manifest.json").read_text())
        assert manifest["problem"] == each["problem"]
        lines = kernel_gen(f"inspect out/{each['bundle']}").stdout.splitlines()
        assert max(map(len, lines)) <= 100

    Path("out/mine.txt").write_text("kept")
    before = sorted(Path("out").rglob("*"))
    model(tiny, f"{flags} --code-object-version 3", 2)
    assert sorted(Path("out").rglob("*")) == before
    names = {
        each["bundle"] for each in model(tiny, f"{flags} --page-size 8")["operations"]
    }
    assert {path.name for path in Path("out").iterdir()} == {
        *names,
        "model.json",
        "mine.txt",
    }
    assert "has no model.json" in model(tiny, "--arch gfx1201 -o .", 2)


def test_every_published_config_is_listed(kernel_gen):
    if "KERNELGEN_TEST_DATA" not in os.environ:
        pytest.skip("KERNELGEN_TEST_DATA is not set")
    data = Path(os.environ["KERNELGEN_TEST_DATA"])
    paths = [*data.glob("configs/*.json"), *data.glob("checkpoints/*")]
    assert paths
    for path in paths:
        result = kernel_gen(f"model {path} --tp 2 --list")
        assert "unknown" not in result.stderr
        assert max(map(len, result.stdout.splitlines())) <= 100
