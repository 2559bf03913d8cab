"""Programs on the mock HIP, and packing.

The mock is loaded by a process of its own, since it would stay for every later test.
"""

import ctypes

import kernelgen
import numpy as np
import pytest
from kernelgen import _command

from .conftest import BUILD, ROOT, run_python

ROCM = 10


class HipArray:
    """A NumPy array's copy on the mock GPU."""

    def __init__(self, host, index=0):
        self.hip = ctypes.CDLL("libamdhip64.so.7")
        self.host, self.index = host.copy(), index
        self.address, self.bytes = ctypes.c_void_p(), ctypes.c_size_t(host.nbytes)
        assert self.hip.hipMalloc(ctypes.byref(self.address), self.bytes) == 0
        assert self.hip.hipMemcpyHtoD(self.address, self.host.ctypes, self.bytes) == 0

    def get(self):
        assert self.hip.hipMemcpyDtoH(self.host.ctypes, self.address, self.bytes) == 0
        return self.host

    def __dlpack__(self, **options):
        """The host array's description, with our address and device put in."""
        capsule = self.host.__dlpack__()
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(
            capsule, b"dltensor"
        )
        ctypes.c_void_p.from_address(tensor).value = self.address.value
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = ROCM, self.index
        return capsule


def on_mock_gpu(check, *arguments):
    run_python(
        f"import sys; sys.path.append({str(ROOT / 'test')!r})\n"
        f"from {__name__} import {check.__name__} as check; check(*{arguments})",
        LD_LIBRARY_PATH=BUILD / "test/drivers/Hip",
        KERNELGEN_MOCK_GPU="gfx942",
    )


def check_launch():
    bundle = kernelgen.compile(
        "gemm",
        arch=["gfx90a", "gfx942"],
        n=32,
        k=256,
        dtype="fp16",
        schedule="tile=16x32x32,split=2",
    )
    program = bundle.load("hip")
    assert (program.arch, program.needs_workspace) == ("gfx942", True)
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 32, 256)).astype("f2")
    call = {"a": HipArray(a), "b": HipArray(b)}
    workspace = np.zeros(program.workspace_size(call), "u1")
    call["out"] = HipArray(np.zeros((32, 32), "f2"))

    for changes, memory, message in [
        ({"a": a}, None, "'a' is on the host; it must be on hip device 0"),
        ({"b": HipArray(b, index=1)}, None, "'b' is on hip device 1"),
        ({}, workspace, "'workspace' is on the host"),
        ({}, HipArray(workspace[1:]), "workspace has"),
        ({}, None, "workspace has 0 bytes"),
    ]:
        with pytest.raises(ValueError, match=message):
            program.launch(call | changes, memory)
    with pytest.raises(
        ValueError, match="'a' is on hip device 0; it must be on the host"
    ):
        bundle.load("emu", arch="gfx942").launch(call)
    with pytest.raises(ValueError, match="no hip device 1"):
        bundle.load("hip", 1)
    with pytest.raises(ValueError, match="cannot run code for gfx90a"):
        bundle.load("hip", arch="gfx90a")
    assert not call["out"].get().any()

    program.launch(call, HipArray(workspace))
    np.testing.assert_array_equal(call["out"].get(), a @ b.T)


def test_a_launch_through_hip():
    on_mock_gpu(check_launch)


def check_packing(folder, device):
    put, get = (HipArray, HipArray.get) if device == "hip" else (np.copy, np.copy)
    program = kernelgen.Bundle(folder).load(device)
    x, w, b = np.split(np.arange(7 * 64, dtype="f4").reshape(-1, 64), [2, 6])
    assert [program.packed_size(name) for name in "xwb"] == [0, 2048, 512]
    call = {"x": put(x), "out": put(np.zeros_like(x))}
    for name, plain in {"w": w, "b": b}.items():
        memory = np.zeros(program.packed_size(name), "u1")
        with pytest.raises(ValueError, match=f"memory for the packed '{name}' has"):
            program.pack(name, put(plain), put(memory[1:]))
        call[name] = program.pack(name, put(plain), put(memory))
    with pytest.raises(ValueError, match="'w' has the layout"):
        program.launch(call | {"w": call["b"]})
    with pytest.raises(ValueError, match="'w' is packed but 'b' is plain"):
        program.launch(call | {"b": put(b)})
    program.launch(call)
    np.testing.assert_array_equal(get(call["out"]), x * w[:2] + b)


def test_packed_weights(tmp_path):
    _command.run(["compile", f"{ROOT}/test/e2e/packing.mlir", f"--output={tmp_path}"])
    check_packing(tmp_path, "emu")
    on_mock_gpu(check_packing, str(tmp_path), "hip")
