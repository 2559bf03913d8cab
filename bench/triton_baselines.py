"""Peer kernels in Triton, and their compilation for AMD GPUs without a GPU.

The benchmarks compare our code with these, and the emulator's tests run them.
Triton appends two hidden pointers to every kernel's arguments; both may be null.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.amd import cdna5

LOG2E = tl.constexpr(1.4426950408889634)


@triton.jit
def tile_of_program(
    m: tl.tensor, n: tl.tensor, BM: tl.constexpr, BN: tl.constexpr
) -> Any:
    """Walk the output in bands of eight tile rows, so neighbours share operands."""
    per_band = 8 * tl.cdiv(n, BN)
    first = tl.program_id(0) // per_band * 8
    height = tl.minimum(tl.cdiv(m, BM) - first, 8)
    within = tl.program_id(0) % per_band
    return first + within % height, within // height


@triton.jit
def product_tile(
    a_rows: tl.tensor, b_rows: tl.tensor, k: tl.tensor, BK: tl.constexpr
) -> tl.tensor:
    """A @ B.T, given a pointer to each row of A and of B. BK divides k."""
    tl.assume(k >= BK)
    ks = tl.arange(0, BK)
    a_tile = a_rows[:, None] + ks[None, :]
    b_tile = b_rows[None, :] + ks[:, None]
    SUM: tl.constexpr = tl.int32 if a_rows.dtype.element_ty == tl.int8 else tl.float32
    acc = tl.zeros((a_rows.shape[0], b_rows.shape[0]), SUM)
    for _ in range(k // BK):
        acc = tl.dot(tl.load(a_tile), tl.load(b_tile), acc, out_dtype=SUM)
        a_tile += BK
        b_tile += BK
    return acc


@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """C[m, n] = A[m, k] @ B[n, k].T, on a grid of one program a tile, along x."""
    tile_m, tile_n = tile_of_program(m, n, BM, BN)
    rows = tile_m * BM + tl.arange(0, BM)
    cols = tile_n * BN + tl.arange(0, BN)
    acc = product_tile(a + rows % m * k, b + cols % n * k, k, BK)
    inside = (rows < m)[:, None] & (cols < n)[None, :]
    tl.store(c + rows[:, None] * n + cols[None, :], acc.to(c.dtype.element_ty), inside)


@triton.jit
def gemm_int8(
    a: tl.tensor,
    b: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """The same in int8, times a scale for each row and one for each column."""
    tile_m, tile_n = tile_of_program(m, n, BM, BN)
    rows = tile_m * BM + tl.arange(0, BM)
    cols = tile_n * BN + tl.arange(0, BN)
    sums = product_tile(a + rows % m * k, b + cols % n * k, k, BK).to(tl.float32)
    sums *= tl.load(a_scale + rows % m)[:, None]
    sums *= tl.load(b_scale + cols % n)[None, :]
    inside = (rows < m)[:, None] & (cols < n)[None, :]
    tl.store(c + rows[:, None] * n + cols[None, :], sums.to(c.dtype.element_ty), inside)


@triton.jit
def moe_stage1(
    x: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    sorted_slots: tl.tensor,
    tile_expert: tl.tensor,
    slots: tl.tensor,
    INTER: tl.constexpr,
    HIDDEN: tl.constexpr,
    TOPK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """out[slot] = silu(x[token] @ gate.T) * (x[token] @ up.T); token = slot // TOPK.

    w is [experts, 2 * INTER, HIDDEN], gate rows first. sorted_slots lists slots by
    expert, padded to whole tiles with values >= slots. BN counts gate and up rows
    together. The grid is (2 * INTER / BN, row tiles).
    """
    expert = tl.load(tile_expert + tl.program_id(1))
    if expert < 0:
        return
    slot = tl.load(sorted_slots + tl.program_id(1) * BM + tl.arange(0, BM))
    live = slot < slots
    first = tl.program_id(0) * (BN // 2)
    # Gate and up rows alternate, so that each pair of results shares a lane.
    pairs = tl.arange(0, BN)
    w_rows = (expert * 2 + pairs % 2) * INTER + first + pairs // 2
    tokens = tl.where(live, slot // TOPK, 0)
    acc = product_tile(x + tokens * HIDDEN, w + w_rows * HIDDEN, HIDDEN, BK)
    gate, up = tl.split(tl.reshape(acc, (BM, BN // 2, 2)))
    result = gate / (1.0 + tl.exp2(-LOG2E * gate)) * up
    to = out + slot[:, None] * INTER + first + tl.arange(0, BN // 2)[None, :]
    tl.store(to, result.to(out.dtype.element_ty), live[:, None])


@triton.jit
def moe_stage2(
    hidden: tl.tensor,
    w: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    sorted_slots: tl.tensor,
    tile_expert: tl.tensor,
    slots: tl.tensor,
    INTER: tl.constexpr,
    HIDDEN: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """out[slot] = weights[slot] * (hidden[slot] @ w[expert].T), sorted as in stage 1.

    The grid is (HIDDEN / BN, row tiles).
    """
    expert = tl.load(tile_expert + tl.program_id(1))
    if expert < 0:
        return
    slot = tl.load(sorted_slots + tl.program_id(1) * BM + tl.arange(0, BM))
    live = slot < slots
    cols = tl.program_id(0) * BN + tl.arange(0, BN)
    rows = hidden + tl.where(live, slot, 0) * INTER
    acc = product_tile(rows, w + (expert * HIDDEN + cols) * INTER, INTER, BK)
    acc *= tl.load(weights + slot, live)[:, None]
    to = out + slot[:, None] * HIDDEN + cols[None, :]
    tl.store(to, acc.to(out.dtype.element_ty), live[:, None])


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, n: tl.tensor, BN: tl.constexpr) -> None:
    """One row of n <= BN columns a program, held in registers."""
    cols = tl.arange(0, BN)
    row = tl.program_id(0) * n + cols
    values = tl.load(x + row, cols < n, float("-inf")).to(tl.float32)
    weights = tl.exp2((values - tl.max(values, 0)) * LOG2E)
    result = weights * (1.0 / tl.sum(weights, 0))
    tl.store(y + row, result.to(y.dtype.element_ty), cols < n)


@triton.jit
def attend(
    state: tl.tuple,
    queries: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    rows: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    scale: tl.tensor,
    BN: tl.constexpr,
    DIAGONAL: tl.constexpr,
) -> Any:
    """Folds keys from begin to end into a running softmax."""
    acc, total, peak = state
    D: tl.constexpr = queries.shape[1]
    keys, dims = tl.arange(0, BN), tl.arange(0, D)
    k_tile = k + (begin + keys)[None, :] * D + dims[:, None]
    v_tile = v + (begin + keys)[:, None] * D + dims[None, :]
    for start in range(begin, end, BN):
        scores = tl.dot(queries, tl.load(k_tile))
        if DIAGONAL:
            seen = rows[:, None] >= (start + keys)[None, :]
            scores = tl.where(seen, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(queries.dtype), tl.load(v_tile), acc * decay[:, None])
        peak = new_peak
        k_tile += BN * D
        v_tile += BN * D
    return acc, total, peak


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    seq: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Causal attention on contiguous [heads, seq, D] tensors. BM divides seq."""
    head, first = tl.program_id(1) * seq * D, tl.program_id(0) * BM
    rows = first + tl.arange(0, BM)
    tile = head + rows[:, None] * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + tile)
    total = tl.zeros((BM,), tl.float32)
    state = tl.zeros((BM, D), tl.float32), total, total - float("inf")
    k, v, scale = k + head, v + head, scale * LOG2E
    state = attend(state, queries, k, v, rows, 0, first, scale, BN, False)
    state = attend(state, queries, k, v, rows, first, first + BM, scale, BN, True)
    acc, total, _ = state
    tl.store(out + tile, (acc * (1.0 / total)[:, None]).to(out.dtype.element_ty))


