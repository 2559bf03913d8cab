"""Flash attention, with grouped queries and an optional causal mask."""

import math

import kernelgen.language as kl
import numpy as np


@kl.kernel(
    q="dtype[batch, length, heads, width]",
    k="dtype[batch, length, kv_heads, width]",
    v="dtype[batch, length, kv_heads, width]",
    out="dtype[batch, length, heads, width]",
)
def attention(
    q: kl.In,
    k: kl.In,
    v: kl.In,
    out: kl.Out,
    heads: int,
    kv_heads: int,
    width: int,
    causal: bool = False,
    dtype: str = kl.bf16,
) -> None:
    batch, length = q.shape[:2]
    flops = (2 if causal else 4) * batch * heads * length * length * width
    tile = kl.attention_tile(length, width, dtype, flops)
    items = kl.grid(batch, heads, width, length, by=(tile.k, tile.m), growing=causal)
    for b, head, cols, rows in items:
        kv_head = head // (heads // kv_heads)
        queries = q[b, rows, head]
        softmax = kl.OnlineSoftmax(dtype, scale=1 / math.sqrt(width))
        end = min(rows.stop, length) if causal else length
        for keys in kl.stream(end, by=tile.n):
            scores = queries @ k[b, keys, kv_head].T
            # Only tiles on the diagonal or at the end pay for the mask.
            if keys.stop > (rows.start if causal else length):
                seen = keys <= rows.T if causal else keys < length
                scores = kl.where(seen, scores, -math.inf)
            softmax = softmax.add(scores, v[b, keys, kv_head, cols])
        out[b, rows, head, cols] = softmax.result()


@attention.reference
def plain(q: kl.Array, k: kl.Array, v: kl.Array, causal: bool) -> kl.Array:
    q, k, v = (x.swapaxes(1, 2).repeat(q.shape[2] // x.shape[2], 1) for x in (q, k, v))
    scores = q @ k.mT / math.sqrt(q.shape[3])
    if causal:
        scores = np.where(np.tri(q.shape[2]), scores, -math.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return (weights @ v / weights.sum(3, keepdims=True)).swapaxes(1, 2)


if __name__ == "__main__":
    kl.main(attention, heads=2, kv_heads=1, width=64, causal=True)
