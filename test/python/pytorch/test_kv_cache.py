"""FlashAttention's calls on caches. Each new mask or page size is a build."""

import itertools
import math

import pytest
import torch
from kernelgen.flash_attn import flash_attn_varlen_func, flash_attn_with_kvcache
from kernelgen.torch import _launch
from torch._subclasses import FakeTensorMode

from . import plain
from .plain import DEVICE, HEADS, KV_HEADS, assert_rows_close, exact, integers, randn

USUAL = {"causal": True, "return_softmax_lse": True}


def rotated(x, places, cos, sin, interleaved):
    """Pairs are complex numbers. `x` is [S, H, D]."""
    pairs = torch.arange(cos.shape[1])
    a, b = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    turn = torch.complex(exact(cos), exact(sin))[places][:, None]
    product = torch.complex(x[..., a], x[..., b]) * turn
    x = x.clone()
    x[..., a], x[..., b] = product.real, product.imag
    return x.bfloat16().double()


def attention(q, k, v, causal, window, scale, softcap, slopes):
    """Of one sequence."""
    k, v = (x.repeat_interleave(HEADS // KV_HEADS, 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * (scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    behind = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    scores -= slopes[:, None, None] * behind.abs()
    left, right = (side if side >= 0 else math.inf for side in window)
    scores.masked_fill_(
        (behind > left) | (-behind > (0 if causal else right)), -math.inf
    )
    lse = scores.logsumexp(-1)
    out = torch.einsum("hqk,khd->qhd", scores.softmax(-1).nan_to_num(), v)
    return out, lse.masked_fill(lse.isinf(), math.inf)


def expected(q, k_cache, v_cache, k=None, v=None, **given):
    """The output, its log-sum-exp, and both caches, a token at a time."""
    q, k_cache, v_cache = (exact(x).clone() for x in (q, k_cache, v_cache))
    batch, size = len(q), k_cache.shape[1]
    table = given.get("block_table", given.get("cache_batch_idx", torch.arange(batch)))
    table = table.view(batch, -1).tolist()
    capacity = len(table[0]) * size
    held = torch.as_tensor(given.get("cache_seqlens", capacity)).expand(batch).tolist()
    firsts = given.get("cache_leftpad", torch.zeros(batch, dtype=int)).tolist()
    slopes = exact(given.get("alibi_slopes", torch.zeros(HEADS))).expand(batch, -1)
    mask = given.get("causal", False), given.get("window_size", (-1, -1))
    scores = given.get("softmax_scale"), given.get("softcap")
    results = []
    for b, queries in enumerate(q):
        end = held[b] + (0 if k is None else k.shape[1])
        if k is not None:
            keys = exact(k[b])
            if "rotary_cos" in given:
                turn = given["rotary_cos"], given["rotary_sin"]
                turn += (given.get("rotary_interleaved", True),)
                steps = torch.arange(len(queries)) * (mask != (False, (-1, -1)))
                queries = rotated(queries, held[b] + steps, *turn)
                keys = rotated(keys, torch.arange(held[b], end), *turn)
            for i, place in enumerate(range(held[b], min(end, capacity))):
                at = table[b][place // size], place % size
                k_cache[at], v_cache[at] = keys[i], exact(v[b, i])
        places = range(firsts[b], min(end, capacity))
        at = [table[b][i // size] for i in places], [i % size for i in places]
        seen = k_cache[at], v_cache[at]
        results.append(attention(queries, *seen, *mask, *scores, slopes[b]))
    out, lse = map(torch.stack, zip(*results, strict=True))
    return out, lse, k_cache, v_cache


def check(q, k_cache, v_cache, k=None, v=None, call=flash_attn_with_kvcache, **given):
    out, lse, *caches = expected(q, k_cache, v_cache, k, v, **given)
    inputs = [(x, x.clone()) for x in (q, k, v) if x is not None]
    found = call(q, k_cache, v_cache, k, v, **given)
    if given.get("return_softmax_lse"):
        found, found_lse = found
        torch.testing.assert_close(exact(found_lse), lse, rtol=0, atol=1e-2)
    assert_rows_close(found, out)
    rounding = 2**-7 if "rotary_cos" in given else 0
    for cache, wanted, most in zip(
        (k_cache, v_cache), caches, (rounding, 0), strict=True
    ):
        torch.testing.assert_close(
            exact(cache), wanted, rtol=most, atol=0, equal_nan=True
        )
    assert all(x.equal(before) for x, before in inputs)


def caches(rows, length, width=64):
    return randn(2, rows, length, KV_HEADS, width).unbind()


def step(batch, queries=1, keys=None, width=64):
    """Keywords for new queries, keys and values."""
    return dict(
        zip("qkv", plain.heads(batch, queries, keys=keys, width=width), strict=True)
    )


def dense(batch, length, queries=1, keys=None, width=64):
    k_cache, v_cache = caches(batch, length, width)
    return step(batch, queries, keys, width) | {"k_cache": k_cache, "v_cache": v_cache}


def angles(positions, pairs=16):
    angle = randn(positions, pairs, dtype=torch.float32, scale=3)
    return {"rotary_cos": angle.cos().bfloat16(), "rotary_sin": angle.sin().bfloat16()}


@pytest.fixture
def launches(monkeypatch, no_replay):
    """The options and tensors of each operation's latest launch."""
    seen, launch = {}, _launch.launch

    def spy(kernel, options, bundle, tensors, *rest):
        seen[kernel] = options, tensors
        launch(kernel, options, bundle, tensors, *rest)

    monkeypatch.setattr(_launch, "launch", spy)
    return seen


def test_decoding_fills_a_cache_that_began_as_nan():
    k_cache, v_cache = (x.fill_(math.nan) for x in caches(2, 48))
    for held, tokens in (0, 37), (37, 1), (38, 10):
        new = step(2, tokens)
        check(k_cache=k_cache, v_cache=v_cache, cache_seqlens=held, **new, **USUAL)
    check(randn(2, 3, HEADS, 64), k_cache, v_cache, num_splits=3, **USUAL)


def test_rows_and_left_pads_with_empty_sequences_and_blind_queries():
    k_cache, v_cache = caches(5, 48)
    k_cache[4, :9] = v_cache[4, :9] = v_cache[0] = math.nan
    where = {
        "cache_seqlens": integers([40, 0, 7, 46]),
        "cache_batch_idx": integers([4, 1, 3, 2]),
        "cache_leftpad": integers([9, 0, 7, 45]),
    }
    new = step(4, 5, keys=2)
    check(new["q"], k_cache, v_cache, **where, **USUAL)
    check(k_cache=k_cache, v_cache=v_cache, **new, **where, **angles(51), **USUAL)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("mask", [USUAL, {}], ids=["causal", "all"])
def test_rotary(interleaved, mask):
    held = integers([0, 13, 28])
    given = dense(3, 32, 4, keys=3) | angles(32) | mask
    check(cache_seqlens=held, rotary_interleaved=interleaved, **given)


def test_pages_with_a_window_a_cap_and_alibi():
    k_cache, v_cache = caches(9, 16)
    given = step(2, 5) | angles(64) | {"k_cache": k_cache, "v_cache": v_cache}
    given |= {"window_size": (20, 1), "softcap": 2.0, "softmax_scale": 0.3}
    given["block_table"] = integers([[7, 2, 5, 0], [3, 8, -1, 2**31 - 1]])
    slopes = randn(2, HEADS, dtype=torch.float32).abs() / 4
    for each in slopes, slopes[1]:
        check(cache_seqlens=integers([46, 14]), alibi_slopes=each, **given)


@pytest.mark.parametrize(
    "order", ["KBSHD", "BKSHD", "BSKHD", "BSHKD", "KBHSD", "SKBHD"]
)
@pytest.mark.parametrize("length", [32, 21])
def test_a_cache_is_read_where_it_lies(launches, order, length):
    """K is the axis of keys and values. The shorter cache is a slice."""
    extents = {"K": 2, "B": 3, "S": 32, "H": KV_HEADS, "D": 64}
    memory = randn(*(extents[axis] for axis in order))
    whole = memory.permute([order.index(axis) for axis in "KBSHD"])
    beyond, (k_cache, v_cache) = whole[:, :, length:].clone(), whole[:, :, :length]
    held = integers([3, length - 2, 17])
    check(k_cache=k_cache, v_cache=v_cache, cache_seqlens=held, **step(3, 2), **USUAL)
    assert whole[:, :, length:].equal(beyond)
    _, tensors = launches["paged-attention"]
    assert tensors["k_cache"].data_ptr() == k_cache.data_ptr()
    assert tensors["v_cache"].data_ptr() == v_cache.data_ptr()


def test_a_dense_cache_has_one_of_three_page_sizes(launches):
    for length, size in (1, 1), (339, 1), (16, 16), (800, 16), (256, 256), (1024, 256):
        check(cache_seqlens=integers([length - 1, 0]), **dense(2, length), **USUAL)
        options, tensors = launches["paged-attention"]
        assert options["page_size"] == size
        assert tensors["block_table"].shape == (2, length // size)
        assert launches["cache-write"][0]["page_size"] == 1
    check(cache_seqlens=4, **dense(2, 339), **USUAL)
    assert launches["paged-attention"][1]["block_table"].shape == (2, 5)


def test_caches_and_slices_that_the_kernels_cannot_take():
    held = {"cache_seqlens": integers([9, 3, 20])[1:], **USUAL}
    check(**dense(2, 32, 3, width=59), **angles(32), **held)

    given = dense(2, 32, 3)
    unlike = given["v_cache"].transpose(1, 2).contiguous().transpose(1, 2)
    check(**given | {"v_cache": unlike}, **held)

    for name in "qkv":
        given[name] = randn(given[name].numel() + 1)[1:].view_as(given[name])
    check(**given, **held)

    k_cache, v_cache = caches(4, 16, width=59)
    table = torch.tensor([[3, 0], [1, 2]], device=DEVICE)
    new = step(2, 3, width=59)
    check(k_cache=k_cache, v_cache=v_cache, block_table=table, **new, **held)


@pytest.mark.parametrize("width", [64, 59], ids=["by our kernel", "by PyTorch"])
def test_tokens_with_no_place_are_not_written(width):
    for held in [30, 5], [32, 2**31 - 1]:
        check(cache_seqlens=integers(held), **dense(2, 32, 4, width=width), **USUAL)

    given = dense(2, 16, width=width) | {"cache_seqlens": integers([3, 3])} | USUAL
    before = [given[name].clone() for name in ("k_cache", "v_cache")]
    out, _ = flash_attn_with_kvcache(cache_batch_idx=integers([-1, 2]), **given)
    assert not out.any()
    flash_attn_with_kvcache(block_table=integers([[-1], [2**28]]), **given)
    flash_attn_with_kvcache(**given | {"cache_seqlens": integers([-1, -(2**31)])})
    assert given["k_cache"].equal(before[0])
    assert given["v_cache"].equal(before[1])


@pytest.mark.parametrize(
    ("batch", "length", "queries", "keys"),
    [(0, 16, 1, 1), (2, 16, 0, 1), (2, 16, 1, 0), (2, 0, 1, 0)],
)
def test_empty_shapes(batch, length, queries, keys):
    given = dense(batch, length, queries, keys) | angles(length)
    out, lse = flash_attn_with_kvcache(cache_seqlens=0, **given, **USUAL)
    assert out.shape == (batch, queries, HEADS, 64)
    assert lse.shape == (batch, HEADS, queries)
    assert not out.any()
    assert given["v_cache"][:, :keys].equal(given["v"])


def test_varlen_through_a_block_table():
    queries, keys = [70, 0, 1, 3], [75, 9, 33, 2]
    starts_q, starts_k = (
        integers([0, *itertools.accumulate(n)]) for n in (queries, keys)
    )
    q, (k, v) = randn(74, HEADS, 64), caches(20, 16)
    table = torch.randperm(20).view(4, 5).int().to(DEVICE)
    out, lse, _ = flash_attn_varlen_func(
        q,
        k,
        v,
        starts_q,
        starts_k,
        70,
        75,
        causal=True,
        return_attn_probs=True,
        block_table=table,
    )
    packed = (
        torch.cat(
            [x[row].flatten(0, 1)[:n] for row, n in zip(table, keys, strict=True)]
        )
        for x in (k, v)
    )
    wanted, logs = plain.packed_attention(q, *packed, starts_q, starts_k, causal=True)
    assert_rows_close(out, wanted)
    logs = logs.masked_fill(logs.isinf(), math.inf)
    torch.testing.assert_close(exact(lse), logs, rtol=0, atol=1e-2)

    for name, arguments in [
        ("block_table", (k, v, starts_q, starts_k, table[:3])),
        ("cu_seqlens_k", (k, v, starts_q, starts_k[:4], table)),
        ("k", (k[0], v, starts_q, starts_k, table)),
        ("v", (k, randn(v.numel() + 1)[1:].view_as(v), starts_q, starts_k, table)),
    ]:
        *tensors, pages = arguments
        with pytest.raises(ValueError, match=f"'{name}'"):
            flash_attn_varlen_func(
                q,
                *tensors,
                70,
                75,
                causal=True,
                return_attn_probs=True,
                block_table=pages,
            )


def every_kind_of_call():
    held = {"cache_seqlens": integers([3, 9])} | angles(32) | USUAL
    rows = {"cache_batch_idx": integers([1, 0]), "cache_leftpad": integers([0, 2])}
    yield dense(2, 32, 2) | held
    yield dense(2, 32, 2, width=59) | rows | held
    yield dense(2, 16, 2) | {"block_table": integers([[1], [0]])} | held


def test_no_tensor_is_read_on_the_host():
    """Fake tensors have no contents, so such a read would raise."""
    with FakeTensorMode():
        for given in every_kind_of_call():
            assert flash_attn_with_kvcache(**given)[0].shape == given["q"].shape


def test_torch_compile_sees_the_writes():
    compiled = torch.compile(
        flash_attn_with_kvcache, fullgraph=True, backend="aot_eager"
    )
    for given in every_kind_of_call():
        check(call=compiled, **given)


@plain.needs_gpu
def test_a_graph_replays_with_new_lengths():
    for given in every_kind_of_call():
        flash_attn_with_kvcache(**given)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = flash_attn_with_kvcache(**given)
        given["cache_seqlens"] += 2
        check(call=lambda *_, g=graph, r=result, **__: g.replay() or r, **given)


@pytest.mark.parametrize(
    ("error", "name", "wrong"),
    [
        (ValueError, "q", lambda x: x[0]),
        (TypeError, "q", lambda x: x.float()),
        (TypeError, "k_cache", lambda x: x.half()),
        (ValueError, "k_cache", lambda x: x[..., :32]),
        (ValueError, "v_cache", lambda x: x[:, :16]),
        (ValueError, "v_cache", lambda x: x.to("meta")),
        (ValueError, "k", lambda x: x[:1]),
        (TypeError, "v", lambda x: None),
        (ValueError, "cache_seqlens", lambda x: None),
        (ValueError, "cache_seqlens", lambda x: 32),
        (ValueError, "cache_seqlens", lambda x: -1),
        (ValueError, "cache_seqlens", lambda x: x[:1]),
        (TypeError, "cache_seqlens", lambda x: x.float()),
        (TypeError, "cache_seqlens", lambda x: [3, 9]),
        (ValueError, "cache_batch_idx", lambda x: integers([0])),
        (TypeError, "cache_leftpad", lambda x: 3),
        (ValueError, "block_table", lambda x: integers([0, 1])),
        (TypeError, "rotary_sin", lambda x: None),
        (ValueError, "rotary_sin", lambda x: x[:, :8]),
        (ValueError, "alibi_slopes", lambda x: randn(3, dtype=torch.float32)),
        (TypeError, "window_size", lambda x: 5),
        (TypeError, "num_splits", lambda x: "all"),
        (ValueError, "softmax_scale", lambda x: -1.0),
        (TypeError, "softcap", lambda x: None),
    ],
)
def test_a_refusal_names_the_argument_and_writes_nothing(error, name, wrong):
    given = dense(2, 32) | angles(32) | {"cache_seqlens": integers([3, 9])}
    before = given["k_cache"].clone()
    with pytest.raises(error, match=f"'{name}'"):
        flash_attn_with_kvcache(**given | {name: wrong(given.get(name))})
    assert given["k_cache"].equal(before)


def test_arguments_that_do_not_go_together():
    given = dense(2, 32) | {"cache_seqlens": 3}
    table, rows = integers([[0], [1]]), integers([0, 1])
    for message, wrong in [
        ("'cache_batch_idx' is for", {"block_table": table, "cache_batch_idx": rows}),
        ("'cache_leftpad' is for", {"block_table": table, "cache_leftpad": rows}),
        ("'k_cache' has 2 rows", step(3)),
        ("'k_cache' has 2 heads", {"q": randn(2, 1, 3, 64)}),
        ("'k' has 33 tokens", step(2, 33)),
        ("'rotary_cos' needs 'k'", angles(32) | {"k": None, "v": None}),
        ("'rotary_cos' has shape", angles(31)),
        ("'rotary_cos' has shape", angles(32, pairs=33)),
    ]:
        with pytest.raises(ValueError, match=message):
            flash_attn_with_kvcache(**given | wrong)
