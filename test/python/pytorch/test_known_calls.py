"""The calls of vLLM, FlashAttention and comfy-kitchen."""

import enum
import functools
import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from kernelgen.comfy_kitchen import int8_linear
from kernelgen.flash_attn import flash_attn_func, flash_attn_varlen_func
from kernelgen.vllm import fused_experts, moe_align_block_size

from . import plain
from .plain import Layer, assert_rows_close, exact, integers, randn

FP8, FNUZ, INT8 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int8
PER_ROW = {"per_act_token_quant": True, "per_out_ch_quant": True}
CONFIGS = {
    "fp8": {"quant_dtype": FP8, "weight_quant_dtype": FP8, **PER_ROW},
    "int8": {"quant_dtype": INT8, "weight_quant_dtype": INT8, **PER_ROW},
    "fp8_block": {
        "quant_dtype": FP8,
        "weight_quant_dtype": FP8,
        "block_shape": [128, 128],
    },
    "fp8_fnuz": {
        "quant_dtype": FNUZ,
        "weight_quant_dtype": FNUZ,
        "per_act_token_quant": True,
    },
    "mxfp4_a8": {"quant_dtype": "mxfp8", "weight_quant_dtype": "mxfp4"},
    "int4_g64": {"weight_quant_dtype": "int4", "block_shape": [0, 64]},
}


def quant_config(**fields):
    """Stands for a FusedMoEQuantConfig. test/servers has the real one."""
    names = """quant_dtype weight_quant_dtype per_act_token_quant per_out_ch_quant
        block_shape w1_scale w2_scale a1_scale a2_scale a1_gscale a2_gscale w1_zp w2_zp
        g1_alphas g2_alphas w1_bias w2_bias gemm1_alpha gemm1_beta gemm1_clamp_limit"""
    return SimpleNamespace(**dict.fromkeys(names.split()) | fields)


def experts(layer, *arguments, config=None, **keywords):
    tensors = dict(layer.tensors)
    x, w1, w2, weights, ids = (
        tensors.pop(name) for name in ("x", "w1", "w2", "topk_weights", "topk_ids")
    )
    if config is not None:
        keywords["quant_config"] = quant_config(**tensors | config)
    return fused_experts(x, w1, w2, weights, ids.long(), *arguments, **keywords)


def test_fused_experts_in_place():
    layer = Layer()
    expected = layer.expected()
    assert_rows_close(experts(layer), expected)
    assert experts(layer, inplace=True) is layer.tensors["x"]
    assert_rows_close(layer.tensors["x"], expected)


@pytest.mark.parametrize("name", CONFIGS)
def test_fused_experts_quantised(name):
    plain.skip_unless_multiplied(name)
    layer = Layer(name)
    assert_rows_close(experts(layer, config=CONFIGS[name]), layer.expected(), 4e-2)


def test_fused_experts_with_a_scale_for_each_expert():
    layer = Layer("int8")
    for name in ("w1", "w2"):
        scale = layer.tensors[f"{name}_scale"] = layer.tensors[f"{name}_scale"][:, 0, 0]
        setattr(layer, name, exact(layer.tensors[name]) * exact(scale)[:, None, None])
    out = experts(layer, config=CONFIGS["int8"] | {"per_out_ch_quant": False})
    assert_rows_close(out, layer.expected(), 4e-2)


def test_fused_experts_of_one_rank_weighted_on_the_input():
    layer, places = Layer(experts=2), [-1, 1, -1, 0]
    gate = plain.gated(functools.partial(F.gelu, approximate="tanh"))
    out = experts(layer, "gelu_tanh", True, 4, integers(places))
    assert_rows_close(out, layer.expected(gate, places, on_input=True))


def test_fused_experts_as_gpt_oss():
    layer = Layer("mxfp4", biases=True)
    layer.tensors["x"] *= 4
    activation = enum.Enum("MoEActivation", {"SWIGLUOAI": "swigluoai"}).SWIGLUOAI
    out = experts(layer, activation, config={"weight_quant_dtype": "mxfp4"})
    assert_rows_close(out, layer.expected(plain.gpt_oss_gate))


