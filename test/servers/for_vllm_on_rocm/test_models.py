"""Whole tiny models through vLLM's loader and metadata builders, without its engine."""

from types import SimpleNamespace

import models
import pytest
import torch
from loading import without_a_gpu
from plain import integers
from vllm import config as settings
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import linear, utils
from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT
from vllm.model_executor.model_loader import get_model
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.ops import merge_attn_states as merging

PAGE, PAGES = 16, 20
# A prompt's two chunks, each too long to be absorbed, then draft tokens and a decode.
STEPS = [(0, 140), (140, 280), (280, 284), (284, 285)]


def step(model, config, tokens, start, end):
    table, starts = integers([list(range(PAGES, 0, -1))]), integers([0, end - start])
    positions = torch.arange(start, end)
    slots = table[0, positions // PAGE].long() * PAGE + positions % PAGE
    common = CommonAttentionMetadata(
        query_start_loc=starts,
        query_start_loc_cpu=starts,
        seq_lens=integers([end]),
        seq_lens_cpu_upper_bound=integers([end]),
        num_reqs=1,
        num_actual_tokens=end - start,
        max_query_len=end - start,
        max_seq_len=end,
        block_table_tensor=table,
        slot_mapping=slots,
    )
    spec, metadata = SimpleNamespace(block_size=PAGE, dcp_sharded=False), {}
    for name, layer in attention_layers(config).items():
        builder = layer.attn_backend.get_builder_cls()(
            spec, [name], config, slots.device
        )
        metadata[name] = builder.build(0, common)
    with set_forward_context(
        metadata, config, slot_mapping=dict.fromkeys(metadata, slots)
    ):
        return model.compute_logits(model(tokens[start:end], positions))


def gather(*, src_cache, dst, block_table, num_tokens, **_):
    dst[:num_tokens] = src_cache[block_table[0]].flatten(0, 1)[:num_tokens]


def attention_layers(config):
    layers = config.compilation_config.static_forward_context
    return {name: layer for name, layer in layers.items() if hasattr(layer, "kv_cache")}


@pytest.mark.parametrize(
    ("family", "is_fp8", "most"),
    [("qwen3_moe", True, 0.15), ("deepseek_v3", False, 0.012)],
)
def test_a_tiny_model(family, is_fp8, most, tmp_path, monkeypatch):
    folder = exact = models.save(family, tmp_path / "plain")
    if is_fp8:
        folder = models.save_in_fp8(folder, tmp_path / "fp8")
        exact = folder / "f32"
    # PyTorch does what stays with vLLM: the activations, the routers' products, and
    # the gathering and merging around latent attention.
    monkeypatch.setattr(torch.ops._C, "silu_and_mul", None, raising=False)
    gemm = utils.default_unquantized_gemm
    monkeypatch.setattr(linear, "dispatch_unquantized_gemm", lambda *_: gemm)
    mla = "vllm.model_executor.layers.attention.mla_attention"
    monkeypatch.setattr(f"{mla}.merge_attn_states", merging._merge_attn_states_torch)
    monkeypatch.setattr(f"{mla}.ops.gather_and_maybe_dequant_cache", gather)
    config = settings.VllmConfig(
        model_config=settings.ModelConfig(
            str(folder), skip_tokenizer_init=True, enforce_eager=True
        ),
        device_config=settings.DeviceConfig("cpu"),
        compilation_config=settings.CompilationConfig(custom_ops=["none"]),
    )
    (tokens,) = torch.tensor(models.prompts(STEPS[-1][1]))
    _ROPE_DICT.clear()
    with without_a_gpu(config):
        model = get_model(vllm_config=config)
        assert models.left_in(model.kernelgen_report.entries) <= {("linear", "gate")}
        for layer in attention_layers(config).values():
            width = layer.head_size * (1 if layer.attn_backend.is_mla() else 2)
            shape = PAGES + 1, layer.num_kv_heads, PAGE, width
            layer.kv_cache = torch.full(shape, torch.nan).bfloat16().squeeze(1)
        logits = torch.cat([step(model, config, tokens, *each) for each in STEPS])
    wanted = models.in_f32(exact)(tokens[None]).logits[0].log_softmax(-1)
    errors = (logits.float().log_softmax(-1) - wanted).square().mean(-1).sqrt()
    print("RMS errors:", [f"{errors[a:b].median():.4f}" for a, b in STEPS])
    assert all(errors[start:end].median() < most for start, end in STEPS)
