"""The files in examples/, against NumPy."""

import shutil
from pathlib import Path

import numpy as np
from conftest import ROOT
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file
from test_run import RUN, exact_moe


def build(kernel_gen, name, flags=""):
    shutil.copy(ROOT / "examples" / name, name)
    kernel_gen(f"compile {name} -o out {flags}")


def run(kernel_gen, inputs):
    save_file(inputs, "in")
    kernel_gen(RUN)
    Path("in").unlink()
    return load_file("result")["out"].astype(np.float64)


def test_the_problem_op(kernel_gen):
    build(kernel_gen, "moe.mlir", "--arch gfx942")
    random = np.random.default_rng(0)

    def weights(rows, cols):
        levels = np.linspace(-2, 2, 256) * cols**-0.5
        return levels.astype(bfloat16)[random.integers(0, 256, (128, rows, cols), "u1")]

    inputs = {
        "x": random.standard_normal((2, 2048)).astype(bfloat16),
        "w1": weights(2 * 96, 2048),
        "w2": weights(2048, 96),
        "topk_ids": random.permutation(128)[:16].reshape(2, 8).astype(np.int32),
        "topk_weights": random.random((2, 8), dtype=np.float32),
    }
    expected = exact_moe(**inputs)
    errors = np.linalg.norm(run(kernel_gen, inputs) - expected, axis=1)
    assert (errors <= 8e-3 * np.linalg.norm(expected, axis=1)).all()


def test_the_tile_ops(kernel_gen):
    build(kernel_gen, "linear-relu.mlir")
    random = np.random.default_rng(0)
    w = random.standard_normal((128, 256)).astype(bfloat16)
    bias = random.standard_normal(128, dtype=np.float32)
    for rows in (1, 64, 150):
        x = random.standard_normal((rows, 256)).astype(bfloat16)
        expected = np.maximum(x.astype(np.float64) @ w.astype(np.float64).T + bias, 0)
        out = run(kernel_gen, {"x": x, "w": w, "bias": bias})
        np.testing.assert_allclose(out, expected, rtol=2**-8, atol=1e-4)
