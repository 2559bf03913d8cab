"""Whole models on our kernels, against their eager selves in f32."""

import collections
import contextlib
import copy
import functools

import kernelgen.transformers
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from kernelgen.torch import emulate
from safetensors.torch import load_file, save_file

from .plain import DEVICE, assert_rows_close

LAYERS = 2
COMMON = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.06,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
ROUTED = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 64}
FAMILIES = {
    "qwen3_moe": ROUTED | {"moe_intermediate_size": 64},
    "mixtral": ROUTED,
    "gpt_oss": ROUTED | {"sliding_window": 4, "swiglu_limit": 1.0},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "q_lora_rank": 64,
        "kv_lora_rank": 32,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "n_group": 2,
        "topk_group": 1,
        "first_k_dense_replace": 0,
    },
}
each_family = pytest.mark.parametrize("family", FAMILIES)
pytestmark = pytest.mark.usefixtures("launches", "one_plan")
# Each shape of these is a build, so test_whole_models.py has them, on few shapes.
use = functools.partial(
    kernelgen.transformers.use, leave=["linear", "norm", "rope", "routing"]
)


@pytest.fixture
def one_plan(monkeypatch):
    """Builds take most of these tests' time, and any plan serves every size."""
    build, choices = kernelgen.compile, {"gemm": {"m": 1}, "moe": {"tile": "16x64x128"}}

    def build_one(kernel, **options):
        if kernel == "attention" and options["head_dim"] == 64:
            options["tile"] = "64x64x64"
        return build(kernel, **options | choices.get(kernel, {}))

    monkeypatch.setattr(kernelgen, "compile", build_one)


def build(family, kind=transformers.AutoModelForCausalLM, **changes):
    settings = COMMON | FAMILIES.get(family, {}) | changes
    config = transformers.AutoConfig.for_model(family, **settings)
    model = kind.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    for name, parameter in model.named_parameters():
        if name.endswith(("sinks", "proj_bias")):
            parameter.normal_(std=1 if name.endswith("sinks") else 0.1)
    return model.eval().half()


def pair(*arguments, **changes):
    """Ours in fp16, and the same weights eagerly in f32 on the CPU."""
    model = build(*arguments, **changes)
    eager = copy.deepcopy(model).float()
    return use(model.to(DEVICE)), eager


def batch(*masks):
    mask = torch.tensor([[int(digit) for digit in row] for row in masks])
    return {"input_ids": torch.randint(1, 96, mask.shape), "attention_mask": mask}


def moved(inputs):
    return {name: tensor.to(DEVICE) for name, tensor in inputs.items()}


@contextlib.contextmanager
def same_side_of_ties(ours, eager):
    """Rounding may tip a router. The eager model, which runs second, then follows."""
    choices = collections.deque()

    def follow(_, arguments):
        x, ids, weights = arguments
        our_ids, our_weights = (each.cpu() for each in choices.popleft())
        same = (ids.sort().values == our_ids.sort().values).all(-1, keepdim=True)
        return x, ids.where(same, our_ids), weights.where(same, our_weights)

    def note(_, arguments):
        choices.append(arguments[1:])

    with contextlib.ExitStack() as hooks:
        for model, hook in [(ours, note), (eager, follow)]:
            for module in model.modules():
                if hasattr(module, "gate_up_proj"):
                    hooks.enter_context(module.register_forward_pre_hook(hook))
        yield


def check(ours, eager, inputs):
    real = inputs["attention_mask"].bool()
    with same_side_of_ties(ours, eager):
        out, expected = ours(**moved(inputs))[0].cpu(), eager(**inputs)[0]
    assert out.isfinite().all()
    assert_rows_close(out[real], expected[real])


@each_family
def test_logits(family, launches):
    ours, eager = pair(family)
    check(ours, eager, batch("1" * 11, "1" * 11))
    check(ours, eager, batch("0001111111", "1111111100", "1" * 10, "0" * 10))
    # A last query that is padding takes a launch of its own.
    assert launches == {"attention": 3 * LAYERS, "moe": 2 * LAYERS}


def test_gemma2_gets_its_soft_cap():
    changes = {
        "head_dim": 64,
        "query_pre_attn_scalar": 4,
        "attn_logit_softcapping": 1.0,
    }
    check(*pair("gemma2", **changes), batch("1" * 11, "00111111111"))


