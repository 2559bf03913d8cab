"""Quantised MoE layers against NumPy, and at the extremes of their codes."""

import json
from pathlib import Path

import numpy as np
import pytest
from formats import (
    FAMILIES,
    FORMATS,
    as_activations,
    as_weights,
    nibbles,
    row_errors,
    run,
    uneven,
)
from ml_dtypes import bfloat16, float8_e4m3fn
from safetensors.numpy import save_file
from test_run import RUN

each_family = pytest.mark.parametrize("arch", FAMILIES)
# Codes of fp4, and the E8M0 byte that stands for 1.
ONE, FOUR, UNSCALED = 2, 6, 127


def build(kernel_gen, arch, name, hidden, inter, experts):
    kernel_gen(
        f"moe --weights {name} --hidden {hidden} --inter {inter} --experts {experts} "
        f"--topk 1 --biases --tile 16x64x128 --arch {arch} -o out"
    )


def routed(ids):
    ids = np.array(ids, np.int32)[:, None]
    return {"topk_ids": ids, "topk_weights": np.ones(ids.shape, np.float32)}


def random_layer(name, hidden, inter):
    """Returns its tensors and its output. The last token is all zeros."""
    random = np.random.default_rng(0)
    ids = [0, 1, 1, 0, 1, 1, 0]
    x = uneven(random, len(ids), hidden).astype(bfloat16)
    x[-1] = 0
    tensors = routed(ids) | {"x": x}

    def product(tensor, a, rows, bias):
        cols = a.shape[1]
        values = uneven(random, 2, rows, cols, deviation=cols**-0.5)
        stored, w = as_weights(name, tensor, values)
        bias = (random.standard_normal((2, rows)) * bias).astype(bfloat16)
        tensors.update(stored | {f"{tensor}_bias": bias})
        sums = np.einsum("tk,tnk->tn", as_activations(name, a), w[ids])
        return sums + bias[ids].astype(np.float64)

    gate, up = np.split(product("w1", x, 2 * inter, bias=0), 2, axis=1)
    return tensors, product("w2", gate / (1 + np.exp(-gate)) * up, hidden, bias=0.1)


# Only fp8 times fp4, with unequal scales, shows a wrong order along K.
@pytest.mark.parametrize(
    ("name", "arch"),
    [
        (name, "gfx942" if "fnuz" in name else FAMILIES[turn % len(FAMILIES)])
        for turn, name in enumerate(FORMATS)
    ]
    + [("mxfp4_a8", arch) for arch in ("gfx950", "gfx1250")],
)
def test_each_format_matches_numpy(kernel_gen, name, arch):
    build(kernel_gen, arch, name, 384, 256, 2)
    tensors, expected = random_layer(name, 384, 256)
    out = run(kernel_gen, tensors)
    assert row_errors(out, expected).max() <= 5e-3
    assert (out[-1] == tensors["w2_bias"][0]).all()


