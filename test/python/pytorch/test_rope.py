"""rope and the caches' writes, against Transformers' own code and PyTorch's fp8."""

import kernelgen.torch as kg
import pytest
import torch
from transformers import DeepseekV3Config, GlmConfig, Qwen3Config
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.glm import modeling_glm as glm
from transformers.models.qwen3 import modeling_qwen3 as qwen3

POSITIONS = torch.tensor([7, 0, 99, 3, 3], dtype=torch.int32)
SLOTS = torch.tensor([4, -1, 11, 0, 12], dtype=torch.int32)


def angles(embedding):
    """Our table, and the tokens' cosines and sines as Transformers takes them."""
    cos, sin = embedding(torch.zeros(1), torch.arange(100)[None])
    half = cos.shape[-1] // 2
    table = torch.cat([cos[0, :, :half], sin[0, :, :half]], -1)
    return table, (cos[:, POSITIONS], sin[:, POSITIONS])


def turned(apply, q, k, cos_sin):
    both = apply(q.float()[None], k.float()[None], *cos_sin, unsqueeze_dim=2)
    return [x[0].detach() for x in both]


def assert_rounded(actual, exact):
    torch.testing.assert_close(actual.float(), exact, rtol=2**-8, atol=1e-5)


def assert_cached(cache, rows):
    """It has 12 slots, so two tokens have none."""
    expected = torch.zeros(12, *rows.shape[1:])
    expected[[4, 11, 0]] = rows.float()[[0, 2, 3]]
    assert cache.float().flatten(0, 1).equal(expected)


def norm_of(kind, width):
    norm = kind(width, eps=0.01).requires_grad_(False)
    norm.weight.copy_(torch.randn(width).bfloat16())
    return norm


def test_qwen3_on_slices_of_qkv_with_k_beside_v():
    table, cos_sin = angles(qwen3.Qwen3RotaryEmbedding(Qwen3Config(head_dim=64)))
    q_norm, k_norm = (norm_of(qwen3.Qwen3RMSNorm, 64) for _ in "qk")
    q, k, v = torch.randn(5, 8, 64).bfloat16().split([4, 2, 2], 1)
    caches = torch.zeros(4, 2, 3, 128).bfloat16().transpose(1, 2).split(64, -1)
    normed = q_norm(q.float()), k_norm(k.float())
    expected = turned(qwen3.apply_rotary_pos_emb, *normed, cos_sin)

    weights = {"q_weight": q_norm.weight, "k_weight": k_norm.weight}
    weights = {name: weight.bfloat16() for name, weight in weights.items()}
    kg.rope(q, k, POSITIONS, table, v, SLOTS, *caches, **weights, eps=0.01)
    assert_rounded(q, expected[0])
    assert_rounded(k, expected[1])
    assert_cached(caches[0], k)
    assert_cached(caches[1], v)
    with pytest.raises(ValueError, match="'k' overlaps 'q'"):
        kg.rope(q, q[:, 2:], POSITIONS, table, v, SLOTS, *caches, **weights)


def test_glm_turns_neighbours_in_half_of_a_head():
    table, cos_sin = angles(glm.GlmRotaryEmbedding(GlmConfig(head_dim=48)))
    q, k = torch.randn(5, 3, 48).half(), torch.randn(5, 1, 48).half()
    expected = turned(glm.apply_rotary_pos_emb, q, k, cos_sin)
    torch.library.opcheck(
        torch.ops.kernelgen.rope.default,
        (q, k, POSITIONS, table),
        {"interleaved": True},
    )
    kg.rope(q, k, POSITIONS, table, interleaved=True)
    assert_rounded(q, expected[0])
    assert_rounded(k, expected[1])


def test_deepseek_gets_its_latent_row():
    table, cos_sin = angles(deepseek.DeepseekV3RotaryEmbedding(DeepseekV3Config()))
    norm = norm_of(deepseek.DeepseekV3RMSNorm, 512)
    whole_q, row = torch.randn(5, 3, 192).bfloat16(), torch.randn(5, 576).bfloat16()
    q, (latent, k) = whole_q[..., 128:], row.split(512, -1)
    still, normed = whole_q[..., :128].clone(), norm(latent.float())
    apply = deepseek.apply_rotary_pos_emb_interleave
    expected = turned(apply, q, k[:, None], cos_sin)

    cache = torch.zeros(12, 1, 576).bfloat16()
    options = {"weight": norm.weight.bfloat16(), "eps": 0.01, "interleaved": True}
    kg.mla_rope(q, k, POSITIONS, table, latent, SLOTS, cache, **options)
    # Transformers leaves the pairs' halves apart, in q and k alike.
    for ours, theirs in zip((q, k[:, None]), expected, strict=True):
        assert_rounded(torch.cat([ours[..., ::2], ours[..., 1::2]], -1), theirs)
    assert_rounded(latent, normed)
    assert whole_q[..., :128].equal(still)
    assert_cached(cache, row)

    parts = cache.zero_()[:, :, None].split(512, -1)
    kg.cache_write(latent[:, None], k[:, None], SLOTS, *parts)
    assert_cached(cache, row)


@pytest.mark.parametrize("fp8", [torch.float8_e4m3fn, torch.float8_e4m3fnuz])
def test_every_number_gets_the_code_that_pytorch_gives(fp8):
    x = torch.arange(2**16).short().view(torch.bfloat16).view(1, 128, 512)
    caches, scales = torch.zeros(2, 1, 1, 128, 512).to(fp8), [1.0, 0.37]
    slot = torch.zeros(1, dtype=torch.int32)
    kg.cache_write(x, x, slot, *caches, *(torch.tensor([s]) for s in scales))
    most = torch.finfo(fp8).max
    for cache, scale in zip(caches, scales, strict=True):
        expected = (x.float() / torch.tensor([scale])).clamp(-most, most).to(fp8)
        torch.testing.assert_close(
            cache[0].float(), expected.float(), rtol=0, atol=0, equal_nan=True
        )