@pytest.mark.parametrize(("bits", "zeros"), [(4, True), (8, True), (8, False)])
def test_fused_experts_on_unsigned_codes(bits, zeros):
    """In groups of 64, for which 8-bit weights are widened."""
    layer, fields = Layer(), {}
    for name in ("w1", "w2"):
        count, rows, cols = layer.tensors[name].shape
        codes = torch.randint(2**bits, (count, rows, cols), dtype=torch.uint8)
        points = torch.randint(2**bits, (count, rows, cols // 64), dtype=torch.uint8)
        scales = ((torch.rand(points.shape) + 0.5) / 2**bits / 8).bfloat16()
        values = exact(codes).unflatten(2, (-1, 64)) - (
            points[..., None] if zeros else 128
        )
        setattr(layer, name, (values * scales[..., None]).flatten(2))
        if bits == 4:
            codes = codes[..., ::2] | codes[..., 1::2] << 4
            points = points[:, ::2] | points[:, 1::2] << 4
        layer.tensors[name] = codes.to(plain.DEVICE)
        fields[f"{name}_scale"] = scales.to(plain.DEVICE)
        fields[f"{name}_zp"] = points.to(plain.DEVICE) if zeros else None
    fields |= {"weight_quant_dtype": "int4" if bits == 4 else INT8}
    out = experts(layer, config=fields | {"block_shape": [0, 64]})
    assert_rows_close(out, layer.expected(), 2e-2)


def test_fused_experts_pads_odd_sizes():
    layer = Layer()
    layer.tensors["x"][:, -3:] = 0
    for name, cut in ("w1", (slice(None), [127, 255])), ("w2", (..., -1)):
        getattr(layer, name)[cut] = 0
    expected = layer.expected()[:, :-3]
    x, w1, w2 = map(layer.tensors.get, ["x", "w1", "w2"])
    w1 = w1.unflatten(1, (2, -1))[:, :, :-1, :-3].flatten(1, 2)
    layer.tensors |= {"x": x[:, :-3], "w1": w1, "w2": w2[:, :-3, :-1]}
    assert_rows_close(experts(layer), expected)


@pytest.fixture
def passed(monkeypatch):
    """What `moe` would be given."""
    arguments = {}
    monkeypatch.setattr(
        "kernelgen.vllm._calls.moe", lambda x, **given: arguments.update(given)
    )
    return arguments


@pytest.mark.parametrize(
    ("activation", "fields", "wanted"),
    [
        ("relu2_no_mul", {}, {"act": "relu2", "ungated": True}),
        ("silu", {"gemm1_clamp_limit": 10}, {"act": "silu", "clamp": 10.0}),
        (
            "silu",
            CONFIGS["fp8"]
            | {"a1_scale": torch.tensor([2.0, 3]), "a2_scale": torch.tensor(4.0)},
            {"weights": "fp8_static", "w1_input_scale": [3], "w2_input_scale": [4]},
        ),
        (
            "silu",
            {
                "quant_dtype": "nvfp4",
                "weight_quant_dtype": "nvfp4",
                "is_scale_swizzled": False,
            }
            | dict.fromkeys(["g1_alphas", "g2_alphas"], torch.arange(4.0))
            | {"a1_gscale": torch.full((4,), 2), "a2_gscale": torch.full((4,), 3)},
            {
                "weights": "nvfp4",
                "w1_global_scale": [[0, 0], [2, 2], [4, 4], [6, 6]],
                "w2_global_scale": [0, 3, 6, 9],
            },
        ),
    ],
)
def test_fused_experts_translates(activation, fields, wanted, passed):
    experts(
        Layer("fp8" if "quant_dtype" in fields else "plain"), activation, config=fields
    )
    found = {
        n: x.tolist() if isinstance(x, torch.Tensor) else x
        for n, x in passed.items()
        if n in wanted
    }
    assert found == wanted


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("activation", {"activation": "situ"}),
        ("activation", {"activation": "swigluoai_uninterleave"}),
        ("a1_scale", {"config": {"a1_scale": 1}}),
        ("w2_zp", {"config": {"w2_zp": 1}}),
        ("gemm1_alpha", {"config": {"gemm1_alpha": 2.0}}),
        ("quant_config", {"config": {"weight_quant_dtype": "mxfp6_e3m2"}}),
        (
            "apply_router_weight_on_input",
            {"config": {"w1_bias": 1}, "apply_router_weight_on_input": True},
        ),
    ],
)
def test_fused_experts_refuses(name, keywords):
    with pytest.raises(NotImplementedError, match=f"'{name}'"):
        experts(Layer(), **keywords)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.int64, 2**32 + 1),
        (torch.int64, 1 - 2**32),
        (torch.uint64, 2**63 + 1),
        (torch.uint32, 2**31 + 1),
        (torch.uint8, 255),
    ],
)
def test_an_id_of_any_type_that_is_no_experts_adds_nothing(dtype, value):
    layer = Layer(tokens=1)
    x, w1, w2, weights = map(layer.tensors.get, ["x", "w1", "w2", "topk_weights"])
    ids = torch.tensor([[value, 2]], dtype=dtype, device=x.device)
    layer.tensors["topk_ids"] = integers([[-1, 2]])
    assert_rows_close(fused_experts(x, w1, w2, weights, ids), layer.expected())
    assert moe_align_block_size(ids, 4, 4)[1].tolist() == [2, -1]

    places = torch.tensor([0, value, 2, 3], dtype=dtype, device=x.device)
    out = fused_experts(x, w1, w2, weights, integers([[1, 2]]), expert_map=places)
    assert_rows_close(out, layer.expected())


