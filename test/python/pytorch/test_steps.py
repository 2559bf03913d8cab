"""The small steps of a decode, and attention in int8, against PyTorch."""

import kernelgen
import kernelgen.torch as kg
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention


def halves(*shape):
    return torch.randn(shape).bfloat16()


def error(ours, exact):
    return ((ours.float() - exact).norm() / exact.norm()).item()


def one_plan(**options):
    return kernelgen.compile("gemm", arch="gfx942", n=32, k=64, m=1, **options)


def test_elementwise_takes_its_steps_in_order():
    x, gate, residual = halves(3, 5, 40).unbind()
    logits = halves(5)
    out = kg.elementwise(x, gate, logits, residual, scale=3.0, softcap=2.0)
    gates = gate.float().sigmoid() * logits.float().sigmoid()[:, None]
    assert error(out, 2 * (1.5 * x.float()).tanh() * gates + residual) < 2**-8


def test_each_head_has_its_own_product():
    q, b = halves(5, 3, 192), halves(3, 64, 128)
    sizes = {"heads": 3, "n": 64, "k": 128, "tile": "16x64x64"}
    bundle = kernelgen.compile("head-gemm", arch="gfx942", **sizes)
    out = kg.head_gemm(q[..., :128], b, bundle=bundle)
    exact = torch.einsum("mhk,hnk->mhn", q[..., :128].float(), b.float())
    assert error(out, exact) < 2**-8


def test_logits_are_not_rounded():
    x, b, bias = halves(3, 64), halves(32, 64), halves(32)
    out = kg.linear(
        x, b, bias=bias, out_dtype=torch.float32, bundle=one_plan(out_f32=True)
    )
    assert error(out, x.float() @ b.float().T + bias) < 1e-6


@pytest.mark.parametrize("up_cap", [0.0, 5.0])
def test_situ_caps_both_factors(up_cap):
    x, b = halves(3, 64), halves(32, 64)
    bundle = one_plan(gated=True, out_act="situ", up_cap=up_cap and None)
    caps = {"gate_cap": 3.0, "up_cap": up_cap}
    out = kg.linear(x, b, gated=True, act="situ", **caps, bundle=bundle)
    gate, up = (x.float() @ b.float().T).chunk(2, 1)
    up = up_cap * (up / up_cap).tanh() if up_cap else up
    assert error(out, 3 * (gate / 3).tanh() * gate.sigmoid() * up) < 2**-8
    with pytest.raises(ValueError, match="situ"):
        kg.linear(x, b, gated=True, gate_cap=3.0)


def test_int8_attention_is_near_the_exact_one_whatever_the_keys_share():
    q, k, v = halves(3, 1, 200, 1, 64).unbind()
    k = k + 8 * halves(64)
    with kg.emulate("gfx1201"):
        out = kg.attention(q, k, v, int8=True)
    exact = scaled_dot_product_attention(
        *(x.float().transpose(1, 2) for x in (q, k, v))
    )
    assert error(out, exact.transpose(1, 2)) < 0.015
