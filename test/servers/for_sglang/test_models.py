"""Tiny models in SGLang's model runner, against Transformers' in f32."""

import json

import pytest
import sglang
import torch
import transformers
from running import EMULATED, Server, forked
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

CUT, DECODES, LAYERS = 5, 2, 2
USUAL = {
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
}
YARN = {"factor": 4.0, "original_max_position_embeddings": 32, "mscale_all_dim": 1.0}
# Each token takes every expert, so that no near tie can send it elsewhere.
FAMILIES = {
    "llama": {},
    "qwen3": {},
    "qwen3_moe": {
        "moe_intermediate_size": 128,
        "num_experts": 3,
        "num_experts_per_tok": 3,
    },
    "gemma2": {
        "sliding_window": 8,
        "attn_logit_softcapping": 1.0,
        "hidden_act": "gelu_pytorch_tanh",
        "final_logit_softcapping": None,
    },
    "gpt_oss": {"sliding_window": 8, "num_local_experts": 3, "num_experts_per_tok": 3},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "q_lora_rank": 64,
        "moe_layer_freq": 1,
        "first_k_dense_replace": LAYERS,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "mscale": 1.0}
        | YARN,
    },
}


def saved(family, folder):
    """Sequences, and the logits at the places that `Server.logits` gives."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **USUAL | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager"
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(("sinks", "bias")):
                parameter.normal_(std=2 if name.endswith("sinks") else 0.1)
        model.bfloat16().save_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )
        sequences = [torch.randint(3, 256, [n]).tolist() for n in (9, 35, 17)]
        places = [CUT - 1, *range(-DECODES - 1, 0)]
        logits = [model(torch.tensor([each])).logits[0, places] for each in sequences]
    return sequences, torch.stack(logits)


def error(server, sequences, expected):
    """Of the worst row of logits."""
    found = server.logits(sequences, CUT, DECODES)
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1)
    print(errors)
    return errors.max()


@pytest.mark.parametrize(
    ("family", "words", "arguments", "row", "most"),
    [
        ("qwen3_moe", "emulate=gfx942", {}, "experts 2 kernelgen plain", 0.03),
        (
            "qwen3_moe",
            "emulate=gfx1201,unchecked",
            {"page_size": 16, "attention_backend": "torch_native"},
            "runs 4 of 4 layers on the emulator (gfx1201), UNCHECKED",
            0.03,
        ),
        ("qwen3", EMULATED, {"kv_cache_dtype": "fp8_e4m3"}, "paged, f8e4m3", 0.1),
        ("gemma2", EMULATED, {}, "1 kernelgen paged, bf16, window of 8", 0.03),
        ("gpt_oss", EMULATED, {"page_size": 4}, "paged, bf16, window of 8", 0.03),
    ],
)
@forked
def test_every_step_runs_on_our_kernels(family, words, arguments, row, most, tmp_path):
    reference = saved(family, tmp_path)
    server = Server(tmp_path, words, **arguments)
    assert row in server.said
    assert error(server, *reference) < most
    calls = LAYERS * (2 + DECODES)
    has_experts = "num_experts_per_tok" in FAMILIES[family]
    assert server.calls["attention"] == calls
    assert server.calls["experts"] == calls * has_experts


@forked
def test_an_fp8_caches_scales_may_come_from_a_file(tmp_path):
    reference = saved("llama", tmp_path)
    layers = dict.fromkeys(range(LAYERS), 1 / 32)
    scales = {"dtype": "float8_e4m3fn", "scaling_factor": {0: layers}}
    path = tmp_path / "scales.json"
    path.write_text(json.dumps({"model_type": "llama", "kv_cache": scales}))
    server = Server(
        tmp_path, kv_cache_dtype="fp8_e4m3", quantization_param_path=str(path)
    )
    assert "paged, f8e4m3" in server.said
    assert error(server, *reference) < 0.1
    for cache in server.runner.token_to_kv_pool.get_kv_buffer(0):
        assert 64 < cache.float().abs().max() < 256


@pytest.mark.parametrize("in_halves", [False, True])
@forked
def test_latent_attention_decodes_what_sglang_has_cached(in_halves, tmp_path):
    reference = saved("deepseek_v3", tmp_path)
    # Triton's interpreter cannot multiply bf16.
    server = Server(tmp_path, dtype="float16")
    assert "attn_mqa 2 kernelgen latent, in decode" in server.said
    whole = server.runner.attn_backend.forward_decode

    def halves(q, k, *others, **keywords):
        """As the model calls FlashAttention's back end."""
        (q, q_rope), (k, k_rope) = q.split(512, -1), k.split(512, -1)
        return whole(q, k, *others, q_rope=q_rope, k_rope=k_rope, **keywords)

    if in_halves:
        server.runner.attn_backend.forward_decode = halves
    assert error(server, *reference) < 0.03
    assert server.calls == {"attention": LAYERS * DECODES}


