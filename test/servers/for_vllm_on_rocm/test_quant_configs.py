"""`fused_experts` on vLLM's own objects, as its own code prepares them."""

import inspect
from types import SimpleNamespace

import kernelgen.torch as kg
import kernelgen.vllm
import plain
import pytest
import torch
from kernelgen.vllm import _calls
from plain import Layer, assert_rows_close
from vllm.model_executor.layers.fused_moe import (
    config,
    fused_moe,
    moe_align_block_size,
    unquantized_fused_moe_method,
)
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.quantization.utils import w8a8_utils

PER_TOKEN = {"per_act_token_quant": True}
PER_ROW = PER_TOKEN | {"per_out_ch_quant": True}
DYNAMIC = {"a1_scale": None, "a2_scale": None}
BLOCKS = {"block_shape": [128, 128]}


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The arguments of the latest `moe`."""
    latest, moe = {}, _calls.moe

    def noted(x, **arguments):
        latest.update(arguments)
        return moe(x, **arguments)

    monkeypatch.setattr(_calls, "moe", noted)
    return latest


def holding(monkeypatch, fp8):
    monkeypatch.setattr(
        config, "current_platform", SimpleNamespace(fp8_dtype=lambda: fp8)
    )


def experts(layer, make, activation=MoEActivation.SILU, **fields):
    tensors = dict(layer.tensors)
    arguments = map(tensors.pop, ["x", "w1", "w2", "topk_weights", "topk_ids"])
    return kernelgen.vllm.fused_experts(
        *list(arguments), activation, quant_config=make(**tensors, **fields)
    )


def test_the_signatures_are_vllms():
    for theirs in (fused_moe.fused_experts, moe_align_block_size.moe_align_block_size):
        names = list(inspect.signature(theirs).parameters)
        ours = inspect.signature(getattr(kernelgen.vllm, theirs.__name__))
        assert list(ours.parameters)[: len(names)] == names


@pytest.mark.parametrize(
    ("name", "make", "fields"),
    [
        ("plain", lambda: config.FUSED_MOE_UNQUANTIZED_CONFIG, {}),
        ("int8", config.int8_w8a8_moe_quant_config, DYNAMIC | PER_TOKEN),
        ("fp8", config.fp8_w8a8_moe_quant_config, PER_TOKEN),
        ("fp8", config.fp8_w8a8_moe_quant_config, PER_ROW),
        ("fp8", config.fp8_w8a8_moe_quant_config, {}),
        ("fp8_block", config.fp8_w8a8_moe_quant_config, BLOCKS),
        ("fp8_a16", config.fp8_w8a16_moe_quant_config, {}),
        ("fp8_block_a16", config.fp8_w8a16_moe_quant_config, BLOCKS),
        ("int8_a16", config.int8_w8a16_moe_quant_config, {}),
        (
            "mxfp8",
            config.FusedMoEQuantConfig.make,
            {"quant_dtype": "mxfp8", "block_shape": [1, 32]},
        ),
        ("mxfp4", config.mxfp4_w4a16_moe_quant_config, {}),
        ("mxfp4_a8", config.mxfp4_mxfp8_moe_quant_config, {}),
        ("mxfp4_a4", config.mxfp4_moe_quant_config, {}),
        ("mxfp4_a4", config.ocp_mx_moe_quant_config, {"quant_dtype": "mxfp4"}),
        ("int4", config.int4_w4a16_moe_quant_config, {"block_shape": [0, 32]}),
        ("int4_g64", config.int4_w4a16_moe_quant_config, {"block_shape": [0, 64]}),
        (
            "int4_g128",
            config.gptq_marlin_moe_quant_config,
            {"weight_bits": 4, "group_size": 128},
        ),
    ],
)
def test_each_format(name, make, fields, monkeypatch, launched):
    holding(monkeypatch, torch.float8_e4m3fn)
    layer = Layer(name)
    assert_rows_close(experts(layer, make, **fields), layer.expected(), 4e-2)
    assert launched["weights"] == name


@pytest.mark.parametrize(("name", "fields"), [("fp8", PER_ROW), ("fp8_block", BLOCKS)])
def test_the_fnuz_weights_of_an_mi300(name, fields, monkeypatch, launched):
    holding(monkeypatch, torch.float8_e4m3fnuz)
    layer = Layer(name)
    tensors = layer.tensors
    for w, scale in [("w1", "w1_scale"), ("w2", "w2_scale")]:
        tensors[w], tensors[scale], _ = w8a8_utils.normalize_e4m3fn_to_e4m3fnuz(
            tensors[w], tensors[scale]
        )
    with kg.emulate("gfx942"):
        out = experts(layer, config.fp8_w8a8_moe_quant_config, **fields)
    assert_rows_close(out, layer.expected(), 4e-2)
    for key in ("w1", "w2", "w1_scale", "w2_scale"):
        assert launched[key].data_ptr() == tensors[key].data_ptr()


def test_the_padded_weights_of_rocm(monkeypatch, launched):
    module = unquantized_fused_moe_method
    monkeypatch.setattr(
        module, "current_platform", SimpleNamespace(is_rocm=lambda: True)
    )
    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
    parallel = SimpleNamespace(moe_parallel_config=SimpleNamespace(enable_eplb=False))
    method, layer = SimpleNamespace(moe=parallel, moe_kernel=None), Layer()
    w1 = module.UnquantizedFusedMoEMethod._maybe_pad_weight(method, layer.tensors["w1"])
    assert w1.stride(1) == plain.HIDDEN + 128
    layer.tensors["w1"] = w1
    assert_rows_close(experts(layer, lambda: None), layer.expected())
    assert launched["w1"] is w1


def test_gpt_oss():
    layer = Layer(biases=True)
    layer.tensors["x"] *= 4
    out = experts(layer, config.biased_moe_quant_config, MoEActivation.SWIGLUOAI)
    assert_rows_close(out, layer.expected(plain.gpt_oss_gate))


def test_other_arithmetic_is_refused():
    with pytest.raises(NotImplementedError, match="'quant_config'"):
        experts(Layer("mxfp4"), config.mxfp4_w4a8_moe_quant_config)
