"""What the operators compute, and what they refuse."""

import re
from types import SimpleNamespace

import kernelgen
import kernelgen.torch as kg
import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kernelgen.torch import _launch

from . import plain
from .plain import (
    DEVICE,
    Layer,
    assert_rows_close,
    exact,
    integers,
    needs_emulator,
    needs_gpu,
    padded,
    randn,
)

ARCH = _launch._arch(DEVICE, "") if plain.HAS_GPU else "gfx942"


def test_softmax_of_strided_rows():
    x = randn(7, 131, dtype=torch.float32)[:, 3:103]
    assert_rows_close(kg.softmax(x), exact(x).softmax(-1), 1e-5)


def test_route_by_softmax():
    logits = randn(9, 16, dtype=torch.float32)
    ids, weights = kg.route(logits, topk=3)
    best = logits.topk(3)
    assert ids.tolist() == best.indices.tolist()
    assert_rows_close(weights, best.values.softmax(-1), 1e-5)


@pytest.mark.parametrize(("experts", "gap"), [(16, 112), (6, 2)])
def test_route_of_padded_logits(experts, gap):
    logits = randn(40, experts, dtype=torch.float32)
    results = kg.route(padded(logits, gap), topk=3), kg.route(logits, topk=3)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_route_as_deepseek():
    logits, bias = randn(9, 16, dtype=torch.float32), randn(16, dtype=torch.float32)
    options = {"scoring": "sigmoid", "groups": 4, "top_groups": 1, "route_scale": 2.5}
    ids, weights = kg.route(logits, bias, topk=3, renormalize=False, **options)
    ranks = (logits.sigmoid() + bias).view(9, 4, 4)
    group = ranks.topk(2).values.sum(-1).argmax(-1)
    expected = ranks[range(9), group].topk(3).indices + 4 * group[:, None]
    assert ids.tolist() == expected.tolist()
    assert_rows_close(weights, 2.5 * logits.sigmoid().gather(1, expected), 1e-5)


def test_moe_in_three_steps_of_size():
    for tokens in (5, 40, 5):
        layer = Layer(tokens=tokens)
        assert_rows_close(kg.moe(**layer.tensors), layer.expected())
    assert kg.moe(**Layer(tokens=0).tensors).shape == (0, plain.HIDDEN)


def test_few_tokens_keep_to_their_own_picks():
    """Every expert in use then multiplies every token."""
    layer = Layer(tokens=4)
    layer.tensors["topk_ids"] = integers([[3, 3], [-1, 0], [-1, -1], [0, 3]])
    expected = layer.expected()
    layer.tensors["x"][2:] = torch.nan
    out = kg.moe(**layer.tensors)
    assert_rows_close(out[:3], expected[:3])
    assert out[3].isnan().all()
    layer.tensors["topk_ids"].fill_(-1)
    assert not kg.moe(**layer.tensors).any()


def test_mxfp4_with_every_scale():
    """Row n has the scale byte n in its second block."""
    scales = torch.full((256, 4), 120)
    scales[:, 1] = torch.arange(256)
    # The codes of 0.5 and of -1.
    codes = torch.full((256, 64), 0xA1, dtype=torch.uint8, device=DEVICE)
    x = torch.eye(128, dtype=torch.bfloat16, device=DEVICE)[30:34]
    out = kg.linear(x, codes, scales.byte().to(DEVICE), weights="mxfp4")
    powers = (scales.double() - 127).exp2().T[[0, 0, 1, 1]]
    expected = powers * torch.tensor([[0.5], [-1], [0.5], [-1]])
    expected[:, 255] = torch.nan
    torch.testing.assert_close(
        exact(out), expected, rtol=0, atol=2.0**-126, equal_nan=True
    )


def test_attention_in_fp8():
    codes = [x.to(torch.float8_e4m3fn) for x in plain.heads(1, 9, keys=21)]
    scales = {"q_scale": 0.5, "k_scale": 3.0, "v_scale": 0.1}
    numbers = (x.float() * s for x, s in zip(codes, scales.values(), strict=True))
    expected, _ = plain.attention(*numbers, causal=True)
    given = {n: torch.tensor([s], device=DEVICE) for n, s in scales.items()}
    assert_rows_close(kg.attention(*codes, **given, causal=True), expected)


