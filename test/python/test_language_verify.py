"""kernelgen.language: the sizes that verify tries find what goes wrong past a tile."""

import json

import kernelgen
import kernelgen.language as kl
import pytest
from kernelgen.language import In, Out


@kl.kernel(x="f32[rows, cols]", out="f32[rows]")
def row_sum(x: In, out: Out, walk: str = "loop", keep: int = 1):
    """Unless `keep` is 1, each step loses the sum so far."""
    cols = x.shape[1]
    for r in kl.grid(x.shape[0]):
        s = 0.0
        if walk == "loop":
            for c in kl.loop(cols, by=256):
                s = s * keep + x[r, c].sum()
        elif walk == "range":
            for j in range(0, cols, 256):
                s = s * keep + x[r, j : j + 256].sum()
        else:
            c = r * 0
            while c < cols:
                s = s * keep + x[r, kl.span(0, 256) + c].sum()
                c += 256
        out[r] = s


row_sum.reference(lambda x: x.sum(1), least_scale=1)


def trials(kernel, **options):
    report = json.loads(kernel.verify(json=True, **options))
    return [run["sizes"] for run in report["runs"]]


@pytest.mark.parametrize("walk", ["loop", "range", "while"])
def test_a_sum_that_keeps_only_its_last_span_fails(walk):
    with pytest.raises(kernelgen.Error, match="verification failed"):
        row_sum.verify(walk=walk, keep=0)


def test_one_size_is_long_at_a_time():
    found = trials(row_sum)
    assert {"rows": 2, "cols": 641} in found
    assert max(each["rows"] * each["cols"] for each in found) < 6000


def test_workgroups_that_share_a_row_race():
    @kl.kernel(x="f32[rows, cols]", out="f32[rows]")
    def race(x: In, out: Out):
        for r, c in kl.grid(*x.shape, by=(8, 256)):
            out[r] = x[r, c].sum(1)

    race.reference(lambda x: x.sum(1), least_scale=1)
    with pytest.raises(kernelgen.Error, match=r"\brace\b.*test_language_verify"):
        race.verify()


def test_a_product_that_keeps_only_one_step_fails():
    @kl.kernel(x="bf16[m, k]", out="f32[m, m]")
    def gram(x: In, out: Out):
        m, k = x.shape
        tile = kl.gemm_tile(m, m, k, kl.bf16)
        for r, c in kl.grid(m, m, by=(tile.m, tile.n)):
            s = kl.zeros(r, c)
            for d in kl.stream(k, by=tile.k):
                s = x[r, d] @ x[c, d].T
            out[r, c] = s

    gram.reference(lambda x: x @ x.T)
    with pytest.raises(kernelgen.Error, match="verification failed"):
        gram.verify(tile="64x64x64")


def test_each_size_can_be_given():
    size = {"rows": 3, "cols": 700}
    assert trials(row_sum, size=size) == [size]
    with pytest.raises(kernelgen.Error, match="verification failed"):
        row_sum.verify(size=size, keep=0)
    with pytest.raises(ValueError, match=r"are \['cols', 'rows'\]"):
        row_sum.verify(size={"rows": 3})
    with pytest.raises(ValueError, match="'cols' is 0"):
        row_sum.verify(size=size | {"cols": 0})
