"""A linear layer with its bias and activation: silu(a @ b.T + bias)."""

import kernelgen.language as kl
import numpy as np


@kl.kernel(a="dtype[m, k]", b="dtype[n, k]", bias="dtype[n]", out="dtype[m, n]")
def linear_silu(
    a: kl.In, b: kl.In, bias: kl.In, out: kl.Out, n: int, k: int, dtype: str = kl.bf16
) -> None:
    m = a.shape[0]
    tile = kl.gemm_tile(
        m, n, k, dtype
    )  # Each target has its own, and tuning may change it.
    for rows, cols in kl.grid(m, n, by=(tile.m, tile.n)):
        sums = kl.zeros(rows, cols)
        # A stream fetches the next steps' tiles while this one's are multiplied.
        for depth in kl.stream(k, by=tile.k):
            sums += a[rows, depth] @ b[cols, depth].T
        out[rows, cols] = kl.silu(sums + bias[cols].to(kl.f32))


@linear_silu.reference
def plain(a: kl.Array, b: kl.Array, bias: kl.Array) -> kl.Array:
    sums = a @ b.T + bias
    return sums * (1 + np.tanh(sums / 2)) / 2


if __name__ == "__main__":
    kl.main(linear_silu, n=200, k=360)