@pytest.mark.parametrize(
    ("family", "cache", "masks"),
    [
        ("qwen3_moe", "dynamic", ["11111"]),
        ("qwen3_moe", "static", ["11111"]),
        ("mixtral", "dynamic", ["11011", "01111"]),
        ("deepseek_v3", "dynamic", ["00111", "11111"]),
        ("gpt_oss", "dynamic", ["001", "111"]),
        ("gpt_oss", "static", ["01", "11"]),
        ("qwen3_moe", "dynamic", ["11100", "11111"]),
        ("qwen3_moe", "static", ["01110", "10000"]),
        ("gpt_oss", "dynamic", ["111100", "111111"]),
        ("gpt_oss", "static", ["110", "100"]),
    ],
)
def test_generate(family, cache, masks, launches):
    ours, eager = pair(family)
    inputs, steps = batch(*masks), 5
    options = {
        "max_new_tokens": steps,
        "output_logits": True,
        "return_dict_in_generate": True,
        "disable_compile": True,
    }

    def our_token(row, earlier):
        return [actual.sequences[row, len(earlier)].item()]

    with same_side_of_ties(ours, eager):
        actual = ours.generate(**moved(inputs), cache_implementation=cache, **options)
        expected = eager.generate(
            **inputs, prefix_allowed_tokens_fn=our_token, **options
        )
    assert_rows_close(torch.stack(actual.logits), torch.stack(expected.logits))
    again = any(mask.endswith("0") for mask in masks)
    assert launches == {
        "attention": (1 + again) * LAYERS,
        "paged-attention": (steps - 1) * LAYERS,
        "moe": steps * LAYERS,
    }


def test_a_padded_model_compiles_without_a_break():
    ours, inputs = pair("gpt_oss")[0], moved(batch("0011111", "1111110"))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_rows_close(compiled(**inputs).logits, ours(**inputs).logits, 1e-3)


def test_a_compiled_decode_step_serves_every_position():
    ours, inputs = pair("qwen3_moe")[0], moved(batch("011", "111"))
    options = {"max_new_tokens": 4, "cache_implementation": "static"}
    expected = ours.generate(**inputs, disable_compile=True, **options)
    graphs = []

    def note(graph, _):
        graphs.append(graph)
        return graph

    config = transformers.CompileConfig(fullgraph=True, backend=note, mode=None)
    config._compile_all_devices = True
    assert ours.generate(**inputs, compile_config=config, **options).equal(expected)
    assert len(graphs) == 1


def test_a_mask_that_no_layer_uses_is_not_refused():
    sizes = {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
    ours, eager = pair("qwen2_moe", num_experts=4, **ROUTED, **sizes)
    check(ours, eager, batch("00111", "11111"))


def test_a_window_on_both_sides():
    tokens = dict.fromkeys(["cls_token_id", "sep_token_id"])
    ours, eager = pair(
        "modernbert",
        transformers.AutoModel,
        num_attention_heads=2,
        local_attention=4,
        **tokens,
    )
    check(ours, eager, batch("1" * 9, "111111000"))


def test_chunks():
    changes = {"head_dim": 64, "attention_chunk_size": 3, "moe_layers": []}
    ours, eager = pair("llama4_text", intermediate_size_mlp=64, **changes)
    check(ours, eager, batch("0111111", "1111100"))
    inputs = batch("01111", "11111")
    options = {"max_new_tokens": 4, "cache_implementation": "dynamic"}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    actual = ours.generate(**moved(inputs), **options).logits
    expected = eager.generate(**inputs, **options).logits
    assert_rows_close(torch.stack(actual), torch.stack(expected))


def test_an_encoder(launches):
    ours, eager = pair("bert", transformers.AutoModel, num_attention_heads=2)
    check(ours, eager, batch("11111", "11111"))
    check(ours, eager, batch("11100", "10111"))
    assert launches == {"attention": 2 * LAYERS}


def test_transposed_weights_are_laid_out_once_and_still_save(tmp_path):
    ours, eager = pair("gpt_oss")
    assert ours.model.layers[0].mlp.experts.down_proj.mT.is_contiguous()
    save_file(ours.state_dict(), tmp_path / "state")
    same = {"rtol": 0, "atol": 0, "check_dtype": False}
    torch.testing.assert_close(
        load_file(tmp_path / "state"), eager.state_dict(), **same
    )
    ours.save_pretrained(tmp_path)
    assert "kernelgen" not in (tmp_path / "config.json").read_text()
    names = dict.fromkeys(
        ["attn_implementation", "experts_implementation"], "kernelgen"
    )
    loaded = type(ours).from_pretrained(tmp_path, dtype=torch.float16, **names)
    torch.testing.assert_close(loaded.state_dict(), eager.state_dict(), **same)
    check(loaded.to(DEVICE), eager, batch("11111"))


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("output_attentions", {"output_attentions": True}),
        ("attention_mask", {"attention_mask": torch.zeros(1, 1, 6, 6)}),
        ("attention_mask", {"position_ids": torch.tensor([[0, 1, 2, 0, 1, 2]])}),
    ],
)
def test_an_unsupported_call_raises(name, keywords):
    ours, _ = pair("mixtral")
    keywords = {
        key: value.to(DEVICE) if torch.is_tensor(value) else value
        for key, value in keywords.items()
    }
    with pytest.raises(NotImplementedError, match=f"'{name}'"):
        ours(batch("1" * 6)["input_ids"].to(DEVICE), use_cache=False, **keywords)