@pytest.mark.parametrize("tokens", [5, 200])
@pytest.mark.parametrize("interleaved", [False, True])
def test_moe_on_padded_rows_of_every_other_expert(tokens, interleaved):
    tensors = Layer(tokens=tokens, experts=2 * plain.EXPERTS).tensors
    views = {name: padded(tensors[name])[::2] for name in ("w1", "w2")}
    copies = {name: view.contiguous() for name, view in views.items()}
    out, expected = (
        kg.moe(**tensors | weights, interleaved=interleaved)
        for weights in (views, copies)
    )
    assert out.equal(expected)


def test_sizes_of_zero():
    assert kg.softmax(randn(3, 0)).shape == (3, 0)
    assert kg.softmax(randn(0, 100).float()).shape == (0, 100)
    assert kg.route(randn(0, 16).float(), topk=3)[0].shape == (0, 3)
    for ids in (integers([[]]), integers([[]]).T):
        assert kg.align(ids, experts=4, block=4)[2].tolist() == [0]

    tensors = Layer().tensors
    x, w1, w2, ids, weights = map(tensors.get, ["x", "w1", "w2", *plain.routing(0)])
    for arguments in [
        (x, w1, w2, ids[:, :0], weights[:, :0]),
        (x, w1[:0], w2[:0], ids, weights),
        (x, w1[:, :0], w2[..., :0], ids, weights),
        (x[:, :0], w1[..., :0], w2[:, :0], ids, weights),
    ]:
        assert kg.moe(*arguments).equal(torch.zeros_like(arguments[0]))

    q, k, v = plain.heads(2, 3)
    for arguments in [
        (q[:0], k[:0], v[:0]),
        (q[:, :0], k, v),
        (q, k[:, :0], v[:, :0]),
        (q[:, :, :0], k, v),
    ]:
        out = kg.attention(*arguments, causal=True)
        assert out.equal(torch.zeros_like(arguments[0]))


@pytest.mark.parametrize("starts", [[0, 5], [2, 5], [0], []], ids=str)
def test_packed_rows_in_no_sequence_are_zero(starts):
    (q, k, v), bounds = plain.heads(8), integers(starts)
    # Then `empty` gives NaN.
    torch.use_deterministic_algorithms(True)
    try:
        out, lse = kg.attention_with_lse(q, k, v, bounds, bounds)
    finally:
        torch.use_deterministic_algorithms(False)
    expected, sums = torch.zeros(q.shape), torch.full(lse.shape, -torch.inf)
    if len(starts) == 2:
        rows = slice(*starts)
        expected[rows], sums[:, rows] = plain.attention(q[rows], k[rows], v[rows])
    assert_rows_close(out, expected)
    torch.testing.assert_close(lse.cpu(), sums, rtol=0, atol=1e-3)


def test_moe_with_a_shared_expert_and_an_atomic_sum():
    layer = Layer(experts=5)
    out = kg.moe(**layer.tensors, shared_experts=1, act="gelu", combine="atomic")
    assert_rows_close(out, layer.expected(plain.gated(F.gelu), shared=[4]), 2e-2)


def test_packed_weights():
    name = "mxfp4" if ARCH == "sm_90a" else "fp8_block"
    layer = Layer(name)
    sizes = {"hidden": plain.HIDDEN, "inter": plain.INTER, "experts": plain.EXPERTS}
    bundle = kernelgen.compile("moe", arch=ARCH, topk=plain.TOPK, weights=name, **sizes)
    stacks = {key: x for key, x in layer.tensors.items() if key.startswith("w")}
    stacks["w1"] = padded(stacks["w1"])
    tensors = layer.tensors | kg.pack(bundle, **stacks)
    if tensors["w1"].dim() != 1:
        pytest.skip(f"{ARCH} does not pack {name}")

    def call(tensors):
        return kg.moe(**tensors, weights=name, bundle=bundle)

    for run in (call, torch.compile(call, fullgraph=True, backend="aot_eager")):
        assert_rows_close(run(tensors), layer.expected(), 4e-2)
    with pytest.raises(ValueError, match=r"'w1' .* a result of kernelgen.torch.pack"):
        call(tensors | {"w1": tensors["w1"].clone()})


