"""Ordinary Triton code gives NumPy's answers in the emulator, with no false alarm."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from safetensors.numpy import load_file, save_file

triton = pytest.importorskip("triton")
programs = pytest.importorskip("triton_programs")

TARGETS = ["gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201", "gfx1250"]
pytestmark = pytest.mark.parametrize("arch", TARGETS)

TRITON_TYPES = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2": "fp8e5",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "uint32": "u32",
}


@pytest.fixture
def launch(kernel_gen, arch):
    """Compiles and emulates a kernel on the arrays, which it updates in place."""

    def run(kernel, *arrays, grid=1, options=None, status=0, **constants):
        tensors = dict(zip(kernel.arg_names, arrays, strict=False))
        types = {name: "*" + TRITON_TYPES[a.dtype.name] for name, a in tensors.items()}
        hints = {(i,): [["tt.divisibility", 16]] for i in range(len(arrays))}
        lanes = 64 if arch in ("gfx942", "gfx950") else 32
        compiled = triton.compile(
            triton.compiler.ASTSource(
                kernel, types | dict.fromkeys(constants, "constexpr"), constants, hints
            ),
            triton.backends.compiler.GPUTarget("hip", arch, lanes),
            {"num_warps": 4, **(options or {})},
        )
        Path("k.hsaco").write_bytes(compiled.asm["hsaco"])
        save_file({name: a.view(np.uint8) for name, a in tensors.items()}, "in")
        pointers = " ".join(f"--arg ptr:{name}" for name in [*tensors, "null", "null"])
        result = kernel_gen(
            f"emulate k.hsaco --kernel {compiled.name} --grid {grid} "
            f"--block {4 * lanes} --lds {compiled.metadata.shared} {pointers} "
            "--inputs in --outputs out",
            status,
        )
        if status == 0:
            for name, contents in load_file("out").items():
                tensors[name].view(np.uint8)[...] = contents
        return result.stderr

    return run


@pytest.fixture
def random():
    return np.random.default_rng(1)


def test_attention(launch, random):
    q, k, v = (random.normal(0, 0.7, (256, 64)).astype(bfloat16) for _ in range(3))
    out = np.zeros((256, 64), np.float32)
    launch(programs.attention, q, k, v, out, grid=2, D=64, BM=128, BN=32)
    weights = np.tril(np.exp2(q.astype(float) @ k.astype(float).T))
    expected = weights @ v.astype(float) / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(out, expected, atol=0.01)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_integers(launch, random, dtype):
    most = np.iinfo(dtype).max
    a, b = random.integers(-most, most, (2, 512), dtype)
    b >>= random.integers(0, 8 * b.itemsize, 512, dtype)
    out = np.zeros((6, 512), dtype)
    launch(programs.integers, a, b, out, N=512)
    remainder = np.fmod(a, b | 1)
    expected = [
        a * b + (a >> 3),
        (a - remainder) // (b | 1),
        remainder,
        np.where(a < b, a ^ b, a & ~b),
        np.maximum(a, b) - np.abs(b),
        a << (b & 7),
    ]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_floats(launch, random, dtype, error):
    x, y = random.normal(0, 3, (2, 256)).astype(dtype)
    out = np.zeros((10, 256), dtype)
    launch(programs.floats, x, y, out, N=256)
    a, b = x.astype(float), y.astype(float)
    positive = np.abs(a) + 0.5
    expected = [
        *(a / b, np.exp(a), np.log(positive), np.sqrt(positive), positive**-0.5),
        *(np.sin(a), np.cos(a), [math.erf(value) for value in a]),
        *(np.floor(x * y), np.clip(a * b + a, -1, 1)),
    ]
    np.testing.assert_allclose(out, expected, rtol=error, atol=error)


def fp8_of(arch):
    return ml_dtypes.float8_e4m3fnuz if arch == "gfx942" else float8_e4m3fn


@pytest.mark.parametrize("narrow", ["fp8", float8_e5m2, np.float16, bfloat16])
def test_conversions(launch, random, arch, narrow):
    narrow = fp8_of(arch) if narrow == "fp8" else narrow
    wide = np.ldexp(random.uniform(-1, 1, 1024), random.integers(-20, 8, 1024))
    wide = wide.astype(np.float32)
    narrowed = np.zeros(1024, narrow)
    launch(programs.convert, wide, narrowed, N=1024)
    np.testing.assert_array_equal(narrowed.astype(float), wide.astype(narrow))
    for dtype in [np.float32, bfloat16] if narrowed.itemsize == 1 else [np.float32]:
        widened = np.zeros(1024, dtype)
        launch(programs.convert, narrowed, widened, N=1024)
        np.testing.assert_array_equal(widened.astype(float), narrowed.astype(float))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.int64])
def test_transpose(launch, random, dtype):
    x = random.integers(-128, 128, (64, 32)).astype(dtype)
    out = np.zeros((32, 64), dtype)
    launch(programs.transpose, x, out, M=64, N=32)
    np.testing.assert_array_equal(out, x.T)


@pytest.mark.parametrize("dtype", [np.int32, np.float16, np.float64])
def test_reductions(launch, random, dtype):
    x = random.integers(-15, 16, (8, 128)).astype(dtype)
    out = np.zeros(144, dtype)
    launch(programs.reduce, x, out, M=8, N=128)
    np.testing.assert_array_equal(out, np.r_[x.sum(1), x.argmax(1), x.min(0)])


def test_scan_sort_gather_and_histogram(launch, random):
    x = random.integers(0, 256, 256, np.int32)
    out = np.zeros((4, 256), np.int32)
    launch(programs.arrange, x, out, N=256)
    expected = [x.cumsum(), np.sort(x), x[x], np.bincount(x, minlength=256)]
    np.testing.assert_array_equal(out, expected)


def test_atomics(launch, random):
    x = random.integers(0, 1000, 6 * 512, np.int32)
    counts, sums = np.zeros(8, np.int32), np.zeros(8, np.float32)
    halves, peaks = np.zeros(512, np.float16), np.zeros(8, np.int64)
    lock, total = np.zeros(1, np.int32), np.zeros(1, np.int32)
    launch(programs.atomics, x, counts, sums, halves, peaks, lock, total, grid=6, N=512)
    np.testing.assert_array_equal(counts, np.bincount(x % 8))
    np.testing.assert_array_equal(sums, np.bincount(x % 8, x))
    np.testing.assert_array_equal(halves, (x % 8).reshape(6, -1).sum(0))
    np.testing.assert_array_equal(peaks, [x[x % 8 == n].max() for n in range(8)])
    assert (lock[0], total[0]) == (0, x.sum())


def test_split_sum(launch, random):
    x = random.integers(0, 1000, (4, 512), np.int32)
    out = np.zeros(512, np.int32)
    arrays = x, np.zeros_like(x), np.zeros(1, np.int32), out
    shape = {"grid": 4, "N": 512, "PARTS": 4}
    assert "warning" not in launch(
        programs.split_sum, *arrays, **shape, ORDER="acq_rel"
    )
    np.testing.assert_array_equal(out, 2 * x.sum(0))
    fault = launch(programs.split_sum, *arrays, **shape, ORDER="relaxed", status=1)
    assert "race between workgroups" in fault


def test_chained_sum(launch, random):
    x = random.integers(0, 1000, (7, 512), np.int32)
    out = np.zeros(512, np.int32)
    report = launch(programs.chained_sum, x, np.zeros(1, np.int32), out, grid=7, N=512)
    assert "waits for another workgroup" in report
    np.testing.assert_array_equal(out, x.sum(0))


def test_philox(launch):
    out = np.zeros(256, np.uint32)
    launch(programs.random_numbers, out, N=256)
    c = [np.arange(256, dtype=np.uint64), *np.zeros((3, 256), np.uint64)]
    for n in range(10):
        keys = (7 + n * 0x9E3779B9) % 2**32, n * 0xBB67AE85 % 2**32
        low, high = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        c = [high >> 32 ^ c[1] ^ keys[0], high, low >> 32 ^ c[3] ^ keys[1], low]
        c = [word % 2**32 for word in c]
    np.testing.assert_array_equal(out, c[0])


@pytest.mark.parametrize("side", [32, 64])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, "fp8", float8_e5m2])
def test_products(launch, random, arch, dtype, side):
    """On CDNA the side chooses between the 16x16 and 32x32 instructions."""
    dtype = fp8_of(arch) if dtype == "fp8" else dtype
    depth = 32 if dtype == np.float32 else 128
    a = random.integers(-7, 8, (side, 3 * depth)).astype(dtype)
    b = random.integers(-7, 8, (3 * depth, side)).astype(dtype)
    out = np.zeros((side, side), np.int32 if dtype == np.int8 else np.float32)
    launch(programs.product, a, b, out, K=3 * depth, SIDE=side, BK=depth)
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float))


def scaled_operand(random, side, name):
    """Returns the bytes, their scales, and the values that the two stand for."""
    dtype = {"e4m3": float8_e4m3fn, "e5m2": float8_e5m2}.get(name)
    values = random.normal(0, 2, (side, 256)).astype(dtype or ml_dtypes.float4_e2m1fn)
    codes = values.view(np.uint8)
    packed = codes if dtype else codes[:, ::2] | codes[:, 1::2] << 4
    scales = random.integers(124, 131, (side, 8), np.uint8)
    return packed, scales, values.astype(float) * np.exp2(scales - 127.0).repeat(32, 1)


@pytest.mark.parametrize(
    ("left", "right", "side"),
    [("e4m3", "e2m1", 32), ("e2m1", "e5m2", 64), ("e2m1", "e2m1", 64)],
)
def test_scaled_products(launch, random, left, right, side):
    """Mixed formats and unequal scales show that each k is where it should be."""
    a, a_scales, a_values = scaled_operand(random, side, left)
    b, b_scales, b_values = scaled_operand(random, side, right)
    out = np.zeros((side, side), np.float32)
    arrays = a, a_scales, b, b_scales, out
    launch(programs.scaled_product, *arrays, A=left, B=right, SIDE=side)
    np.testing.assert_allclose(out, a_values @ b_values.T, rtol=1e-5, atol=0.01)
