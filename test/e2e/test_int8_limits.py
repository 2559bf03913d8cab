"""INT8 products at their limits, and past them."""

import numpy as np
import pytest
from formats import FAMILIES, run
from test_run import RUN

INT8 = "gemm --dtype int8 -o out"


@pytest.mark.parametrize("arch", FAMILIES)
def test_the_tail_of_k_is_summed(kernel_gen, arch):
    kernel_gen(f"{INT8} --m 3 --n 3 --k 24 --out-dtype f32 --arch {arch}")
    codes, ones = np.full((3, 24), -128, np.int8), np.ones(3, np.float32)
    tensors = {"a": codes, "b": codes, "a_scale": ones, "b_scale": ones[:, None]}
    assert (run(kernel_gen, tensors) == 393216).all()
    refusal = kernel_gen(f"{RUN} --place a=0x100004", 2).stderr
    assert "'a' is at 0x100004; it must be aligned" in refusal


def test_the_deepest_sum_does_not_overflow(kernel_gen):
    k = 2**17 - 8
    kernel_gen(f"{INT8} --m 1 --n 1 --k {k} --out-dtype f32 --arch gfx1151")
    codes, one = np.full((1, k), -128, np.int8), np.ones(1, np.float32)
    tensors = {"a": codes, "b": codes, "a_scale": one, "b_scale": one}
    assert run(kernel_gen, tensors) == k * 2**14


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--k 131072", "could overflow int32"),
        ("--k 320 --input bf16 --rotate 256", "multiple of the rotation's group, 256"),
        ("--k 64 --input bf16 --rotate 32", "16, 64 or 256"),
        ("--k 64 --rotate 16", "--input"),
        ("--k 64 --out-dtype int32", "f32, bf16 or fp16"),
        ("--k 12", "multiple of 8"),
    ],
)
def test_refusals_name_the_cause(kernel_gen, flags, message):
    assert message in kernel_gen(f"{INT8} --n 8 --arch gfx1151 {flags}", 2).stderr