def test_attention_on_transposed_heads():
    q, k, v = (
        x.transpose(1, 2).contiguous().transpose(1, 2)
        for x in plain.heads(2, 9, keys=21)
    )
    expected, _ = plain.attention(q, k, v, causal=True)
    assert_rows_close(kg.attention(q, k, v, causal=True), expected)


def test_int8_linear_on_quantised_rows():
    (x, x_scale), (b, b_scale) = plain.int8_weights(5), plain.int8_weights()
    out = kg.int8_linear(x, b, b_scale, a_scale=x_scale, out_dtype=torch.float32)
    expected = exact(x) @ exact(b).T * exact(x_scale)[:, None] * exact(b_scale)
    assert_rows_close(out, expected, 1e-6)
    with pytest.raises(TypeError, match="'x' has type"):
        kg.int8_linear(x.half(), b, b_scale, a_scale=x_scale, out_dtype=torch.float32)


@needs_emulator
def test_numpy_arrays_give_numpy_arrays():
    tensors = plain.heads(1, 3)
    q, k, v = (x.float().numpy().astype(ml_dtypes.bfloat16) for x in tensors)
    q.flags.writeable = False
    out = kg.attention(q, k, v=v, causal=True)
    assert out.dtype == ml_dtypes.bfloat16
    assert (out == kg.attention(*tensors, causal=True).float().numpy()).all()
    with pytest.raises(TypeError, match="'x' has type >f4"):
        kg.softmax(np.zeros((1, 100), ">f4"))


@needs_emulator
def test_the_target_is_the_one_named():
    x = torch.randn(2, 100)
    with kg.emulate("gfx1201"):
        assert_rows_close(kg.softmax(x), x.softmax(-1), 1e-5)
        with kg.emulate("gfx7"), pytest.raises(ValueError, match="gfx7"):
            kg.softmax(x)
    assert any(arch.startswith("gfx1201") for arch in loaded_archs())


def loaded_archs():
    return {loaded.program.arch for loaded in _launch._loaded.values()}


def test_a_cpu_tensor_needs_a_target():
    with kg.emulate(None), pytest.raises(ValueError, match=r"'x' is on cpu.*emulate"):
        kg.softmax(torch.zeros(2, 100))


@pytest.mark.parametrize(
    ("hip", "gpu", "arch"),
    [
        ("7.1", {"gcnArchName": "gfx942:sramecc+:xnack-", "major": 9}, "gfx942"),
        (None, {"gcnArchName": "NVIDIA H100", "major": 9, "minor": 0}, "sm_90a"),
        (None, {"major": 8, "minor": 6}, "sm_86"),
    ],
)
def test_the_target_of_a_gpu(monkeypatch, hip, gpu, arch):
    monkeypatch.setattr(torch.version, "hip", hip)
    properties = SimpleNamespace(**gpu)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    assert _launch._arch(torch.device("cuda", 1), "x") == arch


def test_a_prebuilt_bundle_must_mean_the_same(monkeypatch):
    shape = {"heads": plain.HEADS, "kv_heads": plain.KV_HEADS, "head_dim": 64}
    bundle = kernelgen.compile("attention", arch=ARCH, causal=True, seqlen=8, **shape)
    monkeypatch.delattr(kernelgen, "compile")
    q, k, v = plain.heads(1, 8)
    expected, _ = plain.attention(q, k, v, causal=True)
    for given in (bundle, bundle.path, str(bundle.path)):
        assert_rows_close(kg.attention(q, k, v, causal=True, bundle=given), expected)
    with pytest.raises(ValueError, match="'bundle' was built with causal=True"):
        kg.attention(q, k, v, bundle=bundle)
    with pytest.raises(ValueError, match="'bundle' was built with softcap=0"):
        kg.attention(q, k, v, causal=True, softcap=5.0, bundle=bundle)
    halved = kg.attention(q * 2, k, v, causal=True, scale=1 / 16, bundle=bundle)
    assert_rows_close(halved, expected)
    with pytest.raises(ValueError, match="'bundle' was built with kind='attention'"):
        kg.softmax(q[0, 0], bundle=bundle)