def test_fused_experts_names_its_own_arguments():
    layer = Layer()
    with pytest.raises(ValueError, match="'global_num_experts' is 8"):
        experts(layer, global_num_experts=8)
    layer.tensors["x"] = layer.tensors["x"].float()
    with pytest.raises(TypeError, match="'hidden_states' has type"):
        experts(layer)


def aligned(ids, *arguments, **keywords):
    results = moe_align_block_size(integers(ids), 4, 4, *arguments, **keywords)
    assert all(result.dtype == torch.int32 for result in results)
    return [result.flatten().tolist() for result in results]


def test_moe_align_block_size():
    ids, places = [[3, 0], [-1, 3], [0, 1]], integers([-1, 1, -1, 0])
    slots = [1, 4, 6, 6, 5, 6, 6, 6, 0, 3, 6, 6, *[6] * 6]
    assert aligned(ids) == [slots, [0, 1, 3, -1, -1], [12]]
    assert aligned(ids, pad_sorted_ids=True)[0] == [*slots, 6, 6]
    assert aligned(ids, places) == [slots, [-1, 1, 0, -1, -1], [12]]
    assert aligned(ids, places, False, True, True) == [
        [0, 3, 6, 6, 5, *[6] * 13],
        [0, 1, -1, -1, -1],
        [8],
        [0, -1, -1, 3, -1, 5],
    ]
    assert aligned([[2, 1]]) == [[1, 2, 2, 2, 0, 2, 2, 2], [1, 2], [8]]
    with pytest.raises(ValueError, match="'return_scatter_idx'"):
        aligned(ids, places, return_scatter_idx=True)
    with pytest.raises(ValueError, match="block_size is 0"):
        moe_align_block_size(integers(ids), 0, 4)


def test_flash_attn_func_pads_a_narrow_head():
    q, k, v = plain.heads(2, 9, keys=20, width=41)
    assert_rows_close(flash_attn_func(q, k, v), plain.attention(q, k, v)[0])


def test_flash_attn_func_with_queries_that_see_nothing():
    q, k, v = plain.heads(1, 9, keys=6)
    v = v.mT.contiguous().mT
    out, lse, probabilities = flash_attn_func(
        q, k, v, 0.0, 0.3, window_size=(2, 0), return_attn_probs=True
    )
    expected, sums = plain.attention(q, k, v, causal=True, window=3, scale=0.3)
    assert_rows_close(out, expected)
    sums[..., :3] = math.inf
    torch.testing.assert_close(exact(lse), sums, rtol=0, atol=1e-3)
    assert probabilities.shape == (0,)


