"""Finds the program for a call, and launches it on PyTorch's stream and memory."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

import kernelgen
from kernelgen import Bundle, Program, _native, _operations
from kernelgen.torch import _replay
from kernelgen.torch._checks import require_tensors

Options = dict[str, Any]

_emulated: str | None = None
_is_rehearsal = ContextVar("is_rehearsal", default=False)


class emulate:
    """Runs CPU tensors as code for an AMD target, in the emulator.

    It holds for the whole process: from now on, or to the end of a `with`.
    """

    def __init__(self, arch: str | None) -> None:
        global _emulated
        if not isinstance(arch, str | None):
            raise TypeError(f"'arch' is {arch!r}; it must be a string or None")
        self._previous, _emulated = _emulated, arch
        _replay.forget()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        global _emulated
        _emulated = self._previous
        _replay.forget()


@contextlib.contextmanager
def rehearsal() -> Iterator[None]:
    """This thread's calls give zeros. They still build, where the target is known."""
    token = _is_rehearsal.set(True)
    try:
        yield
    finally:
        _is_rehearsal.reset(token)


class _Loaded(NamedTuple):
    program: Program
    allocate: Callable[[int], Tensor]
    stream: Callable[[], int]
    compiled_in: dict[str, float]
    """The numbers that a stored bundle has no scalar for."""


_loaded: dict[tuple[Any, ...], _Loaded] = {}


def is_fake(tensors: dict[str, Any], out: Tensor) -> bool:
    """Whether a call has only shapes. The runtime never sees it, so this checks it."""
    if not out.is_meta and type(out) is not FakeTensor:
        return False
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device != out.device:
            first = next(iter(tensors))
            raise ValueError(
                f"'{name}' is on {tensor.device}, and '{first}' on {out.device}"
            )
    return True


def launch(
    kernel: str,
    options: Options,
    bundle: str | None,
    tensors: dict[str, Any],
    out: Tensor,
    scalars: dict[str, float] | None = None,
    fills: Mapping[str, float] | None = None,
) -> None:
    """`options` are the build's flags. `out` is an output, and gives the device.

    `scalars` are the numbers that the call states. So that none costs a build, the
    options have None for a number, or 1 to turn it on. `fills` are what the caller
    has filled outputs with.
    """
    if is_fake(tensors, out):
        return
    device = out.device
    if _is_rehearsal.get():
        if out.is_cuda or (out.is_cpu and _emulated is not None):
            _load(kernel, options, bundle, tensors, scalars or {}, device)
        out.zero_()
        return
    key = (kernel, bundle, device, _emulated, *options.values(), *(scalars or ()))
    if (loaded := _loaded.get(key)) is None:
        loaded = _loaded[key] = _load(
            kernel, options, bundle, tensors, scalars or {}, device
        )
    run(loaded, tensors, scalars or {}, fills or {}, out.is_cpu)


def run(
    loaded: _Loaded,
    tensors: dict[str, Any],
    scalars: dict[str, float],
    fills: Mapping[str, float],
    is_emulated: bool,
) -> None:
    program, allocate, stream, compiled_in = loaded
    if compiled_in:
        _check_same(compiled_in, {name: scalars[name] for name in compiled_in})
        scalars = {n: x for n, x in scalars.items() if n not in compiled_in}
    if is_emulated:
        tensors = {name: _aligned(tensor) for name, tensor in tensors.items()}
    bound = program._launch_and_bind(tensors | scalars, allocate, stream)
    _replay.note(_replay.Launch(bound, tensors, fills))


def launcher(program: Program, device: torch.device) -> Callable[..., None]:
    """Takes a launch's tensors and scalars by name, outputs too. It is not traced."""
    allocate, stream = _allocator(device), _stream(device)

    def run(**given: Any) -> None:
        bound = program._launch_and_bind(given, allocate, stream)
        tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
        _replay.note(_replay.Launch(bound, tensors, {}))

    recorder = _replay.Recorder(run, ())

    def call(**given: Tensor | float | None) -> None:
        if recorder.cache.replay((), given) is NotImplemented:
            recorder.run((), given)

    return call


def _aligned(tensor: Any) -> Any:
    """Weights that are mapped from a file lie less aligned than any GPU's would."""
    is_dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided
    if is_dense and tensor.untyped_storage().data_ptr() % 16:
        return tensor.clone()
    return tensor


