"""The kernel-gen program that the package holds."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn, TypeAlias

from kernelgen._native import Error

PROGRAM = Path(__file__).parent / "kernel-gen"

_BAD_INPUT = 2
_ERROR_PREFIX = "kernel-gen: error: "

Scalar: TypeAlias = str | int | float | os.PathLike[str]
Option: TypeAlias = Scalar | Sequence[Scalar] | None


@functools.cache
def has_compiler() -> bool:
    """The compiler and the emulator are built together, or neither is."""
    from importlib.util import find_spec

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
        elif value is not None and value is not False:
            words.append(f"{flag}={text(name, value)}")
    return words


def text(name: str, value: Option) -> str:
    if isinstance(value, os.PathLike):
        word = os.fspath(value)
    elif isinstance(value, str | int | float):
        word = str(value)
    elif isinstance(value, list | tuple | range):
        word = ",".join(text(name, item) for item in value)
    else:
        raise TypeError(
            f"{name} is {value!r}; it must be a string, number, path or list of them"
        )
    if not word or "\0" in word:
        raise ValueError(f"{name} is {value!r}; it must not be empty or hold a null")
    return word


def run(arguments: Sequence[str]) -> str:
    """Returns what kernel-gen prints, or raises its error."""
    import subprocess

    result = subprocess.run(
        [PROGRAM, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode == 0:
        return result.stdout
    message = result.stderr.rpartition(_ERROR_PREFIX)[2].strip()
    if result.returncode == _BAD_INPUT:
        raise ValueError(message)
    raise Error(f"kernel-gen ended with status {result.returncode}: {message}")


def main() -> NoReturn:
    """The `kernel-gen` that pip puts on the PATH."""
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
