"""Each family's decode step against its model in Transformers."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from conftest import ROOT
from torch.nn import functional
from transformers.masking_utils import eager_mask

ROWS = re.findall(r'modelType = "(\w+)"', (ROOT / "lib/Model/Families.cpp").read_text())
# Transformers reads it as deepseek_v3.
FAMILIES = [family for family in ROWS if family != "kimi_k2"]
# What a family needs before it can be built: a width of ours, or a top-k.
NEEDS = {
    "deepseek_v2": {"num_experts_per_tok": 6, "moe_intermediate_size": 1408},
    "dots1": {"n_routed_experts": 8, "num_experts_per_tok": 2, "n_shared_experts": 1},
    "glm4_moe": {"head_dim": 128},
    "hunyuan_v1_dense": {"head_dim": 128},
    "helium": {"head_dim": 16},
    "ministral": {"head_dim": 128},
    "step3p5": {
        "layer_types": ["full_attention", "sliding_attention"] * 3,
        "num_hidden_layers": 6,
        "sliding_window": 512,
        "num_sliding_attention_heads": 96,
        "partial_rotary_factors": [0.5, 1.0] * 3,
    },
}
GEMMA_MOE = {
    "enable_moe_block": True,
    "num_experts": 8,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 2,
    "hidden_size_per_layer_input": 0,
}
CASES = [(family, NEEDS.get(family, {})) for family in FAMILIES] + [
    ("gemma4_text", GEMMA_MOE),
    ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False}),
    ("glm4_moe", {"head_dim": 128, "use_qk_norm": True}),
    ("gemma", {"hidden_act": "gelu"}),
    ("ernie4_5_moe", {"moe_layer_interval": 2, "moe_layer_end_index": 3}),
    ("minimax_m2", {"rotary_dim": 64}),
    ("phi3", {"partial_rotary_factor": 0.75}),
]
SMALL = {
    **{"hidden_size": 64, "intermediate_size": 32, "intermediate_size_mlp": 48},
    **{"moe_intermediate_size": 16, "shared_expert_intermediate_size": 32},
    **{"moe_shared_expert_intermediate_size": 32, "share_expert_dim": 16},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 64},
    **{"moe_num_experts": 16},
    **{"num_experts": 16, "num_local_experts": 16, "n_routed_experts": 16},
    **{"sliding_window": 3, "attention_chunk_size": 4, "num_hidden_layers": 6},
    **{"vocab_size_per_layer_input": 64, "mamba_num_heads": 8, "chunk_size": 8},
    **{"linear_num_key_heads": 1, "linear_num_value_heads": 1, "linear_num_heads": 1},
}
# Parts of operations that the report names as missing.
LACKED = "indexer|compressor|per_layer"
TOKENS = 6
SCORES = {
    "softmax": lambda x: x.softmax(1),
    "sigmoid": torch.sigmoid,
    "sqrtsoftplus": lambda x: functional.softplus(x).sqrt(),
}
ACTIVATIONS = {
    "silu": functional.silu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "relu2": lambda x: x.relu().square(),
}


def completed(family, given):
    return transformers.CONFIG_MAPPING[family](**json.loads(json.dumps(given)))


def model_of(config):
    if config.model_type == "step3p5":
        return transformers.Step3p7TextModel(config)
    return transformers.AutoModel.from_config(config)


def step_of(kernel_gen, config):
    Path("config.json").write_text(json.dumps(config))
    result = kernel_gen("model config.json --list --json")
    assert "unknown" not in result.stderr
    return json.loads(result.stdout)


def uses_in(step, layer, *kinds):
    return [
        (operation["problem"], use)
        for operation in step["operations"]
        for use in operation["uses"]
        if layer in use["layers"] and operation["kind"] in kinds
    ]


def as_loaded(module):
    """Transformers renames some of a checkpoint's modules, and joins others."""
    for stored, loaded in [
        ("router.layer", "router"),
        ("block_sparse_moe.gate", "mlp.gate"),
        ("block_sparse_moe.shared", "mlp.shared"),
        ("moe.gate", "mlp.gate"),
        ("self_attn.f_", "self_attn.forget_gate.f_"),
    ]:
        module = module.replace(stored, loaded)
    return module


@pytest.mark.parametrize(("family", "given"), CASES)
def test_absent_keys_take_the_defaults(kernel_gen, family, given):
    saved = json.loads(completed(family, given).to_json_string(use_diff=False))
    sparse = step_of(kernel_gen, {"model_type": family, **given})
    assert sparse["operations"] == step_of(kernel_gen, saved)["operations"]


