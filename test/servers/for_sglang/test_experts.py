"""SGLang's own layers of experts, as each quantiser's method makes and calls them."""

import pytest
import torch
import torch.nn.functional as F
from kernelgen import serving
from running import Server, forked
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.topk import StandardTopKOutput
from sglang.srt.layers.quantization.fp8 import Fp8Config
from sglang.srt.layers.quantization.fp8_utils import normalize_e4m3fn_to_e4m3fnuz
from sglang.srt.layers.quantization.moe_wna16 import MoeWNA16Config
from sglang.srt.layers.quantization.w8a8_fp8 import W8A8Fp8Config
from sglang.srt.layers.quantization.w8a8_int8 import W8A8Int8Config
from test_models import saved

EXPERTS, HIDDEN, INTER = 4, 256, 128


def make(quantiser=None, **options):
    layer = FusedMoE(
        EXPERTS, HIDDEN, INTER, 0, 2, 0, torch.bfloat16, False, quantiser, **options
    )
    for name, parameter in layer.named_parameters():
        x = parameter.data
        if "input_scale" in name:
            parameter.data = torch.tensor(0.5)
        elif "scale" in name:
            # Loading leaves one scale for gate and up, by a GPU's kernel.
            x = x[:, 0] if x.dim() == 2 else x
            unit = {torch.int8: 1e-3, torch.uint8: 2e-2}.get(codes(layer).dtype, 0.1)
            parameter.data = (torch.rand(x.shape) + 0.5).mul(unit).to(x.dtype)
        elif x.is_floating_point():
            x.copy_(torch.randn(x.shape) * (1 if x.itemsize == 1 else 0.1))
        else:
            x.view(torch.uint8).random_(256)
    return layer


def codes(layer):
    return layer.quant_method.get_triton_quant_info(layer).w13_weight


def values(codes, scale):
    if codes.dtype == torch.uint8:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(2).int() - 8
    if scale is None:
        return codes.float()
    scale = scale.float().view(*scale.shape, *[1] * (3 - scale.dim()))
    for axis in 1, 2:
        scale = scale.repeat_interleave(codes.shape[axis] // scale.shape[axis], axis)
    return codes.float() * scale


def swiglu(sums):
    gate, up = sums.chunk(2)
    return F.silu(gate) * up


def clamped(sums):
    gate, up = sums.chunk(2)
    return F.silu(gate.clamp(max=1)) * up.clamp(-1, 1)


def situ(gate_cap, up_cap=None):
    def activation(sums):
        gate, up = sums.chunk(2)
        up = up_cap * torch.tanh(up / up_cap) if up_cap else up
        return gate_cap * torch.tanh(gate / gate_cap) * gate.sigmoid() * up

    return activation


def taken(layer):
    from kernelgen.sglang import _experts

    report = serving.Report(card := serving.card("cpu"), "SGLang")
    _experts.take(layer, card, report)
    (entry,) = report.entries
    return entry


def check(layer, weights, activation=swiglu, factor=1, on_input=False, padding=0):
    info = layer.quant_method.get_triton_quant_info(layer)
    w1 = values(info.w13_weight, info.w13_scale)
    w2 = values(info.w2_weight, info.w2_scale)
    for weight in (info.w13_weight, info.w2_weight) if padding else ():
        weight.data = F.pad(weight.data, (0, padding))
    entry = taken(layer)
    assert (entry.is_taken, entry.detail) == (True, weights)

    x, shares = torch.randn(5, HIDDEN).bfloat16(), torch.rand(5, 2) + 0.5
    ids = torch.rand(5, EXPERTS).topk(2).indices.int()
    ids[3, 0] = -1  # As for an expert on another rank.
    expected = torch.zeros(5, HIDDEN)
    for token, place in (ids >= 0).nonzero():
        expert, share = ids[token, place], shares[token, place]
        before, after = (share, 1) if on_input else (1, share)
        hidden = activation(w1[expert] @ x[token].float() * before)
        expected[token] += w2[expert] @ hidden * after * factor
    found = layer(x, StandardTopKOutput(shares, ids, None))
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < (0.08 if "8" in weights[:4] else 0.01), (weights, errors)


def as_on_mi300(layer, scale):
    for name in "w13_weight", "w2_weight":
        pair = getattr(layer, name), getattr(layer, f"{name}_{scale}")
        pair[0].data, pair[1].data, _ = normalize_e4m3fn_to_e4m3fnuz(
            *(x.data for x in pair)
        )
    return layer


def int4(method, has_zp):
    return MoeWNA16Config(method, 4, 64, has_zp, False, [], {"desc_act": False})


@pytest.fixture
def start(tmp_path):
    def run():
        saved("qwen3", tmp_path)
        Server(tmp_path, "emulate=gfx942,unchecked,experts")

    return run


@forked
def test_formats(start):
    start()
    blocks = Fp8Config(True, weight_block_size=[128, 128])
    check(make(blocks), "fp8_block")
    check(as_on_mi300(make(blocks), "scale_inv"), "fp8_block_fnuz")
    check(make(Fp8Config(True)), "fp8")
    check(as_on_mi300(make(Fp8Config(True)), "scale"), "fp8_fnuz", padding=128)
    check(make(Fp8Config(True, "static")), "fp8_static")
    check(make(W8A8Fp8Config(True)), "fp8")
    check(make(W8A8Int8Config()), "int8")
    check(make(int4("gptq", False)), "int4_g64")


@forked
def test_variants(start):
    from kernelgen.sglang import _experts

    start()
    check(make(routed_scaling_factor=2.5), "plain", factor=2.5)
    options = {"routed_scaling_factor": 2.5, "apply_router_weight_on_input": True}
    check(make(**options), "plain", factor=2.5, on_input=True)
    check(make(swiglu_limit=1), "plain", clamped)
    check(make(activation="relu2", is_gated=False), "plain", lambda x: x.relu() ** 2)
    check(make(activation="situ"), "plain", situ(4))
    caps = {"gemm1_alpha": 1.5, "gemm1_clamp_limit": 2}
    check(make(activation="situ", **caps), "plain", situ(1.5, 2))
    _experts.use_aiter = lambda: True
    check(make(routed_scaling_factor=2.5), "plain")


@forked
def test_what_stays_with_sglang(start):
    start()
    shuffled, transposed = make(), make()
    shuffled.w13_weight.is_shuffled = True
    transposed.w2_weight.data = transposed.w2_weight.data.mT.contiguous().mT
    for layer, reason in [
        (make(no_combine=True, inplace=False), "no_combine"),
        (make(activation="silu_rounded"), "silu_rounded"),
        (make(gemm1_clamp_limit=7.0), "a limit of 7.0"),
        (make(Fp8Config(True, weight_block_size=[64, 64])), "blocks of (64, 64)"),
        (shuffled, "shuffled for AITER"),
        (transposed, "last stride must be 1"),
    ]:
        theirs, entry = layer.runner.fused_func, taken(layer)
        assert not entry.is_taken
        assert reason in entry.detail
        assert layer.runner.fused_func is theirs
