"""Runs kernels that Triton compiled in the emulator, and compares them with NumPy.

No code of our compiler is involved, so these show that the emulator agrees with
someone else about what the instructions do.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))
triton_baselines = pytest.importorskip(
    "triton_baselines", reason="Triton is not installed"
)

KERNEL_GEN = os.environ.get("KERNEL_GEN", str(ROOT / "build/bin/kernel-gen"))
TARGETS = ["gfx942", "gfx1201", "gfx1250"]
DTYPES = {"bf16": bfloat16, "fp16": np.float16}
TILE = {"BM": 128, "BN": 128, "BK": 64}
HIDDEN_POINTERS = ["ptr:null", "ptr:null"]


def kernel_gen(*arguments):
    command = [KERNEL_GEN, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class Kernel:
    def __init__(self, folder, name, arch, constants, dtype="bf16"):
        self.compiled = triton_baselines.compile_kernel(name, arch, constants, 4, dtype)
        self.name = name
        self.file = folder / "kernel.hsaco"
        self.inputs = folder / "in.safetensors"
        self.outputs = folder / "out.safetensors"
        self.file.write_bytes(self.compiled.code_object)

    def launch(self, grid, tensors, arguments, *options):
        save_file(tensors, self.inputs)
        return kernel_gen(
            "emulate",
            self.file,
            f"--kernel={self.name}",
            f"--grid={grid}",
            f"--block={self.compiled.threads}",
            f"--lds={self.compiled.lds_bytes}",
            *(f"--arg={argument}" for argument in arguments),
            f"--inputs={self.inputs}",
            f"--outputs={self.outputs}",
            *options,
        )

    def run(self, grid, tensors, integers, *options):
        arguments = [f"ptr:{name}" for name in tensors] + [f"i32:{n}" for n in integers]
        result = self.launch(grid, tensors, arguments + HIDDEN_POINTERS, *options)
        assert result.returncode == 0, result.stderr
        return load_file(self.outputs)


def normal(seed, shape, dtype=bfloat16):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def gemm_tensors(m, n, k, dtype=bfloat16):
    a, b = normal(1, (m, k), dtype), normal(2, (n, k), dtype)
    return {"a": a, "b": b, "c": np.full((m, n), np.nan, dtype)}


def assert_rounded_from(actual, exact):
    """Allows one rounding to the output's type, and f32's error in a long sum."""
    step = 2.0**-8 if actual.dtype == bfloat16 else 2.0**-11
    np.testing.assert_allclose(
        actual.astype(np.float64), exact, rtol=step, atol=1e-6 * np.abs(exact).max()
    )


def assert_product(tensors):
    a, b = (tensors[name].astype(np.float64) for name in "ab")
    assert_rounded_from(tensors["c"], a @ b.T)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("arch", TARGETS)
def test_gemm(tmp_path, arch, dtype):
    kernel = Kernel(tmp_path, "gemm", arch, TILE, dtype)
    sizes = (208, 144, 320)
    assert_product(kernel.run(4, gemm_tensors(*sizes, DTYPES[dtype]), sizes))


@pytest.mark.parametrize("side", [128, 256])
def test_gemm_with_tdm(tmp_path, side):
    """The larger tile needs more than 256 VGPRs. A crosses a 4 GiB boundary."""
    tile = {"BM": side, "BN": side, "BK": 128}
    kernel = Kernel(tmp_path, "gemm_tdm", "gfx1250", tile)
    sizes = (side + 48, side + 16, 384)
    tensors = gemm_tensors(*sizes)
    assert_product(kernel.run("2,2", tensors, sizes, "--place=a=0x1fffffe00"))


@pytest.mark.parametrize("arch", TARGETS)
def test_moe_stage1(tmp_path, arch):
    hidden, inter, topk, slots = 256, 128, 2, 160
    constants = {"INTER": inter, "HIDDEN": hidden, "TOPK": topk, **TILE}
    expert_of_slot = np.arange(slots) % 2 * 2
    sorted_slots = np.full((3, 128), slots, np.int32)
    sorted_slots[:2, : slots // 2] = np.arange(slots).reshape(-1, 2).T
    tensors = {
        "x": normal(1, (slots // topk, hidden)),
        "w": (normal(2, (3, 2 * inter, hidden)) / 16).astype(bfloat16),
        "out": np.full((slots, inter), np.nan, bfloat16),
        "sorted_slots": sorted_slots,
        "tile_expert": np.array([0, 2, -1], np.int32),
    }
    kernel = Kernel(tmp_path, "moe_stage1", arch, constants)
    out = kernel.run("2,3", tensors, [slots])["out"]

    x = tensors["x"].astype(np.float64).repeat(topk, axis=0)
    w = tensors["w"].astype(np.float64)[expert_of_slot]
    gate, up = np.split(np.einsum("sh,snh->sn", x, w), 2, axis=1)
    assert_rounded_from(out, gate / (1 + np.exp(-gate)) * up)


@pytest.mark.parametrize("arch", TARGETS)
def test_softmax(tmp_path, arch):
    x = normal(1, (3, 912))
    kernel = Kernel(tmp_path, "softmax", arch, {"BN": 1024})
    y = kernel.run(3, {"x": x, "y": np.zeros_like(x)}, [912])["y"]
    weights = np.exp(x.astype(np.float64))
    assert_rounded_from(y, weights / weights.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("arch", TARGETS)
def test_inspect_finds_the_matrix_loop(tmp_path, arch):
    result = kernel_gen("inspect", Kernel(tmp_path, "gemm", arch, TILE).file, "--json")
    (kernel,) = json.loads(result.stdout)["kernels"]
    assert (kernel["name"], kernel["arch"]) == ("gemm", arch)
    assert kernel["hot_loop"]["flops"] == 2 * 128 * 128 * 64 // 4


POINTERS = ["ptr:a", "ptr:b", "ptr:c"]
SIZES = ["i32:128", "i32:128", "i32:64"]


@pytest.mark.parametrize(
    ("grid", "arguments", "status", "message"),
    [
        (2, [*POINTERS, "i32:256", *SIZES[1:], *HIDDEN_POINTERS], 1, "outside every"),
        (1, [*POINTERS, *SIZES], 2, "which takes 8: ptr, ptr, ptr, 4 bytes"),
        (1, [*SIZES, *POINTERS, *HIDDEN_POINTERS], 2, "do not match"),
        (1, ["ptr:missing"], 2, "'missing'"),
        (1, ["i32:4294967296"], 2, "4294967296"),
        (1, ["f32:one"], 2, "'one'"),
        (1, ["u8:1"], 2, "ptr:TENSOR"),
        (0, [], 2, "--grid is 0"),
        ("1,1,1,1", [], 2, "X,Y,Z"),
    ],
)
def test_failure_leaves_no_output(tmp_path, grid, arguments, status, message):
    kernel = Kernel(tmp_path, "gemm", "gfx942", TILE)
    result = kernel.launch(grid, gemm_tensors(128, 128, 64), arguments)
    assert result.returncode == status
    assert message in result.stderr
    assert not kernel.outputs.exists()
