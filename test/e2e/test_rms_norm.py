"""rms-norm against NumPy, which shares nothing with its reference."""

import kernelgen
import numpy as np
import pytest
from ml_dtypes import bfloat16


def exact(x, weight, eps):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + eps) * weight


@pytest.mark.parametrize("cols", [4096, 77, 20000])
def test_the_residual_is_updated_and_x_may_be_the_output(kernel_gen, cols):
    kernel_gen(f"rms-norm --cols {cols} --residual --unit-offset --arch gfx1201 -o out")
    program = kernelgen.Bundle("out").load("emu")
    random = np.random.default_rng(cols)
    x, residual = random.normal(size=(2, 5, cols + 8)).astype(bfloat16)[..., :cols]
    weight = random.normal(size=cols).astype(bfloat16)
    total = (x.astype(np.float32) + residual.astype(np.float32)).astype(bfloat16)

    program.launch(
        {"x": x, "weight": weight, "residual": residual, "out": x, "eps": 0.5}
    )
    np.testing.assert_array_equal(residual, total)
    expected = exact(total, 1 + weight.astype(np.float64), 0.5)
    np.testing.assert_allclose(x.astype(np.float64), expected, rtol=2**-7.9)
