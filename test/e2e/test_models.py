"""Each model's layer, made narrower, against its module in Transformers."""

import importlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from formats import FAMILIES, as_activations, as_weights, row_errors, run, uneven
from ml_dtypes import bfloat16

BLOCKS = {
    "deepseek_v2": "DeepseekV2Moe",
    "deepseek_v3": "DeepseekV3MoE",
    "deepseek_v32": "DeepseekV32MoE",
    "glm4_moe": "Glm4MoeMoE",
    "gpt_oss": "GptOssMLP",
    "llama4": "Llama4TextMoe",
    "mixtral": "MixtralSparseMoeBlock",
    "olmoe": "OlmoeSparseMoeBlock",
    "qwen3_moe": "Qwen3MoeSparseMoeBlock",
}
PUBLISHED = [
    ("DeepSeek-V3", "deepseek_v3", "fp8_block"),
    ("Kimi-K2-Instruct", "deepseek_v3", "fp8_block"),
    ("Llama-4-Scout-17B-16E-Instruct", "llama4", "plain"),
    ("Mixtral-8x7B-v0.1", "mixtral", "plain"),
    ("Qwen3-235B-A22B", "qwen3_moe", "plain"),
    ("Qwen3-30B-A3B", "qwen3_moe", "plain"),
    ("gpt-oss-120b", "gpt_oss", "mxfp4"),
    ("gpt-oss-20b", "gpt_oss", "mxfp4"),
]
HIDDEN, INTER, TOKENS = 256, 128, 9


class Quantising(torch.overrides.TorchFunctionMode):
    """Quantises what goes into each product but the router's, as a server would."""

    def __init__(self, weights, router):
        super().__init__()
        self.weights, self.router = weights, router

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear and args[1] is not self.router.weight:
            x = as_activations(self.weights, args[0].numpy())
            args = (torch.tensor(x, dtype=torch.float32), *args[1:])
        return function(*args, **(kwargs or {}))


def assign(parameter, values):
    parameter.copy_(torch.tensor(values.astype(np.float32)))


def fill_experts(block, weights, random):
    """Returns the same weights as our tensors."""
    experts = block.experts
    shared = getattr(block, "shared_experts", getattr(block, "shared_expert", None))
    routed = experts.num_experts
    held = routed + (shared.down_proj.in_features // INTER if shared else 0)
    # Where there is a clamp, many sums reach it.
    spread = 4 if hasattr(experts, "limit") else 1
    w1 = uneven(random, held, 2 * INTER, HIDDEN, deviation=spread * HIDDEN**-0.5)
    w2 = uneven(random, held, HIDDEN, INTER, deviation=INTER**-0.5)
    (first, w1), (second, w2) = (
        as_weights(weights, *w) for w in [("w1", w1), ("w2", w2)]
    )
    transposed = experts.down_proj.shape[1:] == (INTER, HIDDEN)
    for parameter, w in [(experts.gate_up_proj, w1), (experts.down_proj, w2)]:
        assign(parameter, w[:routed].swapaxes(1, 2) if transposed else w[:routed])
    if shared:
        assign(shared.gate_proj.weight, np.vstack(w1[routed:, :INTER]))
        assign(shared.up_proj.weight, np.vstack(w1[routed:, INTER:]))
        assign(shared.down_proj.weight, np.hstack(w2[routed:]))
    tensors = first | second
    for ours, theirs in [
        ("w1_bias", "gate_up_proj_bias"),
        ("w2_bias", "down_proj_bias"),
    ]:
        if (bias := getattr(experts, theirs, None)) is not None:
            tensors[ours] = random.standard_normal(bias.shape).astype(bfloat16)
            assign(bias, tensors[ours])
    return tensors


@torch.no_grad()
def run_module(family, config, weights):
    """Writes the narrowed config. Returns our tensors, and the module's output."""
    text = config.get("text_config", config)
    width = "moe_" * ("moe_intermediate_size" in text) + "intermediate_size"
    text.update({"hidden_size": HIDDEN, "num_attention_heads": 4, width: INTER})
    Path("config.json").write_text(json.dumps(config))
    settings = transformers.CONFIG_MAPPING[family].from_dict(config).get_text_config()
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    block = getattr(module, BLOCKS[family])(settings).float().eval()

    random = np.random.default_rng(0)
    tensors = fill_experts(block, weights, random)
    router = block.gate if hasattr(block, "gate") else block.router
    for parameter in router.parameters():
        assign(parameter, random.standard_normal(parameter.shape) * HIDDEN**-0.5)
    if (bias := getattr(router, "e_score_correction_bias", None)) is not None:
        assign(bias, random.uniform(0, 0.3, bias.shape))
        tensors["router_bias"] = bias.numpy()
    tensors["x"] = uneven(random, TOKENS, HIDDEN).astype(bfloat16)
    x = torch.tensor(tensors["x"].astype(np.float32))
    logits = torch.nn.functional.linear(x, router.weight, getattr(router, "bias", None))
    with Quantising(weights, router):
        out = block(x[None])
    out = out[0] if isinstance(out, tuple) else out
    return tensors | {"router_logits": logits.numpy()}, out.reshape(x.shape).numpy()


def published(model):
    if "KERNELGEN_TEST_DATA" not in os.environ:
        pytest.skip("KERNELGEN_TEST_DATA is not set")
    path = Path(os.environ["KERNELGEN_TEST_DATA"], "configs", f"{model}.json")
    return json.loads(path.read_text())


def check(kernel_gen, family, config, weights, arch):
    tensors, expected = run_module(family, config, weights)
    kernel_gen(f"moe --model config.json --arch {arch} -o out")
    assert row_errors(run(kernel_gen, tensors), expected).max() <= 6e-3


@pytest.mark.parametrize(
    ("model", "family", "weights", "arch"),
    [(*row, FAMILIES[-turn % len(FAMILIES)]) for turn, row in enumerate(PUBLISHED, 1)],
)
def test_published_models(kernel_gen, model, family, weights, arch):
    check(kernel_gen, family, published(model), weights, arch)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("deepseek_v2", {"topk_method": "greedy"}),
        (
            "deepseek_v2",
            {"topk_method": "group_limited_greedy", "n_group": 8, "topk_group": 3},
        ),
        ("deepseek_v32", {}),
        ("glm4_moe", {}),
        ("olmoe", {}),
    ],
)
def test_other_families(kernel_gen, family, changes):
    config = transformers.CONFIG_MAPPING[family](num_experts_per_tok=6, **changes)
    check(kernel_gen, family, json.loads(config.to_json_string()), "plain", "gfx942")


