"""The operators that follow from declarations: their schemas, and their scalars."""

from pathlib import Path

import kernelgen
import kernelgen.torch as kg
import numpy as np
import pytest
import torch
from kernelgen import _command
from kernelgen.flash_attn import flash_attn_func


def norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x.double(), x.shape[1:], weight.double(), eps)


def test_a_new_number_is_no_new_build(monkeypatch):
    x, weight = torch.randn(3, 200), torch.randn(200)
    kg.rms_norm(x, weight)
    monkeypatch.delattr(_command, "run")
    for eps in 0.0, 1e-5, 2.0:
        out = kg.rms_norm(x, weight, eps=eps)
        torch.testing.assert_close(out, norm(x, weight, eps).float())
    with pytest.raises(ValueError, match="eps is -1; it must be at least 0"):
        kg.rms_norm(x, weight, eps=-1.0)


def test_a_bundles_own_number_is_not_replaced_unasked():
    bundle = kernelgen.compile("rms-norm", arch="gfx942", cols=8, dtype="f32", eps=0.5)
    x, weight = torch.randn(3, 8), torch.randn(8)
    with pytest.raises(ValueError, match=r"built with eps=0\.5; the call needs 1e-06"):
        kg.rms_norm(x, weight, bundle=bundle)
    out = kg.rms_norm(x, weight, eps=1e-6, bundle=bundle)
    torch.testing.assert_close(out, norm(x, weight, 1e-6).float())
    with pytest.raises(ValueError, match=r"at most 1\.7e38"):
        bundle.run(x=x, weight=weight, eps=3e38)


def test_an_updated_tensor_is_a_mutation_of_the_schema():
    x, weight, residual = torch.randn(3, 200), torch.randn(200), torch.randn(3, 200)
    torch.library.opcheck(torch.ops.kernelgen.rms_norm.default, (x, weight, residual))

    total, version = x + residual, residual._version
    traced = torch.compile(kg.rms_norm, fullgraph=True, backend="aot_eager")
    for call in kg.rms_norm, traced:
        updated = residual.clone()
        out = call(x, weight, updated)
        torch.testing.assert_close(updated, total)
        torch.testing.assert_close(out, norm(total, weight, 1e-6).float())
        assert updated._version > version

    updated = np.asfortranarray(residual.numpy())
    kg.rms_norm(x.numpy(), weight.numpy(), updated)
    np.testing.assert_array_equal(updated, total)
    with pytest.raises(NotImplementedError, match="updates 'residual'"):
        kg.rms_norm(x, weight, residual.requires_grad_() * 1)


@pytest.mark.parametrize("softcap", [0.5, 5.0, 1e4, 1e38])
def test_a_soft_cap_bends_the_scaled_scores_but_not_the_mask(softcap):
    q, k, v = (2 * torch.randn(3, 1, 70, 2, 64)).bfloat16()
    scores = torch.einsum("bqhd,bkhd->bhqk", q.double(), k.double()) / 8
    scores = softcap * torch.tanh(scores / softcap)
    scores = scores.masked_fill(torch.ones(70, 70).triu(1) > 0, -torch.inf)
    expected = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v.double())

    out, lse = kg.attention_with_lse(q, k, v, causal=True, softcap=softcap)
    assert ((out - expected).norm(dim=-1) < 2**-7 * expected.norm(dim=-1)).all()
    assert flash_attn_func(q, k, v, causal=True, softcap=softcap).equal(out)
    torch.testing.assert_close(lse.double(), scores.logsumexp(-1), atol=1e-4, rtol=1e-5)


def test_a_stored_bundle_keeps_the_scale_that_it_was_built_with():
    stored = str(Path(__file__).parents[2] / "e2e/released/attention")
    q, k = torch.randn(1, 8, 2, 64).bfloat16(), torch.randn(1, 8, 1, 64).bfloat16()
    with kg.emulate("gfx1201"):
        out = kg.attention(q, k, k, causal=True, bundle=stored)
        torch.testing.assert_close(out[0, 0], k[0, 0].expand(2, -1))
        with pytest.raises(ValueError, match=r"was built with scale=0\.125"):
            kg.attention(q, k, k, causal=True, scale=0.1, bundle=stored)
