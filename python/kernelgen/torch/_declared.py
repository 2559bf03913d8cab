"""An operator for each declared operation, with the schema that follows from it."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from kernelgen._operations import Declaration, operations
from kernelgen.torch import _launch
from kernelgen.torch._binding import Binder
from kernelgen.torch._operator import operator

# The types and shapes of quantised weights do not say which problem they are for.
_ADAPTED = ("moe", "gemm")
_ANNOTATIONS = {"flag": bool, "integer": int, "number": float, "word": str, "type": str}
_ANNOTATIONS["text"] = str
_DENSE = torch.contiguous_format
_REMEMBERED_SHAPES = 4096


def _signature(binder: Binder) -> inspect.Signature:
    def add(name: str, kind: Any, annotation: Any, default: Any) -> None:
        annotation = annotation | None if default is None else annotation
        listed.append(
            inspect.Parameter(name, kind, default=default, annotation=annotation)
        )

    listed: list[inspect.Parameter] = []
    required = inspect.Parameter.empty
    for name in sorted(binder.inputs, key=binder.is_optional):
        default = None if binder.is_optional(name) else required
        add(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, Tensor, default)
    for name, parameter in binder.keywords.items():
        # A number that is left out must be told from one that a bundle should take.
        usual = None if parameter["kind"] == "number" else parameter["default"]
        default = required if parameter["required"] else usual
        add(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            _ANNOTATIONS[parameter["kind"]],
            default,
        )
    add("bundle", inspect.Parameter.KEYWORD_ONLY, str, None)
    count = binder.count_outputs()
    result = {0: None, 1: Tensor}.get(count, tuple[(Tensor,) * count])  # type: ignore[misc]
    return inspect.Signature(listed, return_annotation=result)


def _define(
    name: str, operation: Declaration, flags: dict[str, bool]
) -> Callable[..., Any]:
    binder = Binder(operation, flags)
    signature = _signature(binder)
    inputs = tuple(signature.parameters)[: len(binder.inputs)]
    remembered = functools.lru_cache(_REMEMBERED_SHAPES)(binder.bind)
    kernel, updated = operation["name"], binder.updated
    all_inputs = frozenset(inputs)
    singles = {rule["name"] for rule in operation["tensors"] if rule["shape"] == ["1"]}

    def run(*args: Tensor | None, bundle: str | None = None, **keywords: Any) -> Any:
        if keywords and not all_inputs.isdisjoint(keywords):
            args += tuple(keywords.pop(later, None) for later in inputs[len(args) :])
        tensors, described = {}, []
        for index, x in enumerate(args):
            if x is not None:
                given = inputs[index]
                # vLLM holds a cache's scales with no axes.
                tensor = x[None] if given in singles and not x.dim() else x
                tensors[given] = tensor
                described.append((given, tensor.shape, tensor.dtype))
        first = tensors[inputs[0]]
        # Symbolic sizes have no hash.
        bind = binder.bind if type(first) is FakeTensor else remembered
        options, scalars, outputs = bind(tuple(described), tuple(keywords.items()))
        results, fills = [], {}
        for output, shape, dtype, fill, like in outputs:
            if like:
                made = torch.empty_like(tensors[like], memory_format=_DENSE)
            else:
                made = first.new_empty(shape, dtype=dtype)
            tensors[output] = made
            results.append(made)
            if fill is not None:
                made.fill_(fill)
                fills[output] = fill
        if options is None:
            _launch.is_fake(tensors, first)
        else:
            out = results[0] if results else first
            _launch.launch(kernel, options, bundle, tensors, out, scalars, fills)
        for changed in updated:
            if changed in tensors:
                torch.autograd.graph.increment_version(tensors[changed])
        return results[0] if len(results) == 1 else tuple(results) or None

    run.__name__ = run.__qualname__ = name
    run.__doc__ = f"{operation['summary']}.\n{operation['description']}"
    run.__signature__ = signature  # type: ignore[attr-defined]
    return operator(run, mutates=updated)


def _unquantised(operation: Declaration) -> Declaration:
    """Less `quantise`, which changes the results and has an operator of its own."""
    return operation | {
        "parameters": [p for p in operation["parameters"] if p["name"] != "quantise"],
        "tensors": [
            rule | {"when": "1"} if rule["when"] == "quantises == 0" else rule
            for rule in operation["tensors"]
            if rule["when"].split(" && ")[0] != "quantises"
        ],
    }


def _define_all() -> Iterator[Callable[..., Any]]:
    """A schema fixes the results, so a flag that adds one makes NAME_with_FLAG."""
    for operation in map(_unquantised, operations().values()):
        if operation["name"] in _ADAPTED:
            continue
        name = operation["name"].replace("-", "_")
        written = {r["name"] for r in operation["tensors"] if r["role"] == "written"}
        off = {
            p["name"]: False for p in operation["parameters"] if p["name"] in written
        }
        yield _define(name, operation, off)
        for flag in off:
            yield _define(f"{name}_with_{flag}", operation, off | {flag: True})


OPERATORS = {each.__name__: each for each in _define_all()}
