"""Attention's masks and biases, against dense ones in PyTorch."""

import kernelgen.torch as kg
import pytest
import torch
from kernelgen import flash_attn

from .plain import assert_rows_close, integers, randn


def behind(queries, keys):
    """How far each key lies before each query's place."""
    return torch.arange(queries)[:, None] + keys - queries - torch.arange(keys)


def dense(q, k, v, seen, bias=0.0):
    q, k, v = (x.cpu().double() for x in (q, k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5 + bias
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num()
    return torch.einsum("bhqk,bkhd->bqhd", weights, v)


@pytest.mark.parametrize("window", [(5, 3), (-1, 70), (70, -1)], ids=str)
def test_windows_on_both_sides(window):
    left, right = (side if side >= 0 else 1000 for side in window)
    for queries, keys in (90, 150), (150, 40):
        q, kv = randn(1, queries, 2, 96), randn(1, keys, 2, 2, 96)
        gap = behind(queries, keys)
        expected = dense(q, *kv.unbind(2), (-right <= gap) & (gap <= left))
        out = flash_attn.flash_attn_kvpacked_func(
            q, kv, window_size=torch.tensor(window)
        )
        assert_rows_close(out, expected)


def test_alibi_has_slopes_for_each_sequence_or_for_all():
    qkv, slopes = randn(2, 70, 3, 2, 40), randn(2, 2, dtype=torch.float32).abs() / 4
    gap = behind(70, 70)
    bias = -slopes.cpu()[..., None, None] * gap.abs()
    out = flash_attn.flash_attn_qkvpacked_func(qkv, alibi_slopes=slopes)
    assert_rows_close(out, dense(*qkv.unbind(2), gap < 70, bias))

    rows, starts = qkv.flatten(0, 1), integers([0, 70, 140])
    out = flash_attn.flash_attn_varlen_qkvpacked_func(
        rows, starts, 70, causal=True, alibi_slopes=slopes[1]
    )
    assert_rows_close(out, dense(*qkv.unbind(2), gap >= 0, bias[1]).flatten(0, 1))
    same = flash_attn.flash_attn_varlen_kvpacked_func(
        rows[:, 0],
        rows[:, 1:],
        starts,
        starts,
        70,
        70,
        causal=True,
        alibi_slopes=slopes[1],
    )
    assert same.equal(out)
    with pytest.raises(ValueError, match="'qkv' has shape"):
        flash_attn.flash_attn_qkvpacked_func(qkv[:, :, :2])


def test_a_query_sees_only_its_chunk_whatever_the_others_hold():
    q, (k, v) = randn(1, 100, 1, 64), randn(2, 1, 330, 1, 64)
    place = torch.arange(230, 330)[:, None]
    seen = (torch.arange(330) // 250 == place // 250) & (behind(100, 330) >= 0)
    expected = dense(q, k, v, seen)
    assert_rows_close(kg.attention(q, k, v, causal=True, chunk=250), expected)

    v[0, 100, 0, 7] = torch.nan
    out = kg.attention(q, k, v, causal=True, chunk=250)
    assert out[0, :20, 0, 7].isnan().all()
    assert_rows_close(out[:, 20:], expected[:, 20:])
