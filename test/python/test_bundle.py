"""Bundles and programs, in the emulator."""

import pickle
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import kernelgen
import ml_dtypes
import numpy as np
import pytest

from .conftest import run_python

BF16 = ml_dtypes.bfloat16
COLS = 24


@pytest.fixture(scope="module")
def softmax():
    return kernelgen.compile("softmax", arch="gfx942", cols=COLS, dtype="f32")


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def reference(x):
    weights = np.exp(x.astype(np.float64))
    return weights / weights.sum(-1, keepdims=True)


def test_a_bundle_describes_itself(softmax):
    assert softmax.archs == ("gfx942",)
    assert softmax.problem["cols"] == COLS
    assert [tensor[:3] for tensor in softmax.tensors] == [
        ("x", "input", "f32"),
        ("out", "output", "f32"),
    ]
    assert softmax.output_shapes({"x": (7, COLS)}) == {"out": (7, COLS)}
    assert pickle.loads(pickle.dumps(softmax)).load("emu") is softmax.load("emu")


@pytest.mark.parametrize("rows", [0, 5])
def test_run_makes_the_outputs(softmax, rows):
    x = random(rows, COLS)
    x.flags.writeable = False
    np.testing.assert_allclose(softmax.run(x=x)["out"], reference(x), rtol=1e-5)


def test_run_gives_rows_in_no_sequence_no_keys():
    sizes = {"heads": 1, "kv_heads": 1, "head_dim": 64}
    bundle = kernelgen.compile(
        "attention", arch="gfx942", packed=True, lse=True, **sizes
    )
    x, starts = random(8, 1, 64, dtype=BF16), np.array([0, 5], np.int32)
    results = bundle.run(q=x, k=x, v=x, cu_seqlens_q=starts, cu_seqlens_k=starts)
    assert results["out"].any((1, 2)).tolist() == [True] * 5 + [False] * 3
    assert np.isneginf(results["lse"]).tolist() == [[False] * 5 + [True] * 3]


def test_ml_dtypes_and_optional_inputs():
    gemm = kernelgen.compile("gemm", arch=["gfx942", "gfx1201"], m=8, n=32, k=64)
    a, b = random(8, 64, dtype=BF16), random(32, 64, dtype=BF16, seed=1)
    with pytest.raises(ValueError, match="arch must choose one of gfx942, gfx1201"):
        gemm.run(a=a, b=b)
    out = gemm.run(arch="gfx1201", a=a, b=b, bias=None)["out"]
    assert out.dtype == BF16
    expected = a.astype(float) @ b.astype(float).T
    np.testing.assert_allclose(out.astype(float), expected, rtol=2**-7)


def test_strides_are_honoured_and_gaps_are_kept(softmax):
    x = random(6, 50)[::2, 1 : COLS + 1]
    whole = np.full((3, 40), 7, np.float32)
    softmax.load("emu").launch({"x": x, "out": whole[:, 3 : COLS + 3]})
    np.testing.assert_allclose(whole[:, 3 : COLS + 3], reference(x), rtol=1e-5)
    assert (np.delete(whole, np.s_[3 : COLS + 3], axis=1) == 7).all()


