"""The kernel-gen program that the package holds."""

import functools
import numbers
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from kernelgen import _native, _operations

PROGRAM = Path(_native.__file__).with_name("kernel-gen")

_BAD_INPUT = 2
_ERROR_PREFIX = "kernel-gen: error: "
_DIE_WITH_PARENT = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
os.execv(sys.argv[1], sys.argv[1:])
"""

Scalar: TypeAlias = str | int | float | os.PathLike[str]
Option: TypeAlias = Scalar | Sequence[Scalar] | Callable[..., Any] | None


@functools.cache
def has_compiler() -> bool:
    """The compiler and the emulator are built together, or neither is."""
    return find_spec("kernelgen._emulator") is not None


def flags(options: Mapping[str, Option]) -> list[str]:
    """One word for each option, so that no value can be taken for a flag."""
    words = []
    for name, value in sorted(options.items()):
        if not name.isidentifier():
            raise TypeError(f"{name!r} is not the name of an option")
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is False and _operations.is_negatable(name):
            words.append("--no" + flag[1:])
        elif value is not None and value is not False:
            words.append(f"{flag}={text(name, value)}")
    return words


def text(name: str, value: Option) -> str:
    if isinstance(value, os.PathLike):
        word = os.fspath(value)
    elif isinstance(value, str | numbers.Real):
        word = str(value)
    elif callable(value):
        from kernelgen.language import formula

        word = formula(value)
    elif isinstance(value, list | tuple | range):
        word = ",".join(text(name, item) for item in value)
    else:
        raise TypeError(
            f"{name} is {value!r}; it must be a string, number, path or list of them"
        )
    if not word or "\0" in word:
        raise ValueError(f"{name} is {value!r}; it must not be empty or hold a null")
    return word


def refuse(options: Mapping[str, Option], *names: str) -> None:
    """Some flags are ours to give."""
    for name in names:
        if name in options:
            raise TypeError(f"the option {name!r} is only for the command line")


def run(
    arguments: Sequence[str],
    search: bool = False,
    environment: Mapping[str, str] | None = None,
) -> str:
    """Returns what kernel-gen prints, or raises its error.

    A `search` shows its progress, and is killed if this process is: left on the GPU,
    it would disturb the times of the search that takes its place.
    """
    # These would be a third of the time that importing the package takes.
    import subprocess
    import tempfile

    launcher = [sys.executable, "-IS", "-c", _DIE_WITH_PARENT] if search else []
    said = ""
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            [*launcher, PROGRAM, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            errors="replace",
            env={**os.environ, **(environment or {})},
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                said += line
                if search and _ERROR_PREFIX not in said:
                    print(line, end="", file=sys.stderr)
            status = process.wait()
        finally:
            process.kill()
        if status == 0:
            output.seek(0)
            return output.read()
    message = said.rpartition(_ERROR_PREFIX)[2].strip()
    if status == _BAD_INPUT:
        raise ValueError(message)
    raise _native.Error(f"kernel-gen ended with status {status}: {message}")


def main() -> NoReturn:
    """The `kernel-gen` that pip puts on the PATH."""
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
