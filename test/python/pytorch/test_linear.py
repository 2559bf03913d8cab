"""Quantised dense layers: against PyTorch, and on what each quantiser really writes."""

import json
from pathlib import Path

import kernelgen
import kernelgen.torch as kg
import pytest
import torch
from kernelgen import _command
from safetensors.torch import load_file
from torch.nn.functional import silu

FP8 = torch.float8_e4m3fn
MLP = "model.layers.0.mlp"
GATE, UP, DOWN = (f"{MLP}.{name}_proj" for name in ("gate", "up", "down"))
# By the folder that its quantiser wrote. A star stands for zero points.
WRITTEN = {
    "awq": "int4_g64*",
    "compressed-tensors-FP8": "fp8_static",
    "compressed-tensors-FP8_BLOCK": "fp8_block",
    "compressed-tensors-FP8_DYNAMIC": "fp8",
    "compressed-tensors-MXFP4A16": "mxfp4",
    "compressed-tensors-NVFP4": "nvfp4",
    "compressed-tensors-W4A16": "int4_g128",
    "compressed-tensors-W4A16_ASYM": "int4_g128*",
    "compressed-tensors-W8A16": "int8_g128",
    "compressed-tensors-W8A8": "int8",
    "gptq": "int4_g128",
    "gptq-int8": "int8_g128",
    "modelopt-fp8": "fp8_static",
    "modelopt-nvfp4": "nvfp4",
    "quark-fp8": "fp8_static",
    "quark-mxfp4": "mxfp4_a4",
    "quark-ptpc_fp8": "fp8",
}
# The same weights beside 16-bit activations, which add no error of their own.
EXACT = {"fp8": "fp8_a16", "fp8_static": "fp8_a16", "fp8_block": "fp8_block_a16"}
EXACT |= {"int8": "int8_a16", "mxfp4_a4": "mxfp4"}


def written(name):
    """The folder, with rows `x` and what each of its matrices makes of them."""
    folder = Path(__file__).parents[2] / "quantised" / name
    return folder, load_file(folder / "expected.safetensors")


def assert_near(out, expected, tolerance=2**-7):
    errors = (out.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() <= tolerance


def linear(x, tensors, **options):
    """Builds one plan, where the operator would build all."""
    keywords = {"dtype": "fp16"} if x.dtype == torch.half else {}
    keywords |= {"zero_points": "b_zero" in tensors, "permuted": "b_order" in tensors}
    keywords |= {"quantised": x.itemsize == 1, "residual": "residual" in tensors}
    n, k = len(tensors["b"]), x.shape[1]
    bundle = kernelgen.compile(
        "gemm", arch="gfx942", n=n, k=k, m=1, **keywords, **options
    )
    return kg.linear(x, **tensors, **options, bundle=bundle)


@pytest.mark.parametrize("name", WRITTEN)
def test_a_checkpoint_means_what_its_quantiser_says(name, tmp_path):
    folder, expected = written(name)
    weights, zero_points = WRITTEN[name].rstrip("*"), WRITTEN[name].endswith("*")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "olmoe", "hidden_size": 256, "intermediate_size": 128}
    (tmp_path / "config.json").write_text(json.dumps(config))
    step = json.loads(_command.run(["model", str(tmp_path), "--list", "--json"]))
    problems = (operation["problem"] for operation in step["operations"])
    (stated,) = (problem for problem in problems if problem["kind"] == "moe")
    assert stated["weights"] == weights
    assert stated.get("zero_points", False) == zero_points

    checkpoint, exact = kg.Checkpoint(folder), EXACT.get(weights, weights)
    checkpoint.linear(GATE, weights=weights, zero_points=zero_points)
    up = UP if UP in expected else GATE
    layer = checkpoint.linear(
        GATE, up, weights=exact, zero_points=zero_points, gated=True
    )
    out = linear(expected["x"].bfloat16(), layer, weights=exact, gated=True)
    assert_near(out, silu(expected[GATE]) * expected[up], 0.012)


def test_gptq_may_leave_its_columns_in_another_order():
    folder, expected = written("gptq-ordered")
    checkpoint = kg.Checkpoint(folder, dtype=torch.half)
    layer = checkpoint.linear(GATE, UP, weights="int4", zero_points=True)
    assert not layer["b_order"].equal(torch.arange(256).int())
    both = torch.cat([expected[GATE], expected[UP]], 1)
    assert_near(linear(expected["x"].half(), layer, weights="int4"), both, 2**-9)
    with pytest.raises(ValueError, match="only a dense layer"):
        checkpoint.experts(
            [MLP], weights="int4", zero_points=True, matrices=["gate_proj", "up_proj"]
        )


@pytest.mark.parametrize("name", ["awq", "modelopt-nvfp4"])
def test_an_mlp_serves_as_an_expert(name):
    folder, expected = written(name)
    weights, zero_points = WRITTEN[name].rstrip("*"), name == "awq"
    layer = kg.Checkpoint(folder).experts(
        [MLP, MLP], weights=weights, zero_points=zero_points
    )
    sizes = {"hidden": 256, "inter": 128, "experts": 2, "topk": 1, "tile": "16x64x128"}
    bundle = kernelgen.compile(
        "moe", arch="gfx942", weights=weights, zero_points=zero_points, **sizes
    )
    x, ids = expected["x"].bfloat16(), torch.tensor([[1], [0], [1]]).int()
    out = kg.moe(
        x,
        topk_ids=ids,
        topk_weights=torch.ones(3, 1),
        **layer,
        weights=weights,
        bundle=bundle,
    )
    assert_near(out, expected[DOWN], 0.015)