def check_products(step, number, layer):
    matrices = {
        name.removesuffix(".weight"): weight.shape
        for name, weight in layer.named_parameters()
        if name.endswith(".weight") and weight.ndim == 2 and not re.search(LACKED, name)
    }
    for problem, use in uses_in(step, number, "gemm"):
        shapes = [matrices.pop(as_loaded(module)) for module in use["modules"]]
        assert sum(rows for rows, _ in shapes) == problem["n"]
        assert {cols for _, cols in shapes} == {problem["k"]}
    for problem, use in uses_in(step, number, "head-gemm"):
        if use["role"] == "o_a_proj":
            rows = problem["heads"] * problem["n"]
            assert matrices.pop(use["modules"][0]) == (rows, problem["k"])
    stacks = [w for n, w in layer.named_parameters() if n.endswith("experts.down_proj")]
    experts = [problem for problem, _ in uses_in(step, number, "moe")]
    assert len(stacks) == len(experts)
    for stack, moe in zip(stacks, experts, strict=True):
        assert stack.shape[0] == moe["experts"]
        assert sorted(stack.shape[1:]) == sorted([moe["hidden"], moe["inter"]])
        # All that is left are the shared experts.
        each = moe["hidden"] * moe["inter"] * (2 if moe.get("ungated") else 3)
        left = sum(matrices.pop(name).numel() for name in list(matrices))
        assert left == each * moe["shared_experts"]
    assert not matrices


def check_norms(step, number, layer):
    theirs = []
    for name, norm in layer.named_modules():
        kind = type(norm).__name__
        if "RMSNorm" not in kind or re.search(f"{LACKED}|_hc|mixer.norm|o_norm", name):
            continue
        if "Gated" in kind:
            continue
        weight = getattr(norm, "weight", None)
        x = torch.full((1, 8 if weight is None else len(weight)), 1e-3)
        if weight is not None:
            weight.fill_(1)
        # A factor of 1 or 2 and the epsilon show in this one number.
        theirs += [norm(x)[0, 0].item()] * (2 if name.endswith("qk_norm") else 1)
    ours = []
    for problem, _ in uses_in(step, number, "rms-norm", "rope", "mla-rope"):
        count = 2 * problem.get("qk_norm", 0) + problem.get("norm", 0)
        count += problem["kind"] == "rms-norm"
        factor = 1 + problem.get("unit_offset", 0)
        ours += [factor * 1e-3 / (1e-6 + problem.get("eps", 0)) ** 0.5] * count
    assert sorted(ours) == pytest.approx(sorted(theirs), rel=1e-4)


def weights_of(moe, logits, bias):
    """Each expert's routing weight, as the manual defines it."""
    router = moe["router"]
    scores = SCORES[router["scoring"]](logits)
    assert router["bias"] == (bias is not None)
    ranks = (scores if bias is None else scores + bias).unflatten(
        1, (router["groups"], -1)
    )
    best = ranks.topk(1 if bias is None else 2).values.sum(2)
    losers = best.argsort(descending=True)[:, router["top_groups"] :]
    ranks = ranks + torch.zeros_like(best).scatter(1, losers, -torch.inf)[..., None]
    picks = ranks.flatten(1).topk(moe["topk"]).indices
    weights = scores * torch.zeros_like(scores).scatter(1, picks, 1)
    return (
        router["scale"]
        * weights
        / (weights.sum(1, True) if router["renormalize"] else 1)
    )


def check_experts(step, number, layer):
    """test_models.py runs gpt-oss's and Llama-4's, whose layouts are their own."""
    block = getattr(layer, "mlp", getattr(layer, "mixer", None))
    if not hasattr(block, "gate") or hasattr(block.gate, "tid2eid"):
        return
    ((moe, _),) = uses_in(step, number, "moe")
    tensors = block.state_dict()
    for tensor in tensors.values():
        tensor.normal_(std=0.3)
    bias = next((t for name, t in tensors.items() if "correction" in name), None)
    bias = bias if bias is None else bias.flatten()
    # Large enough to reach a clamp.
    x = 3 * torch.randn(TOKENS, moe["hidden"])
    act = ACTIVATIONS[moe["activation"]]
    limit = moe.get("clamp") or torch.inf

    def expert(w1, w2):
        if moe.get("ungated"):
            return act(x @ w1.T) @ w2.T
        gate, up = (x @ w1.T).chunk(2, 1)
        return (act(gate.clamp(max=limit)) * up.clamp(-limit, limit)) @ w2.T

    weights = weights_of(moe, x @ block.gate.weight.T, bias)
    first = tensors["experts.up_proj" if moe.get("ungated") else "experts.gate_up_proj"]
    ours = sum(
        weight[:, None] * expert(w1, w2)
        for weight, w1, w2 in zip(
            weights.T, first, block.experts.down_proj, strict=True
        )
    )
    if moe["shared_experts"]:
        *w1, w2 = (t for n, t in tensors.items() if re.match(r"shared_experts?\.", n))
        gate = block.shared_expert_gate(x).sigmoid() if moe.get("shared_gate") else 1
        ours += gate * expert(torch.cat(w1), w2)
    torch.testing.assert_close(ours, block(x[None])[0], rtol=1e-3, atol=1e-2)


