"""The operator of a kernel that a user wrote in Python."""

import inspect
import itertools
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgen import Bundle
from kernelgen.language._signature import Signature
from kernelgen.torch import _launch
from kernelgen.torch._binding import TYPES, _evaluate
from kernelgen.torch._operator import operator


def _schema(signature: Signature, shown: set[str]) -> inspect.Signature:
    kinds = inspect.Parameter
    listed = [
        kinds(t.name, kinds.POSITIONAL_OR_KEYWORD, annotation=Tensor)
        for t in signature.given
    ]
    listed += [
        p.replace(kind=kinds.KEYWORD_ONLY)
        for n, p in signature.parameters.items()
        if n not in shown
    ]
    listed.append(
        kinds("bundle", kinds.KEYWORD_ONLY, default=None, annotation=str | None)
    )
    count = sum(rule.role == "written" for rule in signature.results)
    result = {0: None, 1: Tensor}.get(count, tuple[(Tensor,) * count])  # type: ignore[misc]
    return inspect.Signature(listed, return_annotation=result)


def _open(path: str, signature: Signature, values: dict[str, Any]) -> Bundle:
    bundle = Bundle(path)
    built = json.loads((bundle.problem or {}).get("kernel", "{}"))
    _launch._check_same(built, {"name": signature.name})
    fixed = {n: x for n, x in values.items() if n not in signature.scalars}
    _launch._check_same(built["settings"], fixed)
    return bundle


def define(
    signature: Signature, compile: Callable[..., Bundle], doc: str | None
) -> Callable[..., Any]:
    shown = signature.shown()
    inputs = [rule.name for rule in signature.given]
    updated = [rule.name for rule in signature.given if rule.role == "updated"]
    loaded: dict[tuple[Any, ...], _launch._Loaded] = {}

    def load(
        values: dict[str, Any], path: str | None, device: torch.device
    ) -> _launch._Loaded:
        arch = _launch._arch(device, inputs[0])
        fixed = values | signature.usual_scalars()
        key = (path, device, arch, *fixed.values())
        if key not in loaded:
            bundle = (
                _open(path, signature, values) if path else compile(arch=arch, **fixed)
            )
            program = _launch._program(bundle, device, arch)
            loaded[key] = _launch._Loaded(
                program, _launch._allocator(device), _launch._stream(device), {}
            )
        return loaded[key]

    def run(*args: Tensor, bundle: str | None = None, **keywords: Any) -> Any:
        args += tuple(keywords.pop(name) for name in inputs[len(args) :])
        tensors = dict(zip(inputs, args, strict=True))
        found = signature.measure(args)
        usual = {name: each.default for name, each in signature.parameters.items()}
        names = usual | found | keywords
        results = []
        for rule in signature.results:
            if rule.role == "written":
                shape = [_evaluate(e.replace("//", "/"), names) for e in rule.shape]
                dtype = TYPES[signature.dtype(rule, names)]
                tensors[rule.name] = args[0].new_empty(shape, dtype=dtype)
                results.append(tensors[rule.name])
        if not _launch.is_fake(tensors, args[0]):
            values = signature.complete({name: names[name] for name in usual})
            scalars = {name: values[name] for name in signature.scalars}
            _launch.run(
                load(values, bundle, args[0].device),
                tensors,
                scalars,
                {},
                args[0].is_cpu,
            )
        for name in updated:
            torch.autograd.graph.increment_version(tensors[name])
        return results[0] if len(results) == 1 else tuple(results) or None

    if not inputs:
        raise TypeError(
            f"{signature.name} has no In or InOut to tell an operator its device"
        )
    # A notebook defines a kernel many times.
    names = (
        f"custom_{signature.name}{f'_{n}' if n else ''}" for n in itertools.count()
    )
    name = next(name for name in names if not hasattr(torch.ops.kernelgen, name))
    run.__name__, run.__qualname__, run.__doc__ = name, name, doc
    run.__signature__ = _schema(signature, shown)  # type: ignore[attr-defined]
    return operator(run, mutates=updated)