def test_tensors_that_disagree_with_the_format_are_refused_by_name():
    awq = {"m.qweight": torch.zeros(64, 2).int(), "m.qzeros": torch.zeros(2, 2).int()}
    awq["m.scales"] = torch.ones(2, 16)
    fp8 = {"m.weight": torch.ones(8, 64).to(FP8), "m.weight_scale": torch.ones(())}
    assert kg.Checkpoint(fp8).linear("m", "m", weights="fp8")["b_scale"].shape == (
        16,
        1,
    )
    for tensors, weights, culprit in [
        (awq, "int4", "qzeros.*zero points of 8"),
        (awq, "int4_g64", "scales"),
        (awq, "nvfp4", "qweight"),
        (awq, "plain", "weight' is missing"),
        (fp8, "plain", "weight' is torch.float8"),
        (fp8, "fp8_block", "weight_scale"),
        (fp8, "fp8_static", "input_scale' is missing"),
        (fp8 | {"m.pre_quant_scale": torch.ones(64)}, "fp8", "pre_quant_scale"),
        (fp8 | {"m.weight_zero_point": torch.ones(1)}, "fp8", "weight_zero_point"),
    ]:
        with pytest.raises(ValueError, match=rf"'m\.{culprit}"):
            kg.Checkpoint(tensors).linear("m", weights=weights)
    uneven = {"gate.weight": torch.ones(24, 32), "up.weight": torch.ones(8, 32)}
    with pytest.raises(ValueError, match=r"'gate'.* differ in their shape"):
        kg.Checkpoint(uneven).linear("gate", "up", gated=True)


def test_each_nvfp4_code_under_each_scale_is_exact():
    numbers = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    nibbles = torch.arange(16, dtype=torch.uint8).repeat(256, 2)
    scales = torch.arange(256, dtype=torch.uint8).view(FP8)[:, None]
    layer = {
        "b": nibbles[:, ::2] | nibbles[:, 1::2] << 4,
        "b_scale": scales.repeat(1, 2),
    }
    layer["b_global_scale"] = torch.tensor([0.25])
    out = linear(torch.eye(16, 32).bfloat16(), layer, weights="nvfp4")
    expected = torch.cat([numbers, -numbers])[:, None] * scales.float().T / 4
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("weights", ["fp8_static", "fp8_block_ue8m0"])
def test_a_norm_quantises_as_pytorch_and_the_next_layer_would(weights):
    x, residual = torch.randn(2, 3, 256).bfloat16()
    gain, is_static = torch.randn(256).bfloat16(), weights == "fp8_static"
    layer = {
        "b": torch.randn(128, 256).to(FP8),
        "residual": torch.randn(3, 128).bfloat16(),
    }
    normed = kg.rms_norm(x, gain, residual.clone())
    groups = normed.float().view(3, 2, 128)
    if is_static:
        scale = layer["b_input_scale"] = torch.tensor([2.0**-7])
    else:
        scale = (groups.abs().amax(-1, keepdim=True) / 448).log2().ceil().exp2()
    layer["b_scale"] = torch.ones((128, 1) if is_static else (1, 2))

    arguments = x, gain, residual, layer.get("b_input_scale")
    torch.library.opcheck(
        torch.ops.kernelgen.rms_norm_quantised.default, arguments, {"weights": weights}
    )
    codes, scales = kg.rms_norm_quantised(*arguments, weights=weights)
    expected = (groups / scale).clamp(-448, 448).to(FP8).float()
    assert codes.float().equal(expected.flatten(1))
    assert is_static or scales.equal(scale[..., 0])

    out = linear(codes, layer | {"a_scales": scales}, weights=weights)
    assert out.equal(linear(normed, layer, weights=weights))
    product = (expected * scale).flatten(1) @ layer["b"].float().T
    assert_near(out, product + layer["residual"])


def test_packed_weights_give_the_same_layer_and_can_be_traced():
    x, b = torch.randn(3, 64).bfloat16(), torch.randn(40, 64).to(FP8)
    bundle = kernelgen.compile("gemm", arch="gfx942", n=40, k=64, m=1, weights="fp8")
    options = {
        "b_scale": torch.ones(40, 1),
        "weights": "fp8",
        "bundle": str(bundle.path),
    }
    packed = kg.pack(bundle, b=b)["b"]
    traced = torch.compile(kg.linear, fullgraph=True, backend="aot_eager")
    for call in kg.linear, traced:
        assert_near(call(x, packed, **options), kg.linear(x, b, **options).float())
    with pytest.raises(ValueError, match=r"result of kernelgen\.torch\.pack"):
        kg.linear(x, packed.clone(), **options)


def test_a_sum_of_no_terms_leaves_the_bias():
    a, b = torch.ones(2, 0).half(), torch.ones(2, 0).to(FP8)
    bias = torch.tensor([-1, 3]).half()
    out = kg.linear(a, b, torch.ones(2, 1), bias, weights="fp8", act="relu2")
    assert out.tolist() == [[0, 9]] * 2
