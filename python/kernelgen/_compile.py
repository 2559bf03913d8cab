"""kernelgen.compile: what decides a bundle, and building it."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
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
    _command.refuse(options, "help", "json", "output")
    options = {"arch": arch, **options}
    flags = _command.flags(options)
    request = _request(kernel, options)
    entry = _cache.Entry(request)
    if not _command.has_compiler():
        if bundle := entry.latest():
            return bundle
        raise _native.Error(_describe_miss(kernel, options))

    toolchain = _toolchain(arch)

    def build(folder: Path) -> None:
        _command.run([kernel, *flags, f"--output={folder}"])
        if (_request(kernel, options), _toolchain(arch)) != (request, toolchain):
            raise _native.Error("a file changed while the build read it; try again")

    return entry.get(toolchain, build)


def _request(kernel: str, options: Mapping[str, Option]) -> str:
    """Files count by their contents alone, so that a cache can change machines."""
    contents = {
        name: _contents(name, value)
        for name in _FILE_OPTIONS
        if (value := options.get(name)) is not None
    }
    flags = _command.flags({**options, **contents})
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
    return (
        f"this runtime-only kernelgen cannot compile, and {_cache.root()} has no sound "
        f"bundle for this problem. With the whole of kernelgen {_native.version}, run\n"
        f"  KERNELGEN_CACHE=FOLDER python -c {shlex.quote(code)}\n"
        "and copy FOLDER's contents there."
    )


def _literal(value: Option) -> str:
    """Python's text for an option, in the double quotes that a shell leaves be."""
    if isinstance(value, int):
        return repr(value)
    return json.dumps(_command.text("", value), ensure_ascii=False)