class Capture(TorchDispatchMode):
    """All that a graph would keep of PyTorch's operators."""

    def __init__(self):
        super().__init__()
        self.nodes = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func is not torch.ops.aten._local_scalar_dense.default
        self.nodes.append((func, tree_map_only(torch.Tensor, torch.Tensor.size, args)))
        return func(*args, **kwargs or {})


@forked
def test_a_graphs_steps_do_not_depend_on_lengths(tmp_path):
    reference = saved("gemma2", tmp_path)
    server = Server(tmp_path)
    backend, graphs = server.runner.attn_backend, []
    eagerly = backend.init_forward_metadata
    backend.init_cuda_graph_state(8, 8)

    def prepare(batch):
        if not batch.forward_mode.is_decode():
            return eagerly(batch)
        backend.init_forward_metadata_out_graph(batch, in_capture=not graphs)
        with Capture() as graph:
            backend.init_forward_metadata_in_graph(batch)
        graphs.append(graph.nodes)

    backend.init_forward_metadata = prepare
    assert error(server, *reference) < 0.03
    assert server.calls["attention"] == LAYERS * (2 + DECODES)
    assert graphs[0] == graphs[1] != []


@forked
def test_a_batch_with_its_own_mask_goes_to_sglang(tmp_path):
    """As Gemma 3 gives images theirs. This one lets each token see all others."""
    sequences, _ = saved("qwen3", tmp_path)
    server = Server(tmp_path)
    backend = server.runner.attn_backend
    usual = backend.init_forward_metadata

    def prepare(batch):
        usual(batch)
        if not batch.forward_mode.is_decode():
            sizes = batch.extend_seq_lens * batch.seq_lens
            metadata = backend.forward_metadata
            metadata.mask_indptr = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
            metadata.custom_mask = torch.ones(int(sizes.sum()), dtype=torch.bool)

    backend.init_forward_metadata = prepare
    server.logits(sequences, CUT, DECODES)
    assert server.calls["attention"] == LAYERS * DECODES
    assert server.said.count("when a batch has a mask of its own") == 1


@pytest.mark.parametrize(
    ("words", "version", "arguments", "message"),
    [
        ("off", "1.0.1", {}, None),
        ("", "1.0.1", {}, None),
        ("on", "1.0.1", {}, "it has no target for this device"),
        (EMULATED, "1.1.0", {}, "it knows SGLang 1.0, and this is 1.1.0"),
        (f"{EMULATED},-attention", "1.0.1", {}, "SGLang KERNELGEN_SERVE turns it off"),
        (EMULATED, "1.0.1", {"dtype": "float32"}, "SGLang cache-write: dtype is 'f32'"),
    ],
)
@forked
def test_sglang_keeps_its_kernels(words, version, arguments, message, tmp_path):
    sglang.__version__ = version
    reference = saved("qwen3", tmp_path)
    server = Server(tmp_path, words, attention_backend="torch_native", **arguments)
    assert message in server.said if message else not server.said
    assert error(server, *reference) < 0.03
    assert not server.calls
