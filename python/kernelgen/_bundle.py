"""A bundle, and the programs that are loaded from it."""

import json
import operator
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kernelgen import _command, _hold, _native, _operations

NUMPY_TYPES = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "f32": "float32",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "f8e4m3": "float8_e4m3fn",
    "f8e4m3fnuz": "float8_e4m3fnuz",
}

# By manifest, device, index and target. None is ever unloaded, since a stream or a
# graph may hold its kernels after Python has let go of it.
_programs: dict[tuple[str, str, int, str | None], _native.Program] = {}


class TensorSpec(NamedTuple):
    """A tensor as the manifest has it. Each extent is an expression, as text."""

    name: str
    role: Literal["input", "output", "inout"]
    dtype: str
    shape: tuple[str, ...]
    optional: bool
    strided: bool


class Bundle:
    """A folder of compiled kernels, read whole and checked against its hashes."""

    path: Path
    archs: tuple[str, ...]
    problem: dict[str, Any] | None
    tensors: tuple[TensorSpec, ...]
    scalars: dict[str, float]

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        # Operators and pickles open the folder again.
        self._held = _hold.Hold(self.path.parent)
        self._native = _native.Bundle.open(self.path)
        self._manifest = self._native.manifest()
        manifest = json.loads(self._manifest)
        self.archs = tuple(target["target_id"] for target in manifest["targets"])
        self.problem = manifest.get("problem")
        self.scalars = {
            scalar["name"]: scalar["default"] for scalar in manifest.get("scalars", [])
        }
        self.tensors = tuple(
            TensorSpec(
                tensor["name"],
                tensor["role"],
                tensor["dtype"],
                tuple(tensor["shape"]),
                tensor["optional"] or "unless" in tensor,
                tensor["strided"],
            )
            for tensor in manifest["tensors"]
        )

    def __repr__(self) -> str:
        return f"kernelgen.Bundle({str(self.path)!r})"

    def __reduce__(self) -> tuple[type["Bundle"], tuple[Path]]:
        return Bundle, (self.path,)

    def output_shapes(
        self, shapes: Mapping[str, Sequence[int]], *, arch: str | None = None
    ) -> dict[str, tuple[int, ...]]:
        """The shape of each output, given those of the inputs.

        `arch` says whose limits on sizes apply; by default, the first target's.
        """
        given = {name: _extents(name, shape) for name, shape in shapes.items()}
        found = self._native.output_shapes(given, arch or self.archs[0])
        return {name: tuple(shape) for name, shape in found.items()}

    def load(
        self,
        device: Literal["emu", "cuda", "hip"],
        index: int = 0,
        arch: str | None = None,
    ) -> _native.Program:
        """Loads the kernels, once in a process. A GPU picks the target that fits."""
        key = (self._manifest, device, index, arch)
        if key not in _programs:
            _programs.setdefault(key, self._load(device, index, arch))
        return _programs[key]

    def _load(self, device: str, index: int, arch: str | None) -> _native.Program:
        if not isinstance(arch, str | None):
            raise TypeError(f"arch is {arch!r}; it must be a string or None")
        if device in ("cuda", "hip"):
            return self._native.load_on_gpu(device, index, arch or "")
        if device != "emu":
            raise ValueError(f"device is {device!r}; it must be emu, cuda or hip")
        if index != 0:
            raise ValueError(f"index is {index!r}; there is only emulator 0")
        if not arch and len(self.archs) > 1:
            raise ValueError(f"arch must choose one of {', '.join(self.archs)}")
        if not _command.has_compiler():
            raise _native.Error("this runtime-only kernelgen has no emulator")
        from kernelgen import _emulator

        return self._native.load_on_emulator(arch or "", _emulator.factory)

    def run(self, /, *, arch: str | None = None, **inputs: Any) -> dict[str, Any]:
        """Runs host arrays through the emulator, and returns the outputs.

        An output that is not given is made as a NumPy array.
        """
        import ml_dtypes  # noqa: F401 (It teaches NumPy the names of its types.)
        import numpy as np

        program = self.load("emu", arch=arch)
        scalars = {
            n: x for n, x in inputs.items() if n in self.scalars and isinstance(x, Real)
        }
        tensors = {
            n: x for n, x in inputs.items() if x is not None and n not in scalars
        }
        for name, array in tensors.items():
            if not hasattr(array, "shape"):
                raise TypeError(f"'{name}' is a {type(array).__name__}, not an array")
        shapes = self.output_shapes(
            {name: array.shape for name, array in tensors.items()}, arch=program.arch
        )
        written = [tensor for tensor in self.tensors if tensor.role != "input"]
        fills = _operations.fills((self.problem or {}).get("kind"))
        for name, _, dtype, *_ in written:
            if name in shapes and name not in tensors:
                fill = fills.get(name, 0)
                tensors[name] = np.full(shapes[name], fill, NUMPY_TYPES[dtype])
        program.launch(tensors | {name: float(x) for name, x in scalars.items()})
        return {name: tensors[name] for name, *_ in written if name in tensors}


def _extents(name: str, shape: Sequence[int]) -> list[int]:
    try:
        return [operator.index(extent) for extent in shape]
    except TypeError:
        raise TypeError(f"the shape of {name!r} is {shape!r}, not integers") from None
