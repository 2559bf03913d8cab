#!/usr/bin/env python3
"""Runs AITER's hand-written kernels in the emulator, and compares them with NumPy.

They were written for real GPUs, and no compiler made them. The layouts of their
arguments are those of ROCm/aiter at commit e4048607a5.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from emulation import Arguments, Array, Launch, emulate, normal
from ml_dtypes import bfloat16, float4_e2m1fn

# A launch, and what its tensor `out` must then hold.
Case = tuple[Launch, Array]


def in_slots(*values: str | int | float | None) -> Arguments:
    """On CDNA, each argument has 16 bytes to itself."""
    padded: Arguments = []
    for value in values:
        padded += [value, 0, 0, 0] if isinstance(value, int | float) else [value, None]
    return padded


def unwritten(*shape: int, dtype: type = bfloat16) -> Array:
    return np.full(shape, np.nan, dtype)


def bf16_gemm() -> Case:
    m, n, k = 300, 512, 448
    a, b = normal(1, (m, k), bfloat16), normal(2, (n, k), bfloat16)
    arguments = in_slots(
        *("out", None, "a", "b", 1.0, 0.0, 2 * n, 0, 2 * n, 0, 2 * k, 0, 2 * k, 0),
        *(m, n, k, 1, 1, None, 0, None),
    )
    tensors = {"a": a, "b": b, "out": unwritten(m, n)}
    return Launch((2, 2), 256, tensors, arguments), a.astype(float) @ b.astype(float).T


def split_gemm() -> Case:
    """Four parts add to an output of zeros, with atomics."""
    m, n, k, parts = 40, 128, 1024, 4
    a, b = normal(1, (m, k), bfloat16), normal(2, (n, k), bfloat16)
    arguments = in_slots(
        *("out", None, "a", "b", 1.0, 0.0, 4 * n, 0, 4 * n, 0, 2 * k, 0, 2 * k, 0),
        *(m, n, k, parts, 0, None, 0),
    )
    tensors = {"a": a, "b": b, "out": np.zeros((m, n), np.float32)}
    launch = Launch((2, 2, parts), 256, tensors, arguments)
    return launch, a.astype(float) @ b.astype(float).T


def in_blocks(weights: Array) -> Array:
    """Stores each 16 rows by 16 bytes together."""
    rows, columns = weights.shape
    return weights.reshape(rows // 16, 16, columns // 16, 16).swapaxes(1, 2).copy()


def int8_gemm(parts: int = 1) -> Case:
    """Several parts add to an output of zeros, with atomics."""
    m, n, k = 40, 256, 640
    random = np.random.default_rng(1)
    a, b = (random.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
    a_scale, b_scale, bias = (
        random.uniform(0.005, 0.02, size).astype(np.float32) for size in (m, n, n)
    )
    bias *= 500
    out = unwritten(m, n) if parts == 1 else np.zeros((m, n), bfloat16)
    tensors = {"out": out, "a": a, "b": in_blocks(b)}
    tensors |= {"a_scale": a_scale, "b_scale": b_scale, "bias": bias}
    arguments = in_slots(*tensors, m, n, k, k, k, 2 * n, parts)
    launch = Launch((2 * parts, 3), 256, tensors, arguments)
    return launch, a.astype(float) @ b.T * a_scale[:, None] * b_scale + bias


def fp4_gemm() -> Case:
    m, n, k = 256, 512, 1024
    tensors, values = {"out": unwritten(m, n)}, []
    for seed, (name, rows) in enumerate({"a": m, "b": n}.items()):
        elements = (2 * normal(seed, (rows, k), np.float32)).astype(float4_e2m1fn)
        scales = np.random.default_rng(seed).integers(124, 131, (rows, k // 32), "u1")
        values.append(elements.astype(float) * np.exp2(scales - 127.0).repeat(32, 1))
        codes = elements.view(np.uint8)
        tensors[name] = codes[:, ::2] | codes[:, 1::2] << 4
        tiled = scales.reshape(rows // 32, 2, 16, k // 256, 2, 4)
        tensors[f"{name}_scale"] = tiled.transpose(0, 3, 5, 2, 4, 1).copy()
    tensors["b"] = in_blocks(tensors["b"])
    arguments = in_slots(
        *("out", None, "a", "b", 1.0, 0.0, 0, 0, n, 0, k, 0, k, 0, m, n, k),
        *("a_scale", "b_scale", k // 32, 0, k // 32, 0, 0),
    )
    return Launch((2, 1), 256, tensors, arguments), values[0] @ values[1].T


def row_dots() -> Case:
    batch, heads, rows = 2, 3, 256
    o, do = (normal(seed, (batch, heads, rows, 128), bfloat16) for seed in (1, 2))
    tensors = {"o": o, "do": do, "out": unwritten(batch, heads, rows, dtype=np.float32)}
    arguments: Arguments = [*tensors]
    for tensor in tensors.values():
        arguments += [tensor.strides[axis] for axis in (1, 0, 2)]
    launch = Launch(
        (2, heads, batch), 128, tensors, [*arguments, rows, 128, None, None]
    )
    return launch, (o.astype(float) * do.astype(float)).sum(-1)


def attention(causal: bool) -> Case:
    """With an even number of key tiles these kernels race, harmlessly if in step.

    One wave stages its output in the V tile that the others are still reading.
    """
    batch, length, heads, scale = 2, 768, 4, 128**-0.5
    q = normal(1, (batch, length, heads, 128), bfloat16)
    k, v = (normal(seed, (batch, length, heads // 2, 128), bfloat16) for seed in (2, 3))
    lse = unwritten(batch, heads, length, dtype=np.float32)
    tensors = {"out": unwritten(*q.shape), "q": q, "k": k, "v": v, "lse": lse}
    q_strides, kv_strides = ([x.strides[axis] for axis in (1, 2, 0)] for x in (q, k))
    arguments: Arguments = [
        *(*tensors, scale, length, q_strides[0], 128 * q_strides[0], *q_strides[1:]),
        *(2, *kv_strides, 7, 1, length, heads, *kv_strides, *q_strides),
        *(4 * length, None),
    ]
    keys, values = (x.astype(float).repeat(2, 2).swapaxes(1, 2) for x in (k, v))
    weights = np.exp(scale * q.astype(float).swapaxes(1, 2) @ keys.swapaxes(2, 3))
    weights = np.tril(weights) if causal else weights
    expected = weights @ values / weights.sum(-1, keepdims=True)
    launch = Launch((heads, 3, batch), 128, tensors, arguments, allows_races=causal)
    return launch, expected.swapaxes(1, 2)


FORWARD = "gfx1250/fmha_fwd_bf16/fmha_bf16_pertokenBf16_hd128_128x256"
SPLIT = "bf16gemm/bf16gemm_fp32bf16_tn_32x64_pf3_splitk"
# Each file under hsa/, with the error that the roundings in it allow.
CASES: dict[str, tuple[Callable[[], Case], float]] = {
    "gfx950/bf16gemm/bf16gemm_bf16_tn_256x256": (bf16_gemm, 2**-8),
    "gfx950/f4gemm/f4gemm_bf16_per1x32Fp4_BpreShuffle_256x256": (fp4_gemm, 2**-8),
    "gfx942/i8gemm/I8gemm_bf16_perTokenI8_BpreShuffle_16x128": (int8_gemm, 2**-7),
    "gfx950/i8gemm/I8gemm_bf16_perTokenI8_BpreShuffle_16x128": (
        partial(int8_gemm, parts=3),
        2**-6,
    ),
    f"gfx942/{SPLIT}": (split_gemm, 1e-5),
    f"gfx950/{SPLIT}": (split_gemm, 1e-5),
    "gfx1250/fmha_v3_bwd/bwd_hd128_odo_bf16": (row_dots, 1e-6),
    FORWARD: (partial(attention, causal=False), 2**-7),
    f"{FORWARD}_mask": (partial(attention, causal=True), 2**-7),
}


def check(file: Path, make_case: Callable[[], Case], allowed: float) -> bool:
    launch, expected = make_case()
    try:
        outcome = emulate(file, launch)
    except RuntimeError as fault:
        print(f"FAILED  {file.name}: {fault}")
        return False
    difference = outcome.tensors["out"].astype(float) - expected
    norms = np.linalg.norm([difference, expected], axis=-1)
    error = float(np.max(norms[0] / norms[1]))
    print(
        f"{'ok' if error <= allowed else 'FAILED':7} {file.name}: the worst row's "
        f"error is {error:.1e}, of {allowed:.1e} allowed; "
        f"{outcome.counts['bank_conflicts']} bank conflicts, "
        f"{len(outcome.warnings)} warnings"
    )
    return error <= allowed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of ROCm/aiter")
    folder = parser.parse_args().checkout / "hsa"
    files = {folder / f"{name}.co": case for name, case in CASES.items()}
    if missing := [str(file) for file in files if not file.is_file()]:
        parser.error(f"the checkout lacks {', '.join(missing)}")
    results = [check(file, *case) for file, case in files.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
