"""Our kernels on PyTorch's tensors, through kernelgen.h."""

import ctypes
import json
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

KG_CUDA = 2
TYPES = {
    torch.bfloat16: 1,
    torch.float16: 2,
    torch.float32: 3,
    torch.int8: 4,
    torch.uint8: 5,
    torch.int32: 6,
    torch.float8_e4m3fn: 8,
}


class KgTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("layout", c_char_p),
    )


def describe(name: str, tensor: torch.Tensor) -> KgTensor:
    array = c_int64 * tensor.dim()
    return KgTensor(
        name.encode(),
        tensor.data_ptr(),
        TYPES[tensor.dtype],
        tensor.dim(),
        array(*tensor.shape),
        array(*tensor.stride()),
    )


def current_stream() -> c_void_p:
    return c_void_p(torch.cuda.current_stream().cuda_stream)


class Bundle:
    """It stays open until the process ends."""

    def __init__(self, library: Path, folder: Path) -> None:
        self.api = ctypes.CDLL(str(library.resolve()))
        self.api.kgLastError.restype = c_char_p
        self.handle = c_void_p()
        device = torch.cuda.current_device()
        self.check(self.api.kgOpen(bytes(folder), KG_CUDA, device, byref(self.handle)))
        self.problem = json.loads((folder / "manifest.json").read_bytes())["problem"]

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.api.kgLastError().decode())

    def packed_size(self, name: bytes) -> c_size_t:
        size = c_size_t()
        self.check(self.api.kgPackedSize(self.handle, name, byref(size)))
        return size

    def pack(self, entry: KgTensor) -> torch.Tensor | None:
        """Changes the entry, if the bundle packs it, and returns its new memory."""
        size, packed = self.packed_size(entry.name), KgTensor()
        if not size.value:
            return None
        memory = torch.empty(size.value, dtype=torch.uint8, device="cuda")
        place = (c_void_p(memory.data_ptr()), size, current_stream())
        self.check(self.api.kgPack(self.handle, byref(entry), *place, byref(packed)))
        entry.data, entry.layout = packed.data, packed.layout
        return memory

    def bind(self, tensors: dict[str, torch.Tensor], pack: bool) -> Callable[[], None]:
        """A call on the current stream. Its workspace is filled once, here."""
        array = (KgTensor * len(tensors))(*map(describe, tensors, tensors.values()))
        packed = [self.pack(entry) for entry in array if pack]
        call, size = (self.handle, array, c_size_t(len(tensors))), c_size_t()
        self.check(self.api.kgWorkspaceSize(*call, byref(size)))
        workspace = torch.empty(size.value, dtype=torch.uint8, device="cuda")
        workspace.fill_(0xFF)

        def launch(kept_alive: object = (tensors, packed)) -> None:
            memory = c_void_p(workspace.data_ptr())
            self.check(self.api.kgLaunch(*call, memory, size, current_stream()))

        return launch


Opener = Callable[[Path], Bundle]