def test_threads_share_a_program(softmax):
    inputs = [random(20, COLS, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: softmax.run(x=x)["out"], inputs)
    for x, out in zip(inputs, results, strict=True):
        np.testing.assert_allclose(out, reference(x), rtol=1e-5)


X = random(2, COLS)
THREE_ROWS = X[[0, 1, 0]]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"x": X.astype(np.float64)},
            TypeError,
            "'x' has type float64; it must be f32",
        ),
        ({"x": X.astype(BF16)}, TypeError, "'x' has type bfloat16"),
        ({"x": X.astype(">f4")}, TypeError, "'x', of type >f4"),
        ({"x": X.astype(object)}, TypeError, "'x', of type object"),
        ({"x": X.tolist()}, TypeError, "'x' must be an array with DLPack, not list"),
        ({"x": np.ndarray}, TypeError, "'x'"),
        ({"x": None}, ValueError, "'x' is missing"),
        ({"out": None}, ValueError, "'out' is missing"),
        ({"y": X}, ValueError, "no tensor 'y'"),
        ({1: X}, TypeError, "keys of 'tensors'"),
        ({"x": X[0]}, ValueError, "'x' has shape [24]"),
        ({"x": X[:, :8]}, ValueError, "'x' has shape [2, 8]"),
        ({"x": X.reshape(2, COLS, *[1] * 7)}, ValueError, "'x' has 9 dimensions"),
        ({"x": X[::-1]}, ValueError, "'x' has shape [2, 24] and strides [-24, 1]"),
        ({"x": np.asfortranarray(X)}, ValueError, "'x' has shape [2, 24] and strides"),
        ({"out": np.broadcast_to(X, X.shape)}, ValueError, "'out' is read-only"),
        (
            {"x": THREE_ROWS[:2], "out": THREE_ROWS[1:]},
            ValueError,
            "'out' overlaps 'x'",
        ),
    ],
)
def test_a_wrong_tensor_is_named(softmax, changes, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=re.escape(message)):
        softmax.load("emu").launch({"x": X, "out": out} | changes)
    assert not out.any()


def test_other_wrong_arguments_are_named(softmax):
    with pytest.raises(ValueError, match="device is 'tpu'"):
        softmax.load("tpu")
    with pytest.raises(ValueError, match="no code for 'gfx950'"):
        softmax.load("emu", arch="gfx950")
    with pytest.raises(ValueError, match="it is for hip, not cuda"):
        softmax.load("cuda")
    with pytest.raises(TypeError, match="'x' is a list"):
        softmax.run(x=[1.0])
    with pytest.raises(TypeError, match="the shape of 'x'"):
        softmax.output_shapes({"x": (1.5, COLS)})
    with pytest.raises(ValueError, match=r"'x' has shape \[-1, 24\]"):
        softmax.output_shapes({"x": (-1, COLS)})
    with pytest.raises(ValueError, match="does not pack 'x'"):
        softmax.load("emu").pack("x", X, X.copy())
    for kind in (kernelgen.Program, kernelgen.Packed):
        with pytest.raises(TypeError):
            kind()


def test_a_damaged_bundle_is_refused(softmax, tmp_path):
    with pytest.raises(ValueError, match="is not a bundle"):
        kernelgen.Bundle(tmp_path)
    shutil.copytree(softmax.path, tmp_path / "copy")
    code = next((tmp_path / "copy").rglob("*.hsaco"))
    code.write_bytes(code.read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{code.name}' has changed"):
        kernelgen.Bundle(tmp_path / "copy")


def test_torch_tensors(softmax):
    import torch

    program = softmax.load("emu")
    x = torch.nn.Parameter(torch.from_numpy(random(4, 30)))[1:, 2 : COLS + 2]
    out = torch.empty(3, COLS)
    program.launch({"x": x, "out": out})
    torch.testing.assert_close(out, x.softmax(-1))
    for wrong in (x.to("meta"), x.to_sparse(), x.bfloat16(), x.T):
        with pytest.raises((TypeError, ValueError), match="'x'"):
            program.launch({"x": wrong, "out": out})


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_memory_that_torch_should_not_share(softmax, tmp_path):
    import torch

    freed = torch.zeros(4, COLS)[2:]
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="memory of 'x' cannot be read"):
        softmax.run(x=freed)
    np.save(tmp_path / "out.npy", X)
    mapped = torch.from_numpy(np.load(tmp_path / "out.npy", mmap_mode="r"))
    with pytest.raises(ValueError, match="memory of 'out' cannot be written"):
        softmax.run(x=X, out=mapped)


def test_opening_a_bundle_loads_nothing_heavy(softmax):
    run_python(f"""
import sys, kernelgen
kernelgen.Bundle({str(softmax.path)!r})
assert not {{"numpy", "torch", "ray", "kernelgen._emulator"}} & set(sys.modules)
assert "LLVM" not in open("/proc/self/maps").read()
""")
