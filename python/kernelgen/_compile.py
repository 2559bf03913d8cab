"""kernelgen.compile: what decides a bundle, and building it."""

import contextlib
import json
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kernelgen import _cache, _command, _native, _operations
from kernelgen._bundle import Bundle
from kernelgen._command import Option

_FILE_OPTIONS = ("model", "tuning_db")
_BESIDE_A_MODEL = ("hf_quant", "quant", "quantization", "quantize")


def compile(kernel: str, *, arch: str | Sequence[str], **options: Option) -> Bundle:
    """Builds a bundle as `kernel-gen KERNEL` does, or finds it in the cache.

    The options are that command's flags, with underscores: True turns a switch on
    and False off, None leaves the flag out, and a list is joined by commas.
    """
    _operations.require(kernel)
    return cached(kernel, arch, options)


def cached(
    kernel: str,
    arch: str | Sequence[str],
    options: Mapping[str, Option],
    recording: str = "",
) -> Bundle:
    """`recording` is what kernelgen.language has made of a user's kernel."""
    _command.refuse(options, "help", "json", "output")
    options = {"arch": arch, **options}
    request = _request(kernel, options, recording)
    entry = _cache.Entry(request)
    if not _command.has_compiler():
        if bundle := entry.latest():
            return bundle
        raise _native.Error(_describe_miss(kernel, options))

    toolchain = _toolchain(arch)

    def fill(folder: Path) -> None:
        build(kernel, options, folder, recording)
        if (_request(kernel, options, recording), _toolchain(arch)) != (
            request,
            toolchain,
        ):
            raise _native.Error("a file changed while the build read it; try again")

    return entry.get(toolchain, fill)


def build(
    kernel: str, options: Mapping[str, Option], folder: Path, recording: str
) -> None:
    with as_file(recording) as file:
        _command.run([kernel, *file, *_command.flags(options), f"--output={folder}"])


@contextlib.contextmanager
def as_file(recording: str) -> Iterator[list[str]]:
    """The arguments that give kernel-gen a recording, if there is one."""
    if not recording:
        yield []
        return
    import tempfile

    with tempfile.NamedTemporaryFile("w", prefix="kernelgen-", suffix=".json") as file:
        file.write(recording)
        file.flush()
        yield [file.name]


def _request(kernel: str, options: Mapping[str, Option], recording: str) -> str:
    """Files count by their contents alone, so that a cache can change machines."""
    contents = {
        name: _contents(name, value)
        for name in _FILE_OPTIONS
        if (value := options.get(name)) is not None
    }
    flags = _command.flags({**options, **contents}) + [recording] * bool(recording)
    return f"{kernel}-{_cache.digest([_native.version, flags])}"


def _contents(name: str, value: Option) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} is {value!r}; it must be a path")
    file = Path(value)
    if name == "model" and file.is_dir():
        file /= "config.json"
    if not file.is_file():
        raise ValueError(f"{name} names {str(file)!r}, which is not a file")
    beside = [file.with_name(f"{stem}_config.json") for stem in _BESIDE_A_MODEL]
    return _cache.file_digest(file) + "".join(
        f",{path.name}={path.is_file() and _cache.file_digest(path)}"
        for path in beside
        if name == "model" and os.path.lexists(path)
    )


def _toolchain(arch: str | Sequence[str]) -> str:
    programs = [_command.PROGRAM]
    if "sm_" in str(arch) and (ptxas := shutil.which("ptxas")):
        programs.append(Path(ptxas))
    return _cache.digest([_cache.program_digest(program) for program in programs])


def _describe_miss(kernel: str, options: Mapping[str, Option]) -> str:
    arguments = "".join(
        f", {name}={_literal(value)}"
        for name, value in options.items()
        if value is not None and (value is not False or _operations.is_negatable(name))
    )
    code = f'import kernelgen; kernelgen.compile("{kernel}"{arguments})'
    command = "YOUR_SCRIPT" if kernel == "custom" else f"-c {shlex.quote(code)}"
    return (
        f"this runtime-only kernelgen cannot compile, and {_cache.root()} has no sound "
        f"bundle for this problem. With the whole of kernelgen {_native.version}, run\n"
        f"  KERNELGEN_CACHE=FOLDER python {command}\n"
        "and copy FOLDER's contents there."
    )


def _literal(value: Option) -> str:
    """Python's text for an option, in the double quotes that a shell leaves be."""
    if isinstance(value, int):
        return repr(value)
    return json.dumps(_command.text("", value), ensure_ascii=False)
