"""A user's kernel as an operator, and a user's function in one of ours."""

import kernelgen
import kernelgen.language as kl
import kernelgen.torch as kg
import pytest
import torch

from .plain import assert_rows_close, exact, needs_emulator, randn


@kl.kernel(x="dtype[rows, cols]", total="f32[rows]", out="dtype[rows, cols // 2]")
def halves(
    x: kl.In, total: kl.InOut, out: kl.Out, cols: int, dtype: str, gain: float = 1.0
):
    for row in kl.grid(x.shape[0]):
        total[row] += x[row].to(kl.f32).sum()
        out[row] = x[row, cols // 2 :].to(kl.f32) * gain


@halves.reference(torch=True, least_scale=1)
def plain(x, total, gain):
    return total + x.sum(dim=1), x.chunk(2, dim=1)[1] * gain


def test_the_operator_runs_replays_and_is_traced():
    x, total = randn(5, 24), randn(5, dtype=torch.float32)
    expected = total + 3 * x.float().sum(1)
    for gain in 2.0, -4.0:
        assert torch.equal(halves(x, total, gain=gain), x[:, 12:] * gain)
    operator = halves.operator
    traced = torch.compile(
        lambda x: operator(x, total) + 1, backend="aot_eager", fullgraph=True
    )
    assert torch.equal(traced(x), x[:, 12:] + 1)
    torch.testing.assert_close(total, expected)


@needs_emulator
def test_a_reference_in_pytorch_and_a_bundle_for_another_problem():
    assert " ok" in halves.verify(cols=24, dtype="bf16")
    other = halves.compile(arch="gfx942", cols=24, dtype="bf16")
    with pytest.raises(ValueError, match="built with cols=24"):
        halves(randn(5, 8), torch.zeros(5), bundle=other)


@needs_emulator
def test_an_epilogue_is_part_of_a_calls_meaning():
    a, b, square = randn(3, 8), randn(8, 8), kl.formula(lambda x: x * x)
    bundle = kernelgen.compile("gemm", arch="gfx942", n=8, k=8, m=1, epilogue=square)
    out = kg.linear(a, b, epilogue=square, bundle=bundle)
    assert_rows_close(out, (exact(a) @ exact(b).T) ** 2, 1e-2)
    with pytest.raises(ValueError, match="built with epilogue="):
        kg.linear(a, b, bundle=bundle)


@needs_emulator
def test_so_is_a_mask():
    own = kl.formula(lambda batch, head, query, key: query == key)
    problem = {"heads": 1, "head_dim": 32, "seqlen": 1, "mask_fn": own}
    bundle = kernelgen.compile("attention", arch="gfx942", **problem)
    q, k, v = randn(3, 1, 5, 1, 32)
    assert_rows_close(kg.attention(q, k, v, mask_fn=own, bundle=bundle), exact(v), 1e-2)
    with pytest.raises(ValueError, match="built with mask_fn="):
        kg.attention(q, k, v, bundle=bundle)