def test_flash_attn_varlen_func():
    q, k, v = plain.heads(12, keys=30)
    starts, sinks = (integers([0, 5, 5, 12]), integers([0, 9, 11, 30])), randn(4)
    out, lse, _ = flash_attn_varlen_func(
        *(q, k, v, *starts, 7, 19),
        causal=True,
        window_size=(3, -1),
        return_attn_probs=True,
        learnable_sink=sinks,
    )
    options = {"causal": True, "window": 4, "sinks": sinks}
    expected, sums = plain.packed_attention(q, k, v, *starts, **options)
    assert_rows_close(out, expected)
    torch.testing.assert_close(exact(lse), sums, rtol=0, atol=1e-3)


def test_flash_attn_varlen_func_with_rows_in_no_sequence():
    starts = integers([1, 3, 5]), integers([0, 8, 8])
    out, lse, _ = flash_attn_varlen_func(
        *plain.heads(8), *starts, 2, 8, return_attn_probs=True
    )
    assert out.flatten(1).any(1).nonzero().flatten().tolist() == [1, 2]
    assert (lse[:, 3:5] == math.inf).all()
    assert (lse[:, [0, 5, 6, 7]] == -math.inf).all()


def test_flash_attn_refuses_dropout():
    starts = integers([0, 3])
    with pytest.raises(NotImplementedError, match="'dropout_p'"):
        flash_attn_varlen_func(*plain.heads(3), starts, starts, 3, 3, dropout_p=0.1)


def test_int8_linear_with_a_norm_and_a_residual():
    x, (weight, scale) = randn(2, 3, 256), plain.int8_weights()
    bias, gain, residual, mix = randn(72), randn(256), randn(2, 3, 72), randn(72)
    out = int8_linear(x, weight, scale[:, None], bias.float())
    assert_rows_close(out, plain.int8_linear(x, weight, scale, bias))
    out = int8_linear(
        x, weight, scale, None, None, False, 256, "rms_norm", gain, 1e-6, residual, mix
    )
    product = plain.int8_linear(F.rms_norm(x, [256], gain, 1e-6), weight, scale)
    assert_rows_close(out, exact(residual) + exact(mix) * product)


@pytest.mark.parametrize(("m", "n", "k"), [(3, 72, 0), (3, 0, 256), (0, 72, 256)])
def test_int8_linear_of_empty_shapes(m, n, k):
    x, (weight, scale), bias = randn(2, m, k), plain.int8_weights(n, k), randn(n)
    for given in (bias, None):
        expected = F.linear(x, weight.to(x.dtype), given)
        assert int8_linear(x, weight, scale, given).equal(expected)


def test_int8_linear_activated_and_rotated():
    x, (weight, scale) = randn(5, 512), plain.int8_weights()
    out = int8_linear(x, weight, scale[0], None, torch.float16, True, 16, "swiglu")
    gate, up = exact(x).chunk(2, -1)
    h4 = 1 - 2 * torch.eye(4).double().flip(0)
    rotated = ((F.silu(gate) * up).view(5, 16, 16) @ torch.kron(h4, h4) / 4).flatten(1)
    assert out.dtype == torch.float16
    assert_rows_close(out, plain.int8_linear(rotated, weight, scale[0]), 5e-3)


@pytest.mark.parametrize(
    ("error", "keywords"),
    [
        (NotImplementedError, {"weight_tiled": True}),
        (NotImplementedError, {"input_act": "situ"}),
        (NotImplementedError, {"convrot_groupsize": 4, "convrot": True}),
        (ValueError, {"residual_scale": torch.ones(72)}),
        (ValueError, {"weight_scale": randn(3)}),
        (TypeError, {"weight": randn(72, 256)}),
    ],
)
def test_int8_linear_refuses(error, keywords):
    weight, scale = plain.int8_weights()
    arguments = {"x": randn(2, 256), "weight": weight, "weight_scale": scale}
    with pytest.raises(error, match=f"'{next(iter(keywords))}'"):
        int8_linear(**arguments | keywords)


