"""Attention on values that are huge, faint or not finite."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

# One for each way in which tiles reach shared memory, and both wave sizes.
STAGINGS = ["gfx942", "gfx950", "gfx1151", "gfx1250"]
TYPES = {"bf16": bfloat16, "fp16": np.float16}


def normal(seed, *shape, dtype=bfloat16, times=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * times).astype(dtype)


def attend(kernel_gen, **tensors):
    save_file(tensors, "in")
    kernel_gen("run b --inputs in --outputs out")
    return {name: x.astype(np.float32) for name, x in load_file("out").items()}


def seen(queries, keys, window=0):
    behind = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    return (behind >= 0) & (behind < (window or keys))


def plain(q, k, v, mask, scale, sink=-np.inf):
    """Of one head, with scores in f32."""
    q, k, v = (x[0, :, 0].astype(np.float64) for x in (q, k, v))
    scores = np.where(mask, (q @ k.T).astype(np.float32).astype(float) * scale, -np.inf)
    peak = np.maximum(scores.max(axis=1, keepdims=True), sink)
    weights = np.exp(scores - peak)
    total = weights.sum(axis=1, keepdims=True) + np.exp(sink - peak)
    return weights @ v / total, (peak + np.log(total))[:, 0]


@pytest.mark.parametrize("arch", STAGINGS)
@pytest.mark.parametrize(
    ("queries", "window", "dtype", "flags"),
    [(4, 32, "bf16", ""), (150, 0, "fp16", ""), (150, 70, "bf16", "--grid persistent")],
)
def test_a_value_reaches_only_the_queries_that_see_its_key(
    kernel_gen, arch, queries, window, dtype, flags
):
    keys = 200
    kernel_gen(
        f"attention --heads 2 --head-dim 64 --causal --window {window} --dtype {dtype}"
        f" --seqlen {queries} {flags} --arch {arch} -o b"
    )
    q, k, v = (
        normal(seed, 1, length, 2, 64, dtype=TYPES[dtype])
        for seed, length in enumerate([queries, keys, keys])
    )
    spoilt = v.copy()
    spoilt[0, 164] = np.nan
    spoilt[0, 166, 0, 3], spoilt[0, 198, 0, 3] = np.inf, -np.inf
    spoilt[0, 199, 1, 63], spoilt[0, 60, 1, 0] = np.inf, np.nan
    finite = np.isfinite(spoilt.astype(np.float32))

    # The rest is what it would be with zeros, to the bit.
    expected = attend(kernel_gen, q=q, k=k, v=np.where(finite, v, 0).astype(v.dtype))
    lost = np.where(finite, 0, spoilt.astype(np.float32))[0]
    with np.errstate(invalid="ignore"):
        for row, mask in zip(
            expected["out"][0], seen(queries, keys, window), strict=True
        ):
            row += lost[mask].sum(axis=0)
    assert np.isfinite(expected["out"]).any()
    assert not np.isfinite(expected["out"]).all()
    actual = attend(kernel_gen, q=q, k=k, v=spoilt)
    np.testing.assert_array_equal(actual["out"], expected["out"])


@pytest.mark.parametrize("arch", STAGINGS)
@pytest.mark.parametrize("flags", ["", "--causal"])
def test_a_packed_sequence_takes_nothing_from_its_neighbours(kernel_gen, arch, flags):
    kernel_gen(
        f"attention --heads 1 --head-dim 64 --packed {flags} --seqlen 1"
        f" --arch {arch} -o b"
    )
    q, k, v = (normal(seed, 90, 1, 64) for seed in range(3))
    starts = np.array([0, 10, 45, 90], np.int32)
    bounds = {"cu_seqlens_q": starts, "cu_seqlens_k": starts}
    clean = attend(kernel_gen, q=q, k=k, v=v, **bounds)["out"]
    for x in (q, k, v):
        x[:10], x[45:] = np.nan, np.inf
    spoilt = attend(kernel_gen, q=q, k=k, v=v, **bounds)["out"]
    assert np.isfinite(clean).all()
    np.testing.assert_array_equal(spoilt[10:45], clean[10:45])


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
@pytest.mark.parametrize(
    ("dtype", "sizes"), [("bf16", [30, 1e3, 1e5, 1e18]), ("fp16", [30, 1e3, 1e4])]
)
def test_large_scores_give_the_reference(kernel_gen, arch, dtype, sizes):
    kernel_gen(
        f"attention --heads 1 --head-dim 64 --causal --sinks --lse --dtype {dtype}"
        f" --scale 1 --seqlen 1 --arch {arch} -o b"
    )
    for size in sizes:
        q = normal(0, 1, 70, 1, 64, dtype=TYPES[dtype], times=size)
        k = normal(1, 1, 200, 1, 64, dtype=TYPES[dtype], times=size)
        v = normal(2, 1, 200, 1, 64, dtype=TYPES[dtype])
        # Ties far apart, a row of ordinary scores, and one far below the sink.
        k[0, 3] = k[0, 120]
        q[0, 5] = k[0, 3]
        q[0, 6] = (q[0, 6].astype(np.float32) / size / size / 8).astype(q.dtype)
        k[..., 0], q[0, 7] = size, 0
        q[0, 7, 0, 0] = -size
        actual = attend(kernel_gen, q=q, k=k, v=v, sinks=np.float32([2]))
        out, lse = plain(q, k, v, seen(70, 200), 1, sink=2)
        np.testing.assert_allclose(actual["out"][0, :, 0], out, atol=2e-2)
        np.testing.assert_allclose(actual["lse"][0, 0], lse, rtol=1e-5, atol=1e-4)


def test_many_faint_keys_keep_their_weight(kernel_gen):
    keys = 8192
    q = np.zeros((1, 1, 1, 64), np.float16)
    k = np.zeros((1, keys, 1, 64), np.float16)
    v = np.ones_like(k)
    # The last key, which is met first, scores 15 above the rest and has no value.
    q[..., 0], k[0, -1, 0, 0], v[0, -1] = 8, 15, 0
    kernel_gen(
        "attention --heads 1 --head-dim 64 --dtype fp16 --seqlen 1 --arch gfx1201 -o b"
    )
    faint = (keys - 1) * np.exp(-15)
    out = attend(kernel_gen, q=q, k=k, v=v)["out"]
    np.testing.assert_allclose(out, faint / (1 + faint), rtol=2e-3)


def test_gfx90a_keeps_subnormal_queries_and_values(kernel_gen):
    kernel_gen("attention --heads 1 --head-dim 64 --dtype fp16 --arch gfx90a -o b")
    for length in (20, 200):
        q = normal(0, 1, length, 1, 64, dtype=np.float16, times=2e-4)
        k = normal(1, 1, length, 1, 64, dtype=np.float16, times=1e4)
        v = normal(2, 1, length, 1, 64, dtype=np.float16, times=3e-5)
        out = attend(kernel_gen, q=q, k=k, v=v)["out"][0, :, 0]
        np.testing.assert_allclose(out, plain(q, k, v, True, 1 / 8)[0], atol=2e-7)


def test_gfx90a_keeps_subnormal_factors(kernel_gen):
    kernel_gen("gemm --n 8 --k 64 --m 1 --dtype fp16 --arch gfx90a -o b")
    a, b = np.full((1, 64), 1000, np.float16), np.full((8, 64), 5e-5, np.float16)
    np.testing.assert_allclose(attend(kernel_gen, a=a, b=b)["out"], 3.2, rtol=1e-3)


def test_a_call_gives_its_own_scale(kernel_gen):
    kernel_gen("attention --heads 1 --head-dim 64 --seqlen 1 --arch gfx1201 -o b")
    q, k, v = (normal(seed, 1, 20, 1, 64) for seed in range(3))
    save_file({"q": q, "k": k, "v": v}, "in")
    run = "run b --inputs in --outputs out --scalar"
    for scale in (0.3, 0.01):
        kernel_gen(f"{run} scale={scale}")
        out = load_file("out")["out"][0, :, 0].astype(np.float32)
        np.testing.assert_allclose(out, plain(q, k, v, True, scale)[0], atol=2e-2)
    for given, cause in [
        ("scale=1e39", "at most 1.7e38"),
        ("scale=0", "at least 1.1"),
        ("scale=big", "must be NAME=NUMBER"),
        ("scales=1", "no scalar 'scales'; it has scale"),
        ("scale=1 --scalar scale=2", "given twice"),
    ]:
        assert cause in kernel_gen(f"{run} {given}", status=2).stderr
