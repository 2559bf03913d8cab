"""A 2-D convolution with its bias and ReLU, channels last, as an implicit GEMM.

Its rows are the output's pixels, its columns the filters, and its depth the filter's
taps and channels. The matrix of patches is never written: each step gathers a tile.
"""

import kernelgen.language as kl
import numpy as np

SIDE = "({} + 2 * pad - dilation * ({} - 1) - 1) // stride + 1"


@kl.kernel(
    x="dtype[batch, h, w, channels]",
    weight="dtype[filters, r, s, channels // groups]",
    bias="dtype[filters]",
    out=f"dtype[batch, {SIDE.format('h', 'r')}, {SIDE.format('w', 's')}, filters]",
)
def conv2d(
    x: kl.In,
    weight: kl.In,
    bias: kl.In,
    out: kl.Out,
    channels: int,
    filters: int,
    r: int,
    s: int,
    stride: int = 1,
    pad: int = 0,
    dilation: int = 1,
    groups: int = 1,
    dtype: str = kl.bf16,
) -> None:
    if channels % groups or filters % groups:
        raise ValueError(f"groups is {groups}; it must divide channels and filters")
    batch, height, width, _ = out.shape
    m, n, k = batch * height * width, filters // groups, channels // groups
    tile = kl.gemm_tile(m, n, k, dtype, flops=2 * m * filters * r * s * k)
    for group, pixels, cols in kl.grid(groups, m, n, by=(tile.m, tile.n)):
        line, across = divmod(pixels, width)
        image, down = divmod(line, height)
        top, left = down * stride - pad, across * stride - pad
        own = cols + group * n
        sums = kl.zeros(pixels, cols)
        for i, j, depth in kl.stream(r, s, k, by=tile.k):
            # What lies outside the image reads as 0, which is the padding.
            patch = x[image, top + i * dilation, left + j * dilation, depth + group * k]
            sums += patch @ weight[own, i, j, depth].T
        out[image, down, across, own] = kl.relu(sums + bias[own].to(kl.f32))


@conv2d.reference
def plain(
    x: kl.Array,
    weight: kl.Array,
    bias: kl.Array,
    stride: int,
    pad: int,
    dilation: int,
    groups: int,
) -> kl.Array:
    filters, r, s, k = weight.shape
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    reach = (dilation * (r - 1) + 1, dilation * (s - 1) + 1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    patches = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
    sums = np.einsum(
        "byxgkrs,gnrsk->byxgn",
        patches.reshape(*patches.shape[:3], groups, k, r, s),
        weight.reshape(groups, filters // groups, r, s, k),
        optimize=True,
    )
    return np.maximum(sums.reshape(*sums.shape[:3], filters) + bias, 0)


if __name__ == "__main__":
    kl.main(
        conv2d, channels=80, filters=96, r=3, s=3, stride=2, pad=2, dilation=2, groups=2
    )