VARIANTS = {
    "deepseek_v4": (
        "DeepseekV4SparseMoeBlock",
        {"mlp_layer_types": ["moe"] * 43, "swiglu_limit": 1.0},
        "--clamp 1 --scoring sqrtsoftplus --router-bias --route-scale 1.5",
    ),
    "nemotron_h": (
        "NemotronHMoE",
        {"moe_shared_expert_intermediate_size": 2 * INTER},
        "--ungated --act relu2 --scoring sigmoid --router-bias",
    ),
    "qwen2_moe": (
        "Qwen2MoeSparseMoeBlock",
        {"shared_expert_intermediate_size": 3 * INTER // 2},
        "--shared-gate --no-renormalize",
    ),
}


@pytest.mark.parametrize("family", VARIANTS)
@torch.no_grad()
def test_layers_that_flags_describe(kernel_gen, family):
    name, changes, flags = VARIANTS[family]
    count = "num_experts" if family == "qwen2_moe" else "n_routed_experts"
    sizes = {"hidden_size": HIDDEN, "moe_intermediate_size": INTER, count: 8}
    settings = transformers.CONFIG_MAPPING[family](
        num_experts_per_tok=3, **sizes, **changes
    )
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    block = getattr(module, name)(settings, *[0] * (family == "deepseek_v4")).eval()
    torch.manual_seed(0)
    for each in block.state_dict().values():
        each.copy_((torch.randn(each.shape) / each.shape[-1] ** 0.5).bfloat16())

    # The shared MLP is cut into experts, of which the last is padded with zeros.
    shared = getattr(block, "shared_experts", None) or block.shared_expert
    width = shared.down_proj.in_features

    def cut(weight):
        padded = torch.nn.functional.pad(weight, (0, 0, 0, -width % INTER))
        return padded.unflatten(0, (-1, INTER))

    halves = [
        cut(x.weight)
        for n, x in shared.named_children()
        if n in ("gate_proj", "up_proj")
    ]
    routed = getattr(block.experts, "up_proj" if len(halves) == 1 else "gate_up_proj")
    x = torch.randn(TOKENS, HIDDEN).bfloat16().float()
    tensors = {
        "x": x,
        "w1": torch.cat([routed, torch.cat(halves, 1)]),
        "w2": torch.cat([block.experts.down_proj, cut(shared.down_proj.weight.T).mT]),
    }
    tensors = {n: each.numpy().astype(bfloat16) for n, each in tensors.items()}
    tensors["router_logits"] = (x @ block.gate.weight.T).numpy()
    if family == "qwen2_moe":
        tensors["shared_logits"] = block.shared_expert_gate(x)[:, 0].numpy()
    else:
        tensors["router_bias"] = block.gate.e_score_correction_bias.numpy()

    layer = f"--hidden {HIDDEN} --inter {INTER} --experts 8 --topk 3 --tile 16x64x64"
    kernel_gen(
        f"moe {layer} --shared-experts {len(halves[0])} {flags} --arch gfx1201 -o out"
    )
    assert row_errors(run(kernel_gen, tensors), block(x[None])[0].numpy()).max() <= 6e-3


def test_padded_shards_add_up_to_the_layer(kernel_gen):
    tensors, expected = run_module("gpt_oss", published("gpt-oss-20b"), "mxfp4")
    note = kernel_gen("moe --model config.json --tp 3 --arch gfx950 -o out").stderr
    assert "Pad 128 to 192" in note
    assert "w2_bias" in note
    axes = {"w1": 1, "w1_scale": 1, "w1_bias": 1, "w2": 2, "w2_scale": 2}
    total = 0
    for rank in range(3):
        shard = tensors | {"w2_bias": tensors["w2_bias"] * bfloat16(rank == 0)}
        for name, axis in axes.items():
            parts = np.split(tensors[name], 2, axis)
            shard[name] = [*parts, np.zeros_like(parts[0])][rank]
        total += run(kernel_gen, shard)
    assert row_errors(total, expected).max() <= 6e-3
