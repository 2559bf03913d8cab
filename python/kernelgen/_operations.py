"""The operations' declarations, as `kernel-gen operations --json` prints them."""

import functools
import json
from typing import Any

from kernelgen import _native

Declaration = dict[str, Any]


@functools.cache
def operations() -> dict[str, Declaration]:
    return {each["name"]: each for each in json.loads(_native.operations())}


def require(name: str, tunable: bool = False) -> None:
    names = tuple(n for n, each in operations().items() if each["tunable"] >= tunable)
    if name not in names:
        raise ValueError(f"kernel is {name!r}; it must be one of {names}")


def is_negatable(parameter: str) -> bool:
    """Whether it is a flag that also has the form --no-NAME."""
    return any(
        each["name"] == parameter and each["negatable"]
        for operation in operations().values()
        for each in operation["parameters"]
    )


def recordings(name: str) -> list[str]:
    """The parameters that take a recorded function."""
    listed = operations()[name]["parameters"]
    return [p["name"] for p in listed if p["kind"] == "text" and not p["of_build"]]


def fills(name: str | None) -> dict[str, float]:
    """What the outputs that a call may leave partly unwritten must start as."""
    rules = operations()[name]["tensors"] if name in operations() else []
    return {rule["name"]: float(rule["fill"]) for rule in rules if rule["fill"]}
