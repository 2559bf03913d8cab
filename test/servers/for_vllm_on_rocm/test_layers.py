"""Attention and routers, as ROCm's platform class and vLLM's own layers set them up."""

from types import SimpleNamespace

import plain
import pytest
import torch
from loading import loaded, outcomes
from plain import assert_rows_close, exact, integers, randn
from vllm.config import AttentionConfig, KernelConfig
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, EncoderOnlyAttention
from vllm.model_executor.layers.attention.chunked_local_attention import (
    ChunkedLocalAttention,
)
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.layers.fused_moe.router import cpu_router
from vllm.platforms import current_platform
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.triton_attn import TritonAttentionMetadata

NAME, PAGE, SCALE = "layers.0.attn", 16, 0.2
SHAPE = {"num_heads": 4, "head_size": 64, "scale": SCALE, "num_kv_heads": 2}


def attention(kind=Attention, **options):
    def make(config):
        usual = {"cache_config": config.cache_config, "prefix": NAME}
        return {"attn": kind(**SHAPE | usual | options)}

    return make


def step(layer, config, q, k, v):
    """One sequence of 40 tokens in the pages 3, 1 and 2, and a row of padding."""
    dtype = layer.kv_cache_torch_dtype
    layer.kv_cache = torch.zeros(4, 2, PAGE, 128, dtype=dtype)
    table, starts = integers([[3, 1, 2]]), integers([0, 40])
    slots = (table.long().T * PAGE + torch.arange(PAGE)).flatten()[:40]
    common = CommonAttentionMetadata(
        query_start_loc=starts,
        query_start_loc_cpu=starts,
        seq_lens=integers([40]),
        seq_lens_cpu_upper_bound=integers([40]),
        num_reqs=1,
        num_actual_tokens=40,
        max_query_len=40,
        max_seq_len=40,
        block_table_tensor=table,
        slot_mapping=slots,
    )
    spec = SimpleNamespace(block_size=PAGE)
    builder = layer.attn_backend.get_builder_cls()(spec, [NAME], config, q.device)
    metadata = builder.build(0, common)
    assert isinstance(metadata, TritonAttentionMetadata), (
        "a draft model would refuse it"
    )
    layer.use_direct_call = True
    with set_forward_context({NAME: metadata}, config, slot_mapping={NAME: slots}):
        return layer(q.flatten(1), k.flatten(1), v.flatten(1)).view(q.shape)[:40]


@pytest.mark.parametrize("cache", ["auto", "fp8"])
def test_attention_with_a_window_and_sinks(cache, tmp_path):
    sinks = torch.nn.Parameter(torch.zeros(4).bfloat16())
    make = attention(per_layer_sliding_window=9, sinks=sinks)
    q, k, v = plain.heads(41)
    with loaded(
        tmp_path, make, lambda _: sinks.copy_(randn(4)), cache={"cache_dtype": cache}
    ) as (model, config):
        model.attn._k_scale.fill_(0.5)
        out = step(model.attn, config, q, k, v)
    if cache == "fp8":
        fp8 = current_platform.fp8_dtype()
        k, v = (k / 0.5).to(fp8).float() * 0.5, v.to(fp8).float()
        assert ("fnuz" in outcomes(model)[NAME][1]) == current_platform.is_fp8_fnuz()
    expected, _ = plain.attention(q[:40], k[:40], v[:40], True, 9, SCALE, sinks)
    assert_rows_close(out, expected)


def test_attention_with_slopes(tmp_path):
    slopes = [0.5, 0.25, 0.1, 0.0]
    q, k, v = plain.heads(40)
    with loaded(tmp_path, attention(alibi_slopes=slopes)) as (model, config):
        out = step(model.attn, config, q, k, v)
    back = torch.arange(40)[:, None] - torch.arange(40)
    bias = (-torch.tensor(slopes)[:, None, None] * back).masked_fill(
        back < 0, -torch.inf
    )
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(exact(x).transpose(0, 1) for x in (q, k, v)),
        bias.double(),
        scale=SCALE,
        enable_gqa=True,
    )
    assert_rows_close(out, expected.transpose(0, 1))


def test_attention_in_chunks(tmp_path):
    q, k, v = plain.heads(40)
    make = attention(ChunkedLocalAttention, attention_chunk_size=32)
    with loaded(tmp_path, make) as (model, config):
        out = step(model.attn, config, q, k, v)
    starts = integers([0, 32, 40])
    expected, _ = plain.packed_attention(
        q, k, v, starts, starts, causal=True, scale=SCALE
    )
    assert_rows_close(out, expected)


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (attention(head_size=36), {}, "multiple of 8"),
        (attention(), {"cache": {"cache_dtype": "fp8_e5m2"}}, "kv_cache_dtype"),
        (attention(EncoderOnlyAttention), {}, "EncoderOnlyAttention"),
        (
            attention(),
            {"attention_config": AttentionConfig(use_non_causal=True)},
            "non-causal",
        ),
        (
            attention(),
            {"attention_config": AttentionConfig(backend="TRITON_ATTN")},
            "asked for",
        ),
        (
            attention(ChunkedLocalAttention, attention_chunk_size=32, head_size=36),
            {},
            "of 8",
        ),
    ],
)
def test_other_attention_gets_rocms_choice(make, options, reason, tmp_path):
    with loaded(tmp_path, make, **options) as (model, _):
        is_taken, detail = outcomes(model)[NAME]
    assert not is_taken
    assert reason in detail
    assert model.attn.attn_backend.get_name() in ("ROCM_ATTN", "TRITON_ATTN")


def experts(**options):
    return lambda _: {
        "experts": FusedMoEFactory(16, 2, 256, 128, prefix="experts", **options)
    }


GROUPS = {"use_grouped_topk": True, "num_expert_group": 4, "topk_group": 2}
BIASED = {"scoring_func": "sigmoid", "routed_scaling_factor": 2.5}


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("FusedTopKRouter", {"renormalize": False}),
        ("FusedTopKBiasRouter", BIASED),
        ("GroupedTopKRouter", GROUPS),
        ("GroupedTopKRouter", GROUPS | BIASED),
    ],
)
def test_a_router(kind, rule, tmp_path):
    """Against the routing that vLLM does in plain PyTorch on a CPU."""
    bias, logits = (
        torch.randn(16) if "scoring_func" in rule else None,
        torch.randn(9, 16),
    )
    with loaded(tmp_path, experts(**rule, e_score_correction_bias=bias)) as (model, _):
        router = model.experts.router
        weights, ids = router.select_experts(randn(9, 256), logits)
    assert type(router).__name__ == kind
    wanted, wanted_ids = cpu_router._grouped_topk(
        logits,
        2,
        rule.get("renormalize", True),
        rule.get("num_expert_group", 1),
        rule.get("topk_group", 1),
        rule.get("scoring_func", "softmax"),
        rule.get("routed_scaling_factor", 1.0),
        bias,
    )
    torch.testing.assert_close(
        torch.zeros(9, 16).scatter(1, ids.long(), weights),
        torch.zeros(9, 16).scatter(1, wanted_ids.long(), wanted),
    )


def test_a_models_own_routing_and_a_chosen_back_end_are_kept(tmp_path):
    make = experts(custom_routing_function=print)
    with loaded(tmp_path, make, kernel_config=KernelConfig(moe_backend="triton")) as (
        model,
        _,
    ):
        assert outcomes(model) == {
            "experts.router": (False, "it is a CustomRoutingRouter"),
            "experts": (False, "the back end triton was asked for"),
        }
    assert model.experts.routed_experts.quant_method.moe_kernel is not None
