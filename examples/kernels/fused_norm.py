"""Adds x to a residual stream, and normalises the sum, in one pass over memory."""

import kernelgen.language as kl
import numpy as np


@kl.kernel(
    x="dtype[rows, cols]",
    residual="dtype[rows, cols]",
    weight="dtype[cols]",
    out="dtype[rows, cols]",
)
def add_rms_norm(
    x: kl.In,
    residual: kl.InOut,
    weight: kl.In,
    out: kl.Out,
    cols: int,  # An int or a str is compiled in.
    dtype: str = kl.bf16,
    eps: float = 1e-6,  # Each call may bring another float.
) -> None:
    for row in kl.grid(x.shape[0]):
        total = (x[row].to(kl.f32) + residual[row].to(kl.f32)).to(dtype)
        residual[row] = total
        wide = total.to(kl.f32)
        out[row] = wide * kl.rsqrt((wide**2).sum() / cols + eps) * weight[:].to(kl.f32)


@add_rms_norm.reference
def plain(
    x: kl.Array, residual: kl.Array, weight: kl.Array, eps: float
) -> tuple[kl.Array, kl.Array]:
    total = x + residual
    return total, total / np.sqrt((total**2).mean(1, keepdims=True) + eps) * weight


if __name__ == "__main__":
    kl.main(add_rms_norm, cols=5000)
