"""Reads a declared operation's problem, and its outputs, off the tensors of a call."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kernelgen import _native
from kernelgen._bundle import NUMPY_TYPES
from kernelgen._operations import Declaration
from kernelgen.torch._launch import Options, explained

# PyTorch names its types as NumPy does.
TYPES = {ours: getattr(torch, name) for ours, name in NUMPY_TYPES.items()}

Described = tuple[tuple[str, Sequence[int], torch.dtype], ...]
"""The name, shape and type of each tensor of a call."""

_FUNCTIONS = {"min": torch.sym_min, "max": torch.sym_max}
_FUNCTIONS["ceildiv"] = lambda a, b: (a + b - 1) // b


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    fill: float | None
    like: str | None
    """An input of that shape and type, which is the quickest way to name them."""


class Binding(NamedTuple):
    options: Options | None
    """What to build; None for a problem of size 0, which no bundle is built for."""
    scalars: dict[str, float]
    outputs: tuple[Output, ...]


def type_name(name: str, dtype: torch.dtype, allowed: Sequence[str]) -> str:
    for each in allowed:
        if TYPES.get(each) == dtype:
            return each
    types = " or ".join(str(TYPES[each]) for each in allowed if each in TYPES)
    raise TypeError(f"'{name}' has type {dtype}; it must be {types}")


def check_rank(name: str, shape: Sequence[int], rank: int) -> None:
    if len(shape) != rank:
        raise ValueError(
            f"'{name}' has shape {list(shape)}; it must have {rank} dimensions"
        )


@functools.cache
def _compiled(expression: str) -> Any:
    text = expression.replace("&&", "and").replace("||", "or").replace("/", "//")
    return compile(text, "<declaration>", "eval")


def _evaluate(expression: str, names: dict[str, Any]) -> Any:
    """Python's own arithmetic keeps the sizes that PyTorch traces symbolic."""
    return eval(_compiled(expression), _FUNCTIONS, names)


class Binder:
    """Sorts an operation's parameters by where a call states them.

    An extent or type of an input that is a parameter's name gives that parameter. So
    does the presence of an input that only a flag brings. The others are keywords.
    """

    def __init__(self, operation: Declaration, written_flags: dict[str, bool]) -> None:
        self._name = operation["name"]
        self._rules = operation["tensors"]
        self._fixed = written_flags
        self._parameters = {
            each["name"]: each
            for each in operation["parameters"]
            if not each["of_build"]
        }
        # A tensor that can stand in for a number is for callers with no such keyword.
        self._numbers = {
            n: p for n, p in self._parameters.items() if p["kind"] == "number"
        }
        given = [
            rule
            for rule in self._rules
            if rule["role"] != "written" and rule["name"] not in self._numbers
        ]
        self.inputs: dict[str, list[dict[str, Any]]] = {}
        for rule in given:
            self.inputs.setdefault(rule["name"], []).append(rule)
        self._bringers = {
            name: flag
            for name, rules in self.inputs.items()
            for flag, parameter in self._parameters.items()
            if parameter["kind"] == "flag"
            and all(rule["when"].split(" && ")[0] == flag for rule in rules)
        }
        stated = {*self._fixed, *self._bringers.values()}
        stated.update(word for rule in given for word in (rule["type"], *rule["shape"]))
        self.keywords = {n: p for n, p in self._parameters.items() if n not in stated}
        self.updated = [rule["name"] for rule in given if rule["role"] == "updated"]
        self._defaults = {n: p["default"] for n, p in self._parameters.items()}

    def is_optional(self, name: str) -> bool:
        first, *others = self.inputs[name]
        is_conditional = not others and first["when"] != "1"
        return name in self._bringers or first["optional"] or is_conditional

    def count_outputs(self) -> int:
        return len(self._written(self._defaults | self._fixed))

    def bind(
        self,
        tensors: Described,
        keywords: tuple[tuple[str, Any], ...],
    ) -> Binding:
        present = {self._bringers.get(name) for name, _, _ in tensors}
        stated = {flag: flag in present for flag in self._bringers.values()}
        stated |= self._fixed | {n: x for n, x in keywords if x is not None}
        found = self._measure(tensors, self._defaults | stated)
        sized = {name: found[name] for name in self._parameters if name in found}
        stated |= sized
        names = self._defaults | stated | found
        is_symbolic = any(
            isinstance(x, torch.SymInt | torch.SymFloat) for x in stated.values()
        )
        if is_symbolic or 0 in sized.values():
            outputs = self._outputs(names, ())
            if is_symbolic or all(0 in output.shape for output in outputs):
                return Binding(None, {}, outputs)
        with explained({name: shape for name, shape, _ in tensors}):
            settings = _native.complete(self._name, stated)
        options = {n: settings[n] for n in self._parameters if n in settings}
        scalars = {}
        for name, parameter in self._numbers.items():
            is_switch = parameter["takes_none"]
            if (
                name in stated
                and name in settings
                and (settings[name] or not is_switch)
            ):
                scalars[name] = settings[name]
            is_needed = is_switch or parameter["required"]
            options[name] = 1.0 if is_needed and name in scalars else None
        return Binding(options, scalars, self._outputs(names | options, tensors))

    def _measure(
        self,
        tensors: Described,
        flags: dict[str, Any],
    ) -> dict[str, Any]:
        """The first tensor that has a name gives it. The runtime checks the others."""
        found: dict[str, Any] = {}
        for name, shape, dtype in tensors:
            *forms, last = self.inputs[name]
            rule = next((r for r in forms if _evaluate(r["when"], flags)), last)
            check_rank(name, shape, len(rule["shape"]))
            for extent, length in zip(rule["shape"], shape, strict=True):
                if extent.isidentifier():
                    found.setdefault(extent, length)
            if (kind := rule["type"]) in self._parameters and kind not in found:
                found[kind] = type_name(name, dtype, self._parameters[kind]["choices"])
        return found

    def _written(self, names: dict[str, Any]) -> list[dict[str, Any]]:
        return [
            rule
            for rule in self._rules
            if rule["role"] == "written" and _evaluate(rule["when"], names)
        ]

    def _outputs(self, names: dict[str, Any], inputs: Described) -> tuple[Output, ...]:
        outputs = []
        for rule in self._written(names):
            shape = tuple(_evaluate(extent, names) for extent in rule["shape"])
            dtype = TYPES[names.get(rule["type"], rule["type"])]
            fill = float(rule["fill"]) if rule["fill"] else None
            like = next((n for n, *kind in inputs if kind == [shape, dtype]), None)
            outputs.append(Output(rule["name"], shape, dtype, fill, like))
        return tuple(outputs)