@pytest.mark.parametrize(
    ("name", "family", "changes", "mask"),
    [
        ("attention_mask", "gpt_oss", {}, "1100111"),
        ("dropout", "mixtral", {"attention_dropout": 0.1}, "111"),
    ],
)
def test_an_unsupported_mask_or_mode_raises(name, family, changes, mask):
    ours, _ = pair(family, **changes)
    with pytest.raises(NotImplementedError, match=f"'{name}'"):
        ours.train()(**moved(batch(mask)))


def test_f32_raises():
    with pytest.raises(TypeError, match="load the model as bfloat16 or float16"):
        use(build("mixtral").float())
    dense = build("gpt2").float().to(DEVICE)
    with pytest.raises(TypeError, match="load the model as bfloat16 or float16"):
        use(dense)
    with torch.autocast(DEVICE.type, torch.float16):
        assert use(dense)(**moved(batch("11")))[0].isfinite().all()
    with pytest.raises(TypeError, match="load the model as bfloat16 or float16"):
        dense(**moved(batch("11")))


@pytest.mark.parametrize(
    ("text", "family", "changes"),
    [
        ("AttentionInterface", "bloom", {}),
        ("head-dim is 520", "gpt_oss", {"head_dim": 520}),
    ],
)
def test_what_cannot_be_switched_is_left_alone(text, family, changes):
    model, inputs = build(family, **changes), batch("111")
    expected, settings = model(**inputs).logits, dict(vars(model.config))
    # The refusal needs no target.
    with emulate(None), pytest.raises((NotImplementedError, ValueError), match=text):
        use(model.train())
    assert vars(model.config) == settings
    assert all(module.training for module in model.modules())
    assert all(weight.is_contiguous() for weight in model.parameters())
    assert model.eval()(**inputs).logits.equal(expected)


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("an activation", {"hidden_act": "relu"}),
        ("multiple of 8", {"intermediate_size": 60}),
    ],
)
def test_experts_that_the_kernel_lacks_stay_with_pytorch(text, changes, launches):
    ours, eager = pair("mixtral", **changes)
    check(ours, eager, batch("111"))
    assert launches == {"attention": LAYERS}
    assert (
        text in kernelgen.transformers.report(ours).left["model.layers.1.mlp.experts"]
    )


def test_a_model_that_takes_no_tokens_is_switched(launches):
    sizes = {"image_size": 8, "patch_size": 4, "num_attention_heads": 2}
    ours, eager = pair("vit", transformers.AutoModel, **sizes)
    pixels = torch.randn(1, 3, 8, 8)
    assert_rows_close(ours(pixels.half().to(DEVICE))[0], eager(pixels)[0])
    assert launches == {"attention": LAYERS}


def test_pretrained_gpt2(launches):
    name = "openai-community/gpt2"
    try:
        hf_hub_download(name, "config.json")
    except LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached")
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        "The Eiffel Tower is located in the city of", return_tensors="pt"
    )
    model = transformers.GPT2LMHeadModel.from_pretrained(
        name, attn_implementation="eager"
    )
    model, inputs, steps = model.to(DEVICE), moved(inputs), 3

    def run():
        text = model.generate(**inputs, max_new_tokens=steps, pad_token_id=0)
        return model(**inputs).logits.float(), text.tolist()

    expected, text = run()
    model.half()
    rounding = (model(**inputs).logits - expected).abs().max()
    assert not launches
    use(model)
    logits, our_text = run()
    assert (logits - expected).abs().max() <= 1.5 * rounding
    assert our_text == text
    layers = model.config.n_layer
    assert launches == {
        "attention": 2 * layers,
        "paged-attention": (steps - 1) * layers,
    }
