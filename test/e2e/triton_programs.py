"""Ordinary Triton kernels, which exercise the emulator and not our compiler."""

import triton
import triton.language as tl


@triton.jit
def integers(x, y, out, N: tl.constexpr):
    at = tl.arange(0, N)
    a, b = tl.load(x + at), tl.load(y + at)
    odd = b | 1
    results = (
        a * b + (a >> 3),
        a // odd,
        a % odd,
        tl.where(a < b, a ^ b, a & ~b),
        tl.maximum(a, b) - tl.abs(b),
        a << (b & 7),
    )
    for row in tl.static_range(6):
        tl.store(out + row * N + at, results[row])


@triton.jit
def floats(x, y, out, N: tl.constexpr):
    at = tl.arange(0, N)
    a, b = tl.load(x + at), tl.load(y + at)
    positive = tl.abs(a) + 0.5
    results = (
        a / b,
        tl.exp(a),
        tl.log(positive),
        tl.sqrt(positive),
        tl.rsqrt(positive),
        tl.sin(a),
        tl.cos(a),
        tl.erf(a),
        tl.floor(a * b),
        tl.clamp(tl.fma(a, b, a), -1.0, 1.0),
    )
    for row in tl.static_range(10):
        tl.store(out + row * N + at, results[row])


@triton.jit
def convert(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty))


@triton.jit
def transpose(x, out, M: tl.constexpr, N: tl.constexpr):
    rows, cols = tl.arange(0, M), tl.arange(0, N)
    tile = tl.load(x + rows[:, None] * N + cols[None, :])
    tl.store(out + cols[:, None] * M + rows[None, :], tl.trans(tile))


@triton.jit
def reduce(x, out, M: tl.constexpr, N: tl.constexpr):
    rows, cols = tl.arange(0, M), tl.arange(0, N)
    tile = tl.load(x + rows[:, None] * N + cols[None, :])
    tl.store(out + rows, tl.sum(tile, 1))
    tl.store(out + M + rows, tl.argmax(tile, 1))
    tl.store(out + 2 * M + cols, tl.min(tile, 0))


@triton.jit
def arrange(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    values = tl.load(x + at)
    tl.store(out + at, tl.cumsum(values, 0))
    tl.store(out + N + at, tl.sort(values))
    tl.store(out + 2 * N + at, tl.gather(values, values, 0))
    tl.store(out + 3 * N + at, tl.histogram(values, N))


@triton.jit
def atomics(x, counts, sums, halves, peaks, lock, total, N: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * N + tl.arange(0, N))
    bins = values % 8
    tl.atomic_add(counts + bins, 1, sem="relaxed")
    tl.atomic_add(sums + bins, values.to(tl.float32))
    tl.atomic_add(halves + tl.arange(0, N), bins.to(tl.float16))
    tl.atomic_max(peaks + bins, values.to(tl.int64))
    part = tl.sum(values)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def split_sum(
    x, parts, count, out, N: tl.constexpr, PARTS: tl.constexpr, ORDER: tl.constexpr
):
    """The last workgroup to arrive adds up the parts, as in a split-K product."""
    at = tl.arange(0, N)
    row = tl.program_id(0) * N + at
    tl.store(parts + row, 2 * tl.load(x + row))
    tl.debug_barrier()
    if tl.atomic_add(count, 1, sem=ORDER) == PARTS - 1:
        rows = tl.arange(0, PARTS)[:, None] * N + at[None, :]
        tl.store(out + at, tl.sum(tl.load(parts + rows), 0))
        tl.atomic_xchg(count, 0)


@triton.jit
def chained_sum(x, turn, out, N: tl.constexpr):
    """Each workgroup waits for the one before it, as in stream-K."""
    at, mine = tl.arange(0, N), tl.program_id(0)
    while tl.atomic_cas(turn, mine, mine) != mine:
        pass
    tl.store(out + at, tl.load(out + at) + tl.load(x + mine * N + at))
    tl.debug_barrier()
    tl.atomic_xchg(turn, mine + 1)


@triton.jit
def random_numbers(out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.randint(7, at))


@triton.jit
def product(a, b, out, K: tl.constexpr, SIDE: tl.constexpr, BK: tl.constexpr):
    """out = a @ b, with b stored by rows so that one operand must be transposed."""
    side, ks = tl.arange(0, SIDE), tl.arange(0, BK)
    acc = tl.zeros((SIDE, SIDE), out.dtype.element_ty)
    for k in range(0, K, BK):
        left = tl.load(a + side[:, None] * K + k + ks[None, :])
        right = tl.load(b + (k + ks[:, None]) * SIDE + side[None, :])
        acc = tl.dot(left, right, acc, "ieee", out_dtype=acc.dtype)
    tl.store(out + side[:, None] * SIDE + side[None, :], acc)


@triton.jit
def scaled_product(
    a, a_scales, b, b_scales, out, A: tl.constexpr, B: tl.constexpr, SIDE: tl.constexpr
):
    """out = a @ b.T over K = 256. A and B name the formats of the bytes."""
    side = tl.arange(0, SIDE)
    A_BYTES: tl.constexpr = 128 if A == "e2m1" else 256
    B_BYTES: tl.constexpr = 128 if B == "e2m1" else 256
    left = tl.load(a + side[:, None] * A_BYTES + tl.arange(0, A_BYTES)[None, :])
    right = tl.load(b + side[None, :] * B_BYTES + tl.arange(0, B_BYTES)[:, None])
    blocks = side[:, None] * 8 + tl.arange(0, 8)[None, :]
    result = tl.dot_scaled(
        left, tl.load(a_scales + blocks), A, right, tl.load(b_scales + blocks), B
    )
    tl.store(out + side[:, None] * SIDE + side[None, :], result)


@triton.jit
def attention(q, k, v, out, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Causal attention for one head, in base 2 and unscaled."""
    rows, dims = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    queries = tl.load(q + rows[:, None] * D + dims[None, :])
    acc = tl.zeros((BM, D), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * BM, BN):
        keys = first + tl.arange(0, BN)
        scores = tl.dot(queries, tl.load(k + keys[None, :] * D + dims[:, None]))
        scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + keys[:, None] * D + dims[None, :])
        acc = tl.dot(weights.to(values.dtype), values, acc * decay[:, None])
        total, peak = total * decay + tl.sum(weights, 1), higher
    tl.store(out + rows[:, None] * D + dims[None, :], acc / total[:, None])