@each_family
def test_mxfp4_scales_in_their_places_and_at_their_extremes(kernel_gen, arch):
    # Every gate is 32, which silu leaves as it is. A bias takes 2^17 from the
    # sum 131040, since bf16 could not hold it.
    k, experts = 384, 5
    rows = np.arange(k) % 32
    ramp = UNSCALED + rows[:, None] + np.arange(k // 32)
    w1, w2 = (np.zeros((experts, n, k), np.uint8) for n in (2 * k, k))
    s1, s2 = (np.full((experts, n, k // 32), UNSCALED, np.uint8) for n in (2 * k, k))
    b1, b2 = (np.zeros((experts, n)) for n in (2 * k, k))
    b1[:, :k] = 32
    # The first expert has the ramp in stage 1, and the second in stage 2.
    w1[0, k:], s1[0, k:], b1[0, k:] = ONE, ramp, -(2.0 ** (17 + rows))
    w2[0], s2[0] = ONE * np.eye(k), UNSCALED - 5
    b1[1, k:] = 1 / 32
    w2[1], s2[1], b2[1] = ONE, ramp, -(2.0 ** (17 + rows))
    # The others multiply one weight in each row, under every scale, by these.
    sizes = 2.0 ** np.array([100, 0, -100])
    b1[2:, k] = sizes / 32
    w2[2:, :256, 0], s2[2:, :256, 0] = FOUR, np.arange(256)
    w2[2:, 253:255, 0] = ONE

    build(kernel_gen, arch, "mxfp4", k, k, experts)
    tensors = {"w1": nibbles(w1), "w1_scale": s1, "w1_bias": b1.astype(bfloat16)}
    tensors |= {"w2": nibbles(w2), "w2_scale": s2, "w2_bias": b2.astype(bfloat16)}
    tensors |= routed(range(experts)) | {"x": np.ones((experts, k), bfloat16)}
    out = run(kernel_gen, tensors)
    assert (out[:2] + 2.0 ** (17 + rows) == 131040 * 2.0**rows).all()
    assert out[2, 0] == 2.0**-25
    assert np.isnan(out[2:, 255]).all()
    weights = np.where(w2[2, :255, 0] == ONE, 1, 4) * 2.0 ** (np.arange(255) - UNSCALED)
    expected = sizes[:, None] * weights
    normal = (expected >= 2.0**-126) & (expected < 2.0**128)
    np.testing.assert_array_equal(out[2:, :255][normal], expected[normal])


def fp8_byte_layer():
    """Token t gives the value of byte t; the NaNs have an expert each."""
    k, inter = 256, 8
    nans = [0x7F, 0xFF]
    w1 = np.zeros((3, 2 * inter, k), np.uint8)
    w1[0, inter] = np.arange(k)
    w1[0, inter, nans] = 0
    w1[[1, 2], inter, nans] = nans
    b1 = np.zeros((3, 2 * inter), bfloat16)
    b1[:, 0] = 32
    w2 = np.zeros((3, k, inter), float8_e4m3fn)
    w2[:, 0, 0] = 1 / 32
    ids = np.zeros(k)
    ids[nans] = [1, 2]
    return routed(ids) | {
        "x": np.eye(k, dtype=bfloat16),
        "w1": w1.view(float8_e4m3fn),
        "w2": w2,
        # As checkpoints have them: narrower, and without the last axis.
        "w1_scale": np.ones((3, 2 * inter), bfloat16),
        "w2_scale": np.ones((3, k, 1), np.float32),
        "w1_bias": b1,
        "w2_bias": np.zeros((3, k), bfloat16),
    }


@each_family
def test_every_fp8_byte_is_read_as_ocp(kernel_gen, arch):
    build(kernel_gen, arch, "fp8", 256, 8, 3)
    out = run(kernel_gen, fp8_byte_layer())[:, 0]
    assert list(out[[0x38, 0x80, 0x7E]]) == [1, 0, 448]
    values = np.arange(256, dtype=np.uint8).view(float8_e4m3fn).astype(np.float64)
    np.testing.assert_array_equal(out, values)

    data = Path("in").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header["w1"]["dtype"] = "F8_E4M3FNUZ"
    text = json.dumps(header).encode()
    Path("in").write_bytes(len(text).to_bytes(8, "little") + text + data[end:])
    assert "'w1' has type F8_E4M3FNUZ" in kernel_gen(RUN, 2).stderr


def test_fnuz_is_multiplied_as_it_is_and_only_where_it_can_be(kernel_gen):
    build(kernel_gen, "gfx942", "fp8_fnuz --emit isa", 256, 8, 3)
    (target,) = json.loads(Path("out/manifest.json").read_text())["targets"]
    assert not target.get("packings")
    stages = [file.read_text() for file in Path("out/gfx942").glob("moe_stage*.s")]
    assert ["v_mfma_f32_16x16x32_fp8_fp8" in stage for stage in stages] == [True] * 2
    layer = "moe --weights fp8_fnuz --hidden 128 --inter 96 --experts 4 --topk 1"
    assert "only gfx942" in kernel_gen(f"{layer} --arch gfx950 -o other", 2).stderr


def test_an_id_beyond_32_bits_does_not_wrap(kernel_gen):
    kernel_gen("align --experts 4 --block 4 --arch gfx942 -o out")
    save_file({"topk_ids": np.array([[2**32 + 1]])}, "in")
    assert "'topk_ids' holds 4294967297" in kernel_gen(RUN, 2).stderr


def test_gpt_oss_checkpoints_give_each_block_an_axis(kernel_gen):
    build(kernel_gen, "gfx942", "mxfp4", 96, 32, 2)
    tensors, expected = random_layer("mxfp4", 96, 32)
    for name in ("w1", "w2"):
        tensors[name] = tensors[name].reshape(*tensors[name].shape[:2], -1, 16)
    assert row_errors(run(kernel_gen, tensors), expected).max() <= 5e-3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--weights fp8_block", "inter is 96, which splits a scale block"),
        ("--weights nf4", "mxfp4_a4"),
        ("--weights fp8 --zero-points", "needs int4 weights"),
        ("--ungated --clamp 3", "need a gate and an up"),
        ("--weights fp16", "weights is 'fp16'"),
        ("--groups 3 --top-groups 1", "groups is 3"),
        ("--local-experts 5", "local-experts is 5"),
    ],
)
def test_refusals_name_the_field(kernel_gen, flags, message):
    layer = "moe --hidden 128 --inter 96 --experts 4 --topk 1 --arch gfx942 -o out"
    assert message in kernel_gen(f"{layer} {flags}", 2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--dtype int8 --schedule tile=64x64x64,split=8 --arch gfx1151",
        # Its ring fills the shared memory.
        "--schedule tile=128x128x64,slots=2,persistent=1,split=2 --arch gfx942",
    ],
)
def test_a_split_takes_one_launch_and_fits_a_large_tile(kernel_gen, flags):
    kernel_gen(f"gemm --n 64 --k 512 {flags} -o out")
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert len(manifest["targets"][0]["plans"][0]["launches"]) == 1
    kernel_gen("verify out")
