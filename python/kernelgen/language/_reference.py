"""Serves kernels' references to kernel-gen; see lib/Operations/Custom/Reference.cpp."""

import contextlib
import inspect
import json
import os
import re
import socketserver
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelgen.language._signature import TYPES, Signature, evaluate

_STORED = {"bfloat16": "BF16", "float16": "F16", "float32": "F32", "int8": "I8"}
_STORED |= {"uint8": "U8", "int32": "I32", "int64": "I64"}


class Reference(NamedTuple):
    function: Callable[..., Any] | None = None
    inputs: Callable[..., Mapping[str, Any]] | None = None
    torch: bool = False
    tolerance: float = 0
    least_scale: float = 0


def _call(function: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    """With those arguments that it names."""
    wanted = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in wanted.values()):
        return function(**offered)
    return function(**{name: offered[name] for name in wanted if name in offered})


def _save(path: Path, arrays: Mapping[str, Any]) -> None:
    """As safetensors."""
    header, end = {}, 0
    for name, array in arrays.items():
        offsets = [end, end := end + array.nbytes]
        dtype = _STORED[array.dtype.name]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(array.tobytes() for array in arrays.values())


def write_trial(
    signature: Signature,
    reference: Reference,
    names: Mapping[str, Any],
    seed: int,
    folder: Path,
) -> None:
    """`names` has every parameter and size."""
    import ml_dtypes  # noqa: F401 (It teaches NumPy the names of its types.)
    import numpy as np

    if reference.function is None:
        raise ValueError(f"give it a reference with @{signature.name}.reference")
    random = np.random.default_rng(seed)
    chosen = (
        dict(_call(reference.inputs, {**names, "random": random}))
        if reference.inputs
        else {}
    )
    inputs = {}
    for rule in signature.given:
        dtype = np.dtype(TYPES[signature.dtype(rule, names)])
        shape = [evaluate(extent, names) for extent in rule.shape]
        if rule.name in chosen:
            made = np.broadcast_to(chosen.pop(rule.name), shape)
        elif dtype.kind in "iu":
            made = random.integers(-100 * (dtype.kind == "i"), 100, shape)
        else:
            made = random.standard_normal(shape, np.float32)
        inputs[rule.name] = made.astype(dtype)
    for name in chosen:
        raise ValueError(f"inputs gives '{name}', which is no In or InOut")
    _save(folder / "inputs.safetensors", inputs)

    wide = {
        name: x.astype(np.int64 if x.dtype.kind in "iu" else np.float64)
        for name, x in inputs.items()
    }
    if reference.torch:
        import torch

        wide = {name: torch.from_numpy(x) for name, x in wide.items()}
    results = _call(reference.function, {**names, **wide})
    results = results if isinstance(results, tuple) else (results,)
    if len(results) != len(signature.results) or any(x is None for x in results):
        listed = ", ".join(rule.name for rule in signature.results)
        raise ValueError(f"it must return {listed}")
    expected = {}
    for rule, result in zip(signature.results, results, strict=True):
        dtype = np.dtype(TYPES[signature.dtype(rule, names)])
        expected[rule.name] = np.asarray(result).astype(
            dtype if dtype.kind in "iu" else np.float32
        )
    _save(folder / "expected.safetensors", expected)


@contextlib.contextmanager
def serving(known: Sequence[tuple[Signature, Reference]]) -> Iterator[dict[str, str]]:
    """Gives what to add to kernel-gen's environment."""

    def answer(name: str, settings: str, sizes: str, seed: str, folder: str) -> str:
        found = [each for each in known if each[0].name == name]
        if not found:
            return f"the bundle holds {name}, and the file has no kernel of that name"
        names = {size: int(n) for size, n in re.findall(r"(\w+)=(\d+)", sizes)}
        try:
            write_trial(
                *found[0], json.loads(settings) | names, int(seed), Path(folder)
            )
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename != __file__][:1]
            where = "".join(traceback.format_list(own)).rstrip()
            return f"the reference of {name} failed at {sizes}: {error!r}\n{where}"
        return ""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            request = [os.fsdecode(self.rfile.readline()[:-1]) for _ in range(5)]
            self.wfile.write(os.fsencode(answer(*request)))

    # Only this user can enter the folder.
    with tempfile.TemporaryDirectory(prefix="kernelgen-") as folder:
        path = str(Path(folder, "reference"))
        with socketserver.UnixStreamServer(path, Handler) as server:
            threading.Thread(
                target=server.serve_forever, args=[0.02], daemon=True
            ).start()
            try:
                yield {"KERNELGEN_REFERENCE": path}
            finally:
                server.shutdown()