def check_activation(step, number, layer):
    for problem, use in uses_in(step, number, "gemm"):
        if use["role"] in ("gate_up_proj", "up_proj"):
            mlp = layer.get_submodule(use["modules"][0].partition(".")[0])
            theirs = getattr(mlp, "act_fn", None) or mlp.activation_fn
            x = torch.linspace(-3, 3, 13)
            torch.testing.assert_close(ACTIVATIONS[problem["out_act"]](x), theirs(x))


def check_rope(step, number, q):
    """`q` is one vector at each position."""
    first, last = q[0, 0, 0], q[0, 0, -1]
    ropes = uses_in(step, number, "rope")
    if not ropes:
        torch.testing.assert_close(first, last)
        return
    rope = ropes[0][0]
    width = rope["rotary_dim"]
    torch.testing.assert_close(first[width:], last[width:])
    pairs = (-1, 2) if rope["interleaved"] else (2, -1)
    lengths = [x[:width].view(pairs).norm(dim=pairs.index(2)) for x in (first, last)]
    torch.testing.assert_close(*lengths, rtol=1e-3, atol=1e-5)
    assert not torch.allclose(first[:width], last[:width])


def check_attention(step, number, seen):
    ours = uses_in(step, number, "paged-attention", "mla")
    assert len(ours) == (number in seen)
    if not ours:
        return
    problem = ours[0][0]
    q, k, v, mask, options = seen[number]
    assert problem["heads"] == q.shape[1]
    assert problem["scale"] == pytest.approx(options["scaling"])
    if problem["kind"] == "mla":
        return
    assert (problem["kv_heads"], problem["head_dim"]) == (k.shape[1], k.shape[3])
    assert problem["value_dim"] == v.shape[3]
    assert problem.get("softcap", 0) == (options.get("softcap") or 0)
    assert problem["sinks"] == (options.get("s_aux") is not None)
    visible = TOKENS % (problem.get("chunk") or TOKENS + 1)
    assert min(problem["window"] or TOKENS, visible) == (mask[0, 0, -1] == 0).sum()
    check_rope(step, number, q)


def check_recurrence(step, number, layer):
    """test_delta_rule.py runs these layers' kernels."""
    theirs = [m for m in layer.modules() if "Delta" in type(m).__name__]
    ours = [p for p, _ in uses_in(step, number, "causal-conv", "delta-rule")]
    assert len(ours) == 2 * len(theirs)
    for module in theirs:
        conv, rule = sorted(ours, key=lambda problem: problem["kind"])
        norm = getattr(module, "norm", None) or module.o_norm
        assert module.conv1d.weight.shape == (conv["channels"], 1, conv["taps"])
        assert (len(norm.weight), norm.activation) == (rule["v_dim"], rule["norm_gate"])
        assert norm.variance_epsilon == pytest.approx(rule["eps"])
        decays = rule["v_heads"] * (rule["k_dim"] if rule["channel_decay"] else 1)
        assert len(getattr(module, "forget_gate", module).dt_bias) == decays


def run(model):
    """Gives what each layer's attention is called with."""
    seen = {}

    def record(module, q, k, v, mask=None, **options):
        seen[module.layer_idx] = (q, k, v, options.get("attention_mask", mask), options)
        return q.new_zeros(1, TOKENS, q.shape[1], v.shape[3]), None

    transformers.AttentionInterface.register("record", record)
    transformers.AttentionMaskInterface.register("record", eager_mask)
    model.config._attn_implementation = "record"
    # With one token throughout and no attention, only rope tells positions apart.
    for module in model.modules():
        if re.search("DeltaNet|Mamba2Mixer|DeltaAttention", type(module).__name__):
            module.register_forward_hook(
                lambda _m, _in, out: (
                    out * 0 if torch.is_tensor(out) else (out[0] * 0, *out[1:])
                )
            )
    model(torch.full((1, TOKENS), 5), use_cache=False)
    return seen


@pytest.mark.parametrize(("family", "given"), CASES)
@torch.no_grad()
def test_each_layer_is_that_of_the_model(kernel_gen, family, given):
    usual = completed(family, given).to_dict()
    small = given | {key: size for key, size in SMALL.items() if usual.get(key)}
    if "kv_lora_rank" in usual or family == "deepseek_v4":
        del small["num_key_value_heads"]
        small |= {"num_key_value_heads": 4} if "kv_lora_rank" in usual else {}
    small |= {"pad_token_id": 0}
    step = step_of(kernel_gen, {"model_type": family, **small})
    torch.manual_seed(0)
    model = model_of(completed(family, small)).eval()
    assert step["layers"] == len(model.layers)
    seen = {} if family == "deepseek_v4" else run(model)
    for number, layer in enumerate(model.layers):
        check_products(step, number, layer)
        check_norms(step, number, layer)
        check_attention(step, number, seen)
        check_activation(step, number, layer)
        check_experts(step, number, layer)
        check_recurrence(step, number, layer)