def shifted(x):
    """The same values, as a slice that starts one element into its storage."""
    return torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)


def calls_and_tensors():
    layer, starts = Layer().tensors, integers([0, 5, 12])
    q, k, v = plain.heads(12)
    weight, scale = plain.int8_weights()
    return {
        "experts": (
            functools.partial(fused_experts, w1=layer.pop("w1"), w2=layer.pop("w2")),
            {"hidden_states": layer.pop("x"), **layer},
        ),
        "align": (
            functools.partial(moe_align_block_size, block_size=4, num_experts=4),
            {"topk_ids": layer["topk_ids"]},
        ),
        "attention": (
            functools.partial(
                flash_attn_varlen_func,
                max_seqlen_q=7,
                max_seqlen_k=7,
                window_size=(3, 0),
                return_attn_probs=True,
                learnable_sink=randn(4),
            ),
            {"q": q, "k": k, "v": v, "cu_seqlens_q": starts, "cu_seqlens_k": starts},
        ),
        "linear": (
            functools.partial(int8_linear, weight=weight),
            {"x": randn(2, 256), "weight_scale": scale, "bias": randn(72)},
        ),
    }


@pytest.mark.parametrize("kind", ["experts", "align", "attention", "linear"])
def test_slices_may_start_anywhere(kind):
    call, tensors = calls_and_tensors()[kind]
    slices = {name: shifted(tensor) for name, tensor in tensors.items()}
    torch.testing.assert_close(call(**slices), call(**tensors), rtol=0, atol=0)


def test_fused_experts_takes_an_int64_map():
    layer, places = Layer(), integers([3, 2, 1, 0])
    expected = experts(layer, expert_map=places)
    assert experts(layer, expert_map=places.long()).equal(expected)


@pytest.mark.parametrize(
    ("kind", "error", "keywords"),
    [
        ("experts", TypeError, {"expert_map": [0, 1, 2, 3]}),
        ("experts", TypeError, {"quant_config": {}}),
        ("experts", TypeError, {"hidden_states": shifted(randn(5, 256).float())}),
        ("align", TypeError, {"expert_map": [0, 1, 2, 3]}),
        ("attention", TypeError, {"window_size": None}),
        ("attention", TypeError, {"window_size": (2.5, 0)}),
        ("attention", TypeError, {"learnable_sink": [0.0] * 4}),
        ("attention", TypeError, {"cu_seqlens_q": integers([0, 5, 12]).long()}),
        ("attention", ValueError, {"q": randn(1)[0]}),
        ("linear", TypeError, {"bias": 1.0}),
        ("linear", TypeError, {"residual_scale": 1.0, "residual": randn(2, 72)}),
        ("linear", ValueError, {"residual": randn(7), "residual_scale": randn(72)}),
        ("linear", ValueError, {"input_act_weight": randn(3), "input_act": "rms_norm"}),
    ],
)
def test_a_wrong_argument_is_named(kind, error, keywords):
    call, tensors = calls_and_tensors()[kind]
    with pytest.raises(error, match=f"'{next(iter(keywords))}'"):
        call(**tensors | keywords)


def test_they_compile_without_a_break():
    layer, heads = Layer("int8"), plain.heads(2, 9, keys=20, width=40)
    config = quant_config(**CONFIGS["int8"] | layer.tensors)
    names = ("x", "w1", "w2", "topk_weights", "topk_ids")
    tensors, linear = [layer.tensors[name] for name in names], plain.int8_weights()

    def calls():
        return (
            fused_experts(*tensors, quant_config=config),
            moe_align_block_size(tensors[-1], 4, 4, pad_sorted_ids=True),
            flash_attn_func(*heads),
            int8_linear(tensors[0], *linear),
        )

    compiled = torch.compile(calls, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(compiled(), calls(), rtol=0, atol=0)