def _load(
    kernel: str,
    options: Options,
    path: str | None,
    tensors: dict[str, Any],
    scalars: dict[str, float],
    device: torch.device,
) -> _Loaded:
    arch = _arch(device, next(iter(tensors)))
    given = {name: value for name, value in options.items() if value not in (None, "")}
    with explained({n: x.shape for n, x in tensors.items() if isinstance(x, Tensor)}):
        wanted = _native.complete(kernel, given)
        bundle = (
            Bundle(path)
            if path is not None
            else kernelgen.compile(kernel, arch=arch, **given)
        )
    problem = bundle.problem or {"kind": None}
    _check_same(problem, {"kind": kernel})
    built = _native.settings_of(json.dumps(problem))
    replaced = scalars.keys() & bundle.scalars
    names = (*options, *_operations.recordings(kernel))
    needed = {name: wanted.get(name) for name in names} | scalars
    _check_same(built, {n: x for n, x in needed.items() if n not in replaced})
    program = _program(bundle, device, arch)
    compiled_in = {name: built[name] for name in scalars.keys() - replaced}
    return _Loaded(program, _allocator(device), _stream(device), compiled_in)


def _allocator(device: torch.device) -> Callable[[int], Tensor]:
    """PyTorch hands a workspace out again only to later work on the same stream."""
    return _replay.blank(torch.uint8, device).new_empty  # type: ignore[no-any-return]


def _stream(device: torch.device) -> Callable[[], int]:
    if device.type == "cpu":
        return int  # Which gives 0.
    return functools.partial(torch._C._cuda_getCurrentRawStream, device.index)


def _arch(device: torch.device, name: str) -> str:
    """PyTorch calls AMD's GPUs "cuda" too."""
    if device.type == "cpu" and _emulated is not None:
        return _emulated
    if device.type != "cuda":
        raise ValueError(
            f"'{name}' is on {device}; it must be on a GPU, or on the CPU after "
            "kernelgen.torch.emulate(ARCH)"
        )
    gpu = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return str(gpu.gcnArchName).partition(":")[0]
    return f"sm_{gpu.major}{gpu.minor}{'a' * (gpu.major >= 9)}"


def _program(bundle: Bundle, device: torch.device, arch: str) -> Program:
    if device.type == "cpu":
        return bundle.load("emu", arch=arch)
    return bundle.load("hip" if torch.version.hip else "cuda", device.index)


@contextlib.contextmanager
def explained(shapes: dict[str, Sequence[int]]) -> Iterator[None]:
    """A refusal names a parameter, which the caller may have given as a shape."""
    try:
        yield
    except ValueError as error:
        listed = ", ".join(f"'{name}' {list(shape)}" for name, shape in shapes.items())
        raise ValueError(f"{error} (for {listed})") from None


def renamed(error: Exception, **names: str) -> Exception:
    """The same error, for a caller that knows these arguments by other names."""
    text = re.sub(
        r"(?<=')\w+(?=')|^\w+(?= is )",
        lambda old: names.get(old[0], old[0]),
        str(error),
    )
    return type(error)(text)


def _check_same(built: Options, needed: Options) -> None:
    """A prebuilt bundle may change a call's speed, but not its meaning."""
    for name, wanted in needed.items():
        found = built.get(name)
        if isinstance(found, float) and isinstance(wanted, float):
            if math.isclose(found, wanted, rel_tol=1e-6):
                continue
        elif found == wanted:
            continue
        raise ValueError(
            f"'bundle' was built with {name}={found!r}; the call needs {wanted!r}"
        )


def pack(bundle: Bundle, **weights: Tensor) -> dict[str, Tensor]:
    """Rearranges a layer's weights and scales for the faster plans of their GPU.

    Pass the results to `moe` or `linear` in their place. One that was rearranged is
    bytes, and serves only as the very object that is returned.
    """
    if not isinstance(bundle, Bundle):
        raise TypeError(f"'bundle' has type {type(bundle).__name__}; it must be Bundle")
    require_tensors(**weights)
    results = dict(weights)
    for name, plain in weights.items():
        device = plain.device
        program = _program(bundle, device, _arch(device, name))
        if size := program.packed_size(name):
            memory = torch.empty(size, dtype=torch.uint8, device=device)
            # An alias, or the tensor and its handle would keep each other alive.
            results[name] = memory.detach()
            if plain.dim() == 2:
                # A fake needs the rows, and a copy must not pass for a plain matrix.
                results[name] = results[name].view(len(plain), 1, 1, -1)
            if plain.is_cpu:
                handle = program.pack(name, _aligned(plain), memory)
            else:
                stream = torch.cuda.current_stream(device).cuda_stream
                handle = program.pack(name, plain, memory, stream)
            results[name].kernelgen_packed = handle, plain.shape
    return results


def unpack(name: str, tensor: Tensor | None, rank: int) -> tuple[Any, tuple[int, ...]]:
    """What to launch with for weights that may be packed, and their plain shape."""
    if tensor is None:
        return None, ()
    if tensor.dim() == rank:
        return tensor, tensor.shape
    if not hasattr(tensor, "kernelgen_packed"):
        raise ValueError(
            f"'{name}' has shape {list(tensor.shape)}; it must have {rank} dimensions, "
            "or be a result of kernelgen.torch.pack"
        )
    handle, shape = tensor.kernelgen_packed
    return handle, shape
