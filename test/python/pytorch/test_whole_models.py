"""`use` with every kind of layer. The models share shapes, since each is a build."""

import copy

import pytest
import torch
import transformers
from kernelgen.torch import emulate
from kernelgen.transformers import report, use
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode

from .plain import DEVICE, assert_rows_close
from .test_transformers import LAYERS, batch, build, check, moved, one_plan  # noqa: F401

pytestmark = pytest.mark.usefixtures("launches", "one_plan")
# o and down then have one shape, as qkv and the logits have.
SIZES = {"head_dim": 64, "intermediate_size": 256, "vocab_size": 512}


def random(family="qwen3", **changes):
    model = build(family, **SIZES | changes)
    for name, parameter in model.named_parameters():
        if name.endswith(("norm.weight", "bias")):
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    return model


def pair(*arguments, **changes):
    model = random(*arguments, **changes)
    eager = copy.deepcopy(model).float()
    return use(model.to(DEVICE)), eager


def held_bytes(model):
    storages = (weight.untyped_storage() for weight in model.parameters())
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


def assert_follows(eager, prompt, tokens, logprobs):
    expected = eager(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    chosen = expected.log_softmax(-1)[range(len(tokens)), tokens]
    torch.testing.assert_close(torch.tensor(logprobs), chosen, rtol=0, atol=0.02)


class Arithmetic(TorchDispatchMode):
    """Notes the operators of PyTorch's own that compute or copy floats."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out = operator(*args, **kwargs or {})
        is_float = torch.is_tensor(out) and out.is_floating_point()
        if is_float and operator.namespace == "aten" and not operator.is_view:
            self.names.append(operator.__name__)
        return out


def test_a_decode_step_leaves_only_the_embedding_to_pytorch(launches):
    (ours, eager), tokens = pair(), batch("1" * 6, "1" * 6)["input_ids"]
    cache = transformers.DynamicCache(config=ours.config)
    ours(tokens[:, :5].to(DEVICE), cache=cache)
    launches.clear()
    with Arithmetic() as theirs:
        logits = ours(tokens[:, 5:].to(DEVICE), cache=cache).logits
    assert_rows_close(logits, eager(tokens).logits[:, 5:])
    assert theirs.names == ["embedding.default"]
    assert launches == {
        "rms-norm": 2 * LAYERS + 1,
        "gemm": 4 * LAYERS + 1,
        "rope": LAYERS,
        "paged-attention": LAYERS,
    }
    assert list(report(ours).left) == ["model.embed_tokens"]


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("gemma", {}),
        ("qwen2", {}),
        ("mistral", {"sliding_window": None}),
        ("mixtral", {"intermediate_size": 64}),
        ("qwen3_moe", {"norm_topk_prob": True}),
    ],
)
def test_a_known_family(family, changes, launches):
    ours, eager = pair(family, **changes)
    check(ours, eager, batch("0011111", "1111111"))
    assert launches["rope"] == LAYERS
    assert launches["route"] == launches["moe"]
    assert list(report(ours).left) == ["model.embed_tokens"]


def test_edits_after_use_take_effect():
    def edit(model):
        layer, rotary = model.model.layers[0], model.model.rotary_emb
        for module in layer.self_attn.o_proj, layer.self_attn.v_proj:
            module.bias = torch.nn.Parameter(torch.ones_like(module.weight[:, 0]) / 64)
            yield
        layer.input_layernorm.variance_epsilon = 0.1
        yield
        rotary.attention_scaling = 1.5
        yield
        rotary.inv_freq /= 8
        yield
        layer.mlp.gate.norm_topk_prob = False
        yield

    ours, eager = pair("qwen3_moe", norm_topk_prob=True)
    tokens = batch("1" * 5)["input_ids"]
    ours(tokens.to(DEVICE))
    for _ in zip(edit(ours), edit(eager), strict=True):
        assert_rows_close(ours(tokens.to(DEVICE)).logits, eager(tokens).logits)


@pytest.mark.parametrize(
    ("masks", "options"),
    [
        (["0111", "1111"], {}),
        (["111"], {"num_beams": 2}),
        (["111"], {"cache_implementation": "static", "disable_compile": True}),
    ],
)
def test_generate(masks, options):
    (ours, eager), inputs = pair(), batch(*masks)
    options = options | {"max_new_tokens": 3, "return_dict_in_generate": True}
    actual = ours.generate(**moved(inputs), output_logits=True, **options)
    expected = eager.generate(**inputs, output_logits=True, **options)
    assert actual.sequences.cpu().equal(expected.sequences)
    assert_rows_close(torch.stack(actual.logits), torch.stack(expected.logits))


def test_a_cache_outgrows_its_room_and_a_position_its_table():
    ours, eager = pair(num_hidden_layers=1)
    keys, values = torch.randn(2, 1, 2, 203, 64).half()
    caches = [transformers.DynamicCache() for _ in range(2)]
    caches[0].update(keys.to(DEVICE), values.to(DEVICE), 0)
    caches[1].update(keys.float(), values.float(), 0)
    for count, first in (1, 203), (1, 204), (60, 5000), (1, -3), (1, 7):
        inputs = {"input_ids": torch.randint(1, 96, (1, count))}
        inputs["position_ids"] = torch.arange(first, first + count)[None]
        out = ours(**moved(inputs), cache=caches[0], logits_to_keep=1).logits
        assert_rows_close(out, eager(**inputs, cache=caches[1]).logits[:, -1:])
        if first == 203:
            caches = copy.deepcopy(caches)
        if first == -3:
            for cache in caches:
                cache.crop(-2)
    assert_rows_close(caches[0].layers[0].keys, caches[1].layers[0].keys)


@pytest.mark.parametrize("leave", [[], ["rope"]], ids=["in place", "gathered"])
def test_generate_batch(leave, launches):
    model = random()
    eager = copy.deepcopy(model).float()
    ours = use(model.to(DEVICE), leave=leave)
    prompts = [[5, 6, 7, 8, 9], [11, 12]]
    results = ours.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=3, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(
            num_blocks=8, page_size=4, max_batch_tokens=4, return_logprobs=True
        ),
        progress_bar=False,
    )
    assert len(results) == len(prompts)
    for result in results.values():
        assert len(result.generated_tokens) == 3
        assert_follows(
            eager, result.prompt_ids, result.generated_tokens, result.logprobs
        )
    assert launches["paged-attention"]
    # The manager first makes a pass with no cache, to learn the keys' shapes.
    assert leave or launches["attention"] == LAYERS


def test_weights_are_held_once_and_save_load_and_move(tmp_path):
    model, inputs = random().to(DEVICE), batch("111")
    size, state = held_bytes(model), copy.deepcopy(model.state_dict())
    attention = use(model).model.layers[0].self_attn
    assert held_bytes(model) == size
    q, k = attention.q_proj.weight, attention.k_proj.weight
    assert k.data_ptr() == q.data_ptr() + q.nbytes
    save_file(model.state_dict(), tmp_path / "state")
    model.save_pretrained(tmp_path)
    for name in "state", "model.safetensors":
        saved = load_file(tmp_path / name, str(DEVICE))
        torch.testing.assert_close(saved, state, rtol=0, atol=0)

    other = random()
    model.load_state_dict(other.state_dict())
    twin = copy.deepcopy(model)
    check(model.float().half(), other.float(), inputs)
    assert held_bytes(model) == size
    model.lm_head.weight.zero_()
    check(twin, other, inputs)


def test_hooks_and_replaced_modules_still_count():
    ours, eager = pair()
    for model in ours, eager:
        first, second = model.model.layers
        attention = first.self_attn
        attention.v_proj = torch.nn.Sequential(attention.v_proj, torch.nn.Tanh())
        for module in first.mlp, attention.o_proj, attention.q_norm, second.mlp.up_proj:
            module.register_forward_hook(lambda _, __, out: out / 2)
        second.self_attn.register_forward_hook(lambda _, __, out: (-out[0], None))
    check(ours, eager, batch("111"))


def test_a_model_compiles_and_refuses_a_gradient():
    ours, inputs = pair()[0], moved(batch("111"))
    expected = ours(**inputs).logits
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_rows_close(compiled(**inputs).logits, expected)
    with torch.enable_grad():
        logits = ours(**inputs).logits
        assert_rows_close(logits, expected)
        with pytest.raises(NotImplementedError, match="forward only"):
            logits.sum().backward()


def test_a_norm_is_not_taken_by_its_name():
    class Qwen3RMSNorm(transformers.models.qwen3.modeling_qwen3.Qwen3RMSNorm):
        def forward(self, x):
            return super().forward(x - x.mean(-1, keepdim=True))

    model = random()
    model.model.norm.__class__ = Qwen3RMSNorm
    eager = copy.deepcopy(model).float()
    check(use(model.to(DEVICE)), eager, batch("111"))
    assert "does not compute what an RMS norm does" in report(model).left["model.norm"]
    assert "model.norm: Qwen3RMSNorm does not" in str(report(model))
    with pytest.raises(ValueError, match="'leave' has 'norms'"):
        use(model, leave=["norms"])


@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3"])
def test_a_router_with_a_bias(family, launches):
    model = build(family, num_hidden_layers=1)
    mlp = model.model.layers[0].mlp
    router = mlp.router if family == "gpt_oss" else mlp.gate
    (router.bias if family == "gpt_oss" else router.e_score_correction_bias).normal_()
    x = torch.randn(9, 128).half()
    _, weights, ids = router(x)
    expected = torch.zeros(9, 4).scatter(1, ids, weights.float())
    with emulate(None):
        use(model)
    _, weights, ids = (each.cpu() for each in router.to(DEVICE)(x.to(DEVICE)))
    assert_rows_close(torch.zeros(9, 4).scatter(1, ids, weights.float()), expected)
    assert launches["route"] == 1