def gaps(x):
    return x.repeat_interleave(2, -1)[..., ::2]


@pytest.mark.parametrize("name", ["x", "w1", "w2", "topk_ids", "topk_weights"])
def test_a_wrong_tensor_is_named(name):
    tensors = Layer().tensors
    for error, spoil in [
        (TypeError, torch.Tensor.double),
        (TypeError, torch.Tensor.tolist),
        (TypeError, lambda x: None),
        (ValueError, lambda x: x[0]),
        (ValueError, gaps),
        ((TypeError, ValueError), lambda x: x.to("meta")),
        (TypeError, lambda x: x.to_sparse()),
    ]:
        with pytest.raises(error, match=f"'{name}'"):
            kg.moe(**tensors | {name: spoil(tensors[name])})


@pytest.mark.parametrize(
    ("error", "text", "changes"),
    [
        (ValueError, "'x' has shape [5, 8]", {"x": lambda x: x[:, :8].contiguous()}),
        (ValueError, "'w1_scale'", {"w1_scale": lambda _: randn(4, 1, 1)}),
        (TypeError, "'interleaved' has type str", {"interleaved": lambda _: "no"}),
        (TypeError, "'activation'", {"activation": lambda _: "silu"}),
    ],
)
def test_a_wrong_argument_is_named(error, text, changes):
    tensors = Layer().tensors
    tensors |= {name: change(tensors.get(name)) for name, change in changes.items()}
    with pytest.raises(error, match=re.escape(text)):
        kg.moe(**tensors)


@needs_emulator
def test_the_compilers_refusals_name_the_arguments():
    tensors = Layer().tensors
    with pytest.raises(ValueError, match=r"^weights is 'fp6'"):
        kg.moe(**tensors, weights="fp6")
    with pytest.raises(ValueError, match=r"inter .*'w1' \[4, 6, 256\]"):
        kg.moe(**tensors | {"w1": tensors["w1"][:, :6].contiguous()})


def test_what_is_not_a_dense_matrix_is_named():
    x = torch.ones(2, 100)
    for error, wrong in [
        (TypeError, x.to_sparse()),
        (TypeError, np.ma.array(x.numpy(), mask=True)),
        (ValueError, np.array(1, np.float32)),
    ]:
        with pytest.raises(error, match="'x'"):
            kg.softmax(wrong)


def test_a_wrong_setting_is_named():
    with pytest.raises(TypeError, match="'topk' has type bool"):
        kg.route(randn(2, 8).float(), topk=True)
    with pytest.raises(TypeError, match="'arch'"):
        kg.emulate(["gfx942"])
    with pytest.raises(TypeError, match="'bundle' has type str"):
        kg.pack("out", w1=randn(1, 8, 8))


def test_attention_names_what_is_wrong():
    q, k, v = plain.heads(1, 8)
    with pytest.raises(ValueError, match="'v' has shape"):
        kg.attention(q, k, v[:, :, :1], causal=True)
    with pytest.raises(ValueError, match=r"'v' .* its last stride must be 1"):
        kg.attention(q, k, gaps(v), causal=True)
    with pytest.raises(ValueError, match="'cu_seqlens_k' is missing"):
        kg.attention(q[0], k[0], v[0], integers([0, 8]), causal=True)


@needs_gpu
def test_a_host_tensor_among_the_gpus_is_named():
    tensors = Layer().tensors
    with pytest.raises(ValueError, match="'w2' is on"):
        kg.moe(**tensors | {"w2": tensors["w2"].cpu()})
