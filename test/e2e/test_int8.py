"""The INT8 linear layer: its input kernel, and that no tile changes a bit."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

# One for each width of wave.
each_wave = pytest.mark.parametrize("arch", ["gfx942", "gfx1151"])
TYPES = {"bf16": bfloat16, "fp16": np.float16, "f32": np.float32}


def run(kernel_gen, **inputs):
    save_file(inputs, "in")
    kernel_gen("run out --inputs in --outputs result")
    return load_file("result")["out"]


def rotate(x, size):
    h4 = (1 - 2 * np.eye(4)[::-1]) / 2
    matrix = functools.reduce(np.kron, [h4] * (size.bit_length() // 2))
    return (x.reshape(-1, size) @ matrix).reshape(x.shape)


def activate(x, name):
    if name == "swiglu":
        gate, up = np.split(x, 2, axis=1)
        return gate / (1 + np.exp(-gate)) * up
    if name == "gelu_tanh":
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return x


def dequantised(kernel_gen, arch, flags, x, k):
    """Each code times its scale in some columns, which the rows of b pick."""
    cols = np.unique(np.r_[: min(k, 256), max(k - 40, 0) : k, 0 : k : k // 50 + 1])
    kernel_gen(
        f"gemm --dtype int8 --out-dtype f32 --single-scale --n {len(cols)} --k {k} "
        f"--tile 64x64x64 {flags} --arch {arch} -o out"
    )
    b = (cols[:, None] == np.arange(k)).astype(np.int8)
    return cols, run(kernel_gen, x=x, b=b, b_scale=np.ones(1, np.float32))


@each_wave
@pytest.mark.parametrize(
    ("k", "dtype", "act", "rotation"),
    [
        (8, "bf16", "none", 0),
        (24, "fp16", "swiglu", 0),
        (48, "f32", "gelu_tanh", 16),
        (320, "fp16", "none", 64),
        (256, "bf16", "gelu_tanh", 256),
        (5376, "bf16", "none", 256),
        (14336, "bf16", "swiglu", 256),
        # The longest row that is read once, and two that are not.
        (32768, "f32", "swiglu", 256),
        (32776, "bf16", "none", 0),
        (33024, "fp16", "swiglu", 256),
    ],
)
def test_each_input_gets_its_nearest_code(kernel_gen, arch, k, dtype, act, rotation):
    rows = 131 if k < 256 else 5
    x = np.random.default_rng(0).standard_normal((rows, k * (1 + (act == "swiglu"))))
    x[0], x[1, -1] = 0, 50
    x = x.astype(TYPES[dtype])
    flags = f"--input {dtype} --act {act} --rotate {rotation}"
    cols, out = dequantised(kernel_gen, arch, flags, x, k)

    exact = activate(x.astype(np.float64), act)
    exact = rotate(exact, rotation) if rotation else exact
    scales = np.maximum(np.abs(exact).max(1, keepdims=True) / 127, 1e-30)
    assert not out[0].any()
    np.testing.assert_allclose(out / scales, np.rint(out / scales), rtol=0, atol=1e-3)
    assert (np.abs(out - exact[:, cols]) / scales).max() < 0.501


@each_wave
def test_halves_round_to_even_and_a_bad_row_harms_no_other(kernel_gen, arch):
    x = np.float32([[127, -127, 0.5, 1.5, 2.5, -0.5, -1.5, 126.5]] * 4)
    x[1, 3], x[2, 7] = np.nan, -np.inf
    _, out = dequantised(kernel_gen, arch, "--input f32", x, 8)
    assert out[::3].tolist() == [[127, -127, 0, 2, 2, 0, -2, 126]] * 2
    assert np.isnan(out[1:3]).all()


@each_wave
def test_a_row_of_zeros_gives_the_bias(kernel_gen, arch):
    kernel_gen(
        "gemm --dtype int8 --input bf16 --act swiglu --rotate 16 --n 3 --k 16 --m 2 "
        f"--arch {arch} -o out"
    )
    bias = np.array([1.5, -2, 0], bfloat16)
    b, b_scale = np.full((3, 16), -128, np.int8), np.ones(3, np.float32)
    x = np.zeros((2, 32), bfloat16)
    out = run(kernel_gen, x=x, b=b, b_scale=b_scale, bias=bias)
    np.testing.assert_array_equal(out, [bias, bias])


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1151", "gfx1201", "gfx1250"])
def test_every_schedule_of_the_selector_gives_the_exact_bits(kernel_gen, arch):
    schedules = set()
    for n, k in (512, 14336), (512, 1024):
        command = f"gemm --dtype int8 --n {n} --k {k} --arch {arch} --json -o all"
        kernels = json.loads(kernel_gen(command).stdout)["targets"][0]["kernels"]
        schedules |= {kernel["schedule"] for kernel in kernels}
    assert len(schedules) >= 4
    assert any("split" in schedule for schedule in schedules)

    random = np.random.default_rng(0)
    m, n, k = 259, 131, 1160
    a, b = (random.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
    # Its sum has more bits than an f32.
    a[0], b[0], b[0, 0] = 127, 127, 126
    a_scale, b_scale, bias = (random.random(rows, np.float32) for rows in (m, n, n))
    bias = bias.astype(bfloat16).astype(np.float32)
    sums = (a.astype(np.float64) @ b.T).astype(np.float32) * a_scale[:, None]
    expected = (sums.astype(np.longdouble) * b_scale + bias).astype(np.float32)
    for schedule in sorted(schedules):
        # CDNA's largest tile would spill for rows that end on 8 bytes, or for f32.
        is_tight = arch.startswith("gfx9") and "tile=256x256" in schedule
        zeros, name, dtype = (8, "bf16", bfloat16) if is_tight else (0, "f32", "f4")
        kernel_gen(
            f"gemm --dtype int8 --out-dtype {name} --n {n} --k {k + zeros} "
            f"--schedule {schedule} --arch {arch} -o out"
        )
        codes = {
            "a": np.pad(a, [(0, 0), (0, zeros)]),
            "b": np.pad(b, [(0, 0), (0, zeros)]),
        }
        out = run(
            kernel_gen,
            **codes,
            a_scale=a_scale,
            b_scale=b_scale,
            bias=bias.astype(dtype),
        )
        np.testing.assert_array_equal(out, expected.astype(dtype), schedule)


@pytest.mark.parametrize(
    ("arch", "tile"), [("gfx1151", "256x128x128"), ("gfx1201", "128x128x128")]
)
def test_minimax_h3s_deepest_layer_gets_its_tile(kernel_gen, arch, tile):
    report = kernel_gen(
        "gemm --dtype int8 --input bf16 --act swiglu --rotate 256 "
        f"--m 3802 --n 5376 --k 14336 --arch {arch} -o out"
    )
    assert "at m = 3802, K is" in report.stdout
    (plan,) = json.loads(Path("out/manifest.json").read_text())["targets"][0]["plans"]
    launched = [launch["kernel"] for launch in plan["launches"]]
    assert launched == ["gemm_input", f"gemm_{tile}"]


@pytest.mark.parametrize(
    "shape",
    [
        "--n 5376 --k 14336 --out-dtype f32",
        "--n 5376 --k 14336 --single-scale",
        "--n 5375 --k 14336",
        "--n 5376 --k 14344",
        "--n 5375 --k 14344 --out-dtype fp16",
    ],
)
def test_the_fullest_tiles_spill_at_no_edge(kernel_gen, shape):
    command = f"gemm --dtype int8 --m 3802 {shape} --arch gfx1151,gfx1201 --json -o out"
    for target in json.loads(kernel_gen(command).stdout)["targets"]:
        (kernel,) = target["kernels"]
        assert kernel["vgpr_spills"] == kernel["scratch_bytes"] == 0
