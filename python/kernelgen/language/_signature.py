"""What a kernel takes, as its decorator and its annotations say."""

import ast
import inspect
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelgen._bundle import NUMPY_TYPES
from kernelgen.language._recorder import KernelError
from kernelgen.language._values import In, InOut, Out, Scratch

TYPES = {ours: name for ours, name in NUMPY_TYPES.items() if not ours.startswith("f8")}
_ROLES = {In: "read", Out: "written", InOut: "updated", Scratch: "workspace"}
_KINDS = (bool, int, float, str)
_RESERVED = re.compile(
    r"arch|barrier_counter|bundle|kernel|kind|lines|output|packed|printed|schedule|tile"
    r"|tile_[mnk]|units"
)
_NAME = r"[A-Za-z_]\w*"
_FUNCTIONS = {"min": min, "max": max, "ceildiv": lambda a, b: -(-a // b)}
_SYNTAX = (ast.Name, ast.Load, ast.BinOp, ast.Call, ast.Add, ast.Sub, ast.Mult)


class TensorRule(NamedTuple):
    name: str
    role: str
    dtype: str
    """A type, or the parameter that holds one."""
    shape: tuple[str, ...]


def names_in(extent: str) -> set[str]:
    return set(re.findall(_NAME, extent)) - _FUNCTIONS.keys()


def evaluate(extent: str, names: Mapping[str, Any]) -> Any:
    return eval(extent, dict(_FUNCTIONS), names)


class Signature:
    def __init__(self, function: Callable[..., Any], shapes: Mapping[str, str]) -> None:
        code = function.__code__
        self.name, self.place = (
            function.__name__,
            (code.co_filename, code.co_firstlineno),
        )
        self.tensors: list[TensorRule] = []
        self.parameters: dict[str, inspect.Parameter] = {}
        listed = inspect.signature(function, eval_str=True).parameters
        for name, each in listed.items():
            if each.annotation in _ROLES and name in shapes:
                rule = self._rule(name, _ROLES[each.annotation], shapes[name])
                self.tensors.append(rule)
            elif each.annotation in _ROLES:
                self.refuse(f"'{name}' needs a shape, as in kernel({name}=\"f32[n]\")")
            elif each.annotation in _KINDS and name not in shapes:
                self.parameters[name] = each
            else:
                self.refuse(
                    f"'{name}' must be annotated with In, Out, InOut or Scratch if it "
                    "has a shape, and else with int, bool, str or float"
                )
        for name in shapes.keys() - listed.keys():
            self.refuse(f"'{name}' has a shape, but is not an argument")
        self.given = [t for t in self.tensors if t.role in ("read", "updated")]
        self.results = [t for t in self.tensors if t.role in ("written", "updated")]
        self.scalars = [n for n, p in self.parameters.items() if p.annotation is float]
        self._check(listed)

    def refuse(self, message: str) -> None:
        raise KernelError(message, self.place)

    def _rule(self, name: str, role: str, text: str) -> TensorRule:
        try:
            tree: Any = ast.parse(text.strip(), mode="eval").body
            extents = getattr(tree.slice, "elts", [tree.slice])
            is_sound = all(
                isinstance(node, (*_SYNTAX, ast.FloorDiv, ast.Mod))
                or type(node.value) is int  # type: ignore[attr-defined]
                for extent in extents
                for node in ast.walk(extent)
            )
            rule = TensorRule(
                name, role, tree.value.id, tuple(map(ast.unparse, extents))
            )
        except (AttributeError, SyntaxError):
            is_sound = False
        if not is_sound:
            self.refuse(
                f"the shape of '{name}' is {text!r}; it must be like bf16[m, 2 * n], "
                "with + - * // %, min, max and ceildiv"
            )
        return rule

    def _check(self, arguments: Mapping[str, Any]) -> None:
        def kind(name: str) -> Any:
            return self.parameters[name].annotation if name in self.parameters else None

        bare = {extent for rule in self.given for extent in rule.shape}
        sizes = {n for t in self.tensors for e in t.shape for n in names_in(e)}
        for name in sorted(sizes | arguments.keys()):
            if _RESERVED.fullmatch(name):
                self.refuse(f"the name '{name}' is reserved")
            if (
                name in sizes
                and kind(name) not in (int, bool)
                and (kind(name) or name not in bare)
            ):
                self.refuse(
                    f"the size '{name}' must be a parameter of type int, or a whole "
                    "extent of some In or InOut"
                )
        for rule in self.tensors:
            if rule.dtype not in TYPES and kind(rule.dtype) is not str:
                self.refuse(
                    f"'{rule.name}' has the type {rule.dtype}; it must be one of "
                    f"{', '.join(TYPES)}, or a parameter of type str"
                )
        if not self.results:
            self.refuse("a kernel needs an Out or an InOut")

    def complete(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value."""
        accepted = {bool: bool, int: numbers.Integral, float: numbers.Real, str: str}
        for name in given.keys() - self.parameters.keys():
            listed = ", ".join(self.parameters) or "none"
            raise TypeError(f"{self.name} has no parameter '{name}'; it has {listed}")
        values = {}
        for name, each in self.parameters.items():
            value = given.get(name, each.default)
            if value is each.empty:
                raise TypeError(f"{self.name} needs a value for '{name}'")
            is_flag = isinstance(value, bool) and each.annotation is not bool
            if is_flag or not isinstance(value, accepted[each.annotation]):
                wanted = each.annotation.__name__
                raise TypeError(f"'{name}' is {value!r}; it must be of type {wanted}")
            values[name] = each.annotation(value)
        return values

    def check_sizes(self, given: Mapping[str, Any]) -> dict[str, int]:
        """`given` must have a value for every size, and no other."""
        sizes = {n for t in self.given for e in t.shape for n in names_in(e)}
        sizes -= self.parameters.keys()
        if given.keys() != sizes:
            raise ValueError(
                f"size names {list(given)}; the kernel's sizes are {sorted(sizes)}"
            )
        for name, x in given.items():
            if isinstance(x, bool) or not isinstance(x, numbers.Integral) or x < 1:
                raise ValueError(f"'{name}' is {x!r}; it must be an integer above 0")
        return {name: int(x) for name, x in given.items()}

    def dtype(self, rule: TensorRule, values: Mapping[str, Any]) -> str:
        if (found := values.get(rule.dtype, rule.dtype)) not in TYPES:
            listed = ", ".join(TYPES)
            raise ValueError(f"'{rule.dtype}' is {found!r}; it must be one of {listed}")
        return str(found)

    def fixed(self, rule: TensorRule, values: Mapping[str, Any]) -> TensorRule:
        """With the parameters' values, and in the syntax of a manifest."""

        def value_of(name: re.Match[str]) -> str:
            return f"({int(values[name[0]])})" if name[0] in values else name[0]

        shape = []
        for extent in rule.shape:
            if not names_in(extent) <= values.keys():
                shape.append(re.sub(_NAME, value_of, extent).replace("//", "/"))
            elif (length := int(evaluate(extent, values))) > 0:
                shape.append(str(length))
            else:
                raise ValueError(
                    f"'{rule.name}' has the extent {extent}, which is {length}; it "
                    "must be above 0"
                )
        return rule._replace(dtype=self.dtype(rule, values), shape=tuple(shape))

    def measure(self, arrays: Sequence[Any]) -> dict[str, Any]:
        """The sizes and parameters that inputs show. The runtime checks the rest."""
        found: dict[str, Any] = {}
        ours = {name: each for each, name in TYPES.items()}
        for rule, array in zip(self.given, arrays, strict=True):
            if len(array.shape) != len(rule.shape):
                raise ValueError(
                    f"'{rule.name}' has shape {list(array.shape)}; it must be "
                    f"[{', '.join(rule.shape)}]"
                )
            for extent, length in zip(rule.shape, array.shape, strict=True):
                if extent.isidentifier():
                    found.setdefault(extent, length)
            if rule.dtype in self.parameters:
                name = str(array.dtype).removeprefix("torch.")
                found.setdefault(rule.dtype, ours.get(name, name))
        return found

    def shown(self) -> set[str]:
        """The parameters that `measure` finds."""
        words = {word for rule in self.given for word in (rule.dtype, *rule.shape)}
        return words & self.parameters.keys()

    def usual_scalars(self) -> dict[str, float]:
        """To build with, where each call gives its own and must cost no build."""
        listed = {name: self.parameters[name] for name in self.scalars}
        return {
            n: 1.0 if p.default is p.empty else p.default for n, p in listed.items()
        }