@triton.jit
def random_walk(x: tl.tensor, y: tl.tensor, steps: tl.tensor, BN: tl.constexpr) -> None:
    """Integer and float arithmetic with little memory traffic, on BN elements."""
    at = tl.program_id(0) * BN + tl.arange(0, BN)
    position = tl.load(x + at).to(tl.float32)
    for step in range(steps):
        position = 0.9 * position + tl.randn(step, at)
    tl.store(y + at, position.to(y.dtype.element_ty))


@gluon.jit
def gemm_tdm(
    a: gl.tensor,
    b: gl.tensor,
    c: gl.tensor,
    m: gl.tensor,
    n: gl.tensor,
    k: gl.tensor,
    BM: gl.constexpr,
    BN: gl.constexpr,
    BK: gl.constexpr,
) -> None:
    """gemm for gfx1250: four waves, explicit WMMA, double-buffered TDM loads.

    The grid is (column tiles, row tiles), and BM equals BN.
    """
    gl.static_assert(BM == BN)
    mma: gl.constexpr = gl.amd.AMDWMMALayout(
        3, True, [[0, 1], [1, 0]], instr_shape=[16, 16, 32]
    )
    padded: gl.constexpr = gl.PaddedSharedLayout.with_identity_for(
        [[BK, 8]], [BM, BK], [1, 0]
    )
    row, col = gl.program_id(1) * BM, gl.program_id(0) * BN
    a_desc = cdna5.tdm.make_tensor_descriptor(a, (m, k), (k, 1), (BM, BK), padded)
    b_desc = cdna5.tdm.make_tensor_descriptor(b, (n, k), (k, 1), (BN, BK), padded)
    a_lds = gl.allocate_shared_memory(a.dtype.element_ty, [2, BM, BK], padded)
    b_lds = gl.allocate_shared_memory(b.dtype.element_ty, [2, BN, BK], padded)
    cdna5.tdm.async_load(a_desc, [row, 0], a_lds.index(0))
    cdna5.tdm.async_load(b_desc, [col, 0], b_lds.index(0))
    acc = gl.zeros((BM, BN), gl.float32, mma)
    for step in range(k // BK):
        ahead = (step + 1) * BK
        cdna5.tdm.async_wait(0)
        cdna5.tdm.async_load(a_desc, [row, ahead], a_lds.index(~step & 1), ahead < k)
        cdna5.tdm.async_load(b_desc, [col, ahead], b_lds.index(~step & 1), ahead < k)
        lhs = a_lds.index(step & 1).load(gl.DotOperandLayout(0, mma, 8))
        rhs = b_lds.index(step & 1).permute([1, 0]).load(gl.DotOperandLayout(1, mma, 8))
        acc = cdna5.wmma(lhs, rhs, acc)
    rows = row + gl.arange(0, BM, gl.SliceLayout(1, mma))
    cols = col + gl.arange(0, BN, gl.SliceLayout(0, mma))
    inside = (rows < m)[:, None] & (cols < n)[None, :]
    offsets = rows[:, None] * n + cols[None, :]
    cdna5.buffer_store(acc.to(c.dtype.element_ty), c, offsets, inside)


# Each kernel, with the types of its run-time arguments. T is the data type.
KERNELS = {
    "attention": (attention, "*T *T *T *T i32 fp32"),
    "gemm": (gemm, "*T *T *T i32 i32 i32"),
    "gemm_int8": (gemm_int8, "*i8 *i8 *fp32 *fp32 *T i32 i32 i32"),
    "gemm_tdm": (gemm_tdm, "*T *T *T i32 i32 i32"),
    "moe_stage1": (moe_stage1, "*T *T *T *i32 *i32 i32"),
    "moe_stage2": (moe_stage2, "*T *T *fp32 *T *i32 *i32 i32"),
    "random_walk": (random_walk, "*T *T i32"),
    "softmax": (softmax, "*T *T i32"),
}


@dataclass(frozen=True)
class Compiled:
    """A code object, and what a launch of it needs. The symbol is the kernel's name."""

    code_object: bytes
    threads: int
    lds_bytes: int


def compile_kernel(
    kernel: str,
    arch: str,
    constants: dict[str, int],
    warps: int,
    dtype: str = "bf16",
    stages: int = 2,
    atom: int = 0,
    async_copy: bool | None = None,
) -> Compiled:
    """Compile for aligned tensors under 2 GiB and integers that 16 divides.

    Those are the hints that Triton's JIT would infer for such a call. `atom` is the
    rows of an MFMA, or 0 for Triton's choice. Triton caches the result; set
    TRITON_CACHE_DIR to an empty folder to time a build.
    """
    wave_size = 64 if arch.startswith("gfx9") else 32
    triton.knobs.amd.use_async_copy = async_copy
    function, spelled = KERNELS[kernel]
    types = spelled.replace("T", dtype).split()
    signature = dict(zip(function.arg_names, types, strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    hints = {
        (index,): [["tt.divisibility", 16]]
        + ([["tt.pointer_range", 32]] if kind.startswith("*") else [])
        for index, kind in enumerate(types)
        if kind != "fp32"
    }
    source = GluonASTSource if function.is_gluon() else ASTSource
    compiled = triton.compile(
        source(function, signature, constants, hints),
        GPUTarget("hip", arch, wave_size),
        {"num_warps": warps, "num_stages": stages, "matrix_instr_nonkdim": atom},
    )
    return Compiled(compiled.asm["hsaco"], warps * wave_size, compiled.metadata.shared)


if __name__ == "__main__":
    # Takes pairs: compile_kernel's arguments as JSON, and a file for the code object.
    for request, file in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        result = compile_kernel(**json.loads(request))
        Path(file).write_bytes(result.code_object)
        print(result.lds_bytes)
