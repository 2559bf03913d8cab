"""Watches an operator's call, so that C++ can repeat it on other tensors.

A call can be repeated if it is one launch, whose tensors are its own arguments and
results. An operator must therefore do nothing to a result in place but launch on it
and give it the fill that it declares, and must read nothing but its arguments' types,
shapes, strides and devices, and its keywords.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgen import _native

CAPACITY = 2048
"""The calls that each operator remembers."""


class Launch(NamedTuple):
    bound: _native.BoundLaunch
    tensors: dict[str, Any]
    fills: Mapping[str, float]


_launches: ContextVar[list[Launch] | None] = ContextVar("launches", default=None)
_caches: list[_native.CallCache] = []


def note(launch: Launch) -> None:
    if (launches := _launches.get()) is not None:
        launches.append(launch)


def forget() -> None:
    for cache in _caches:
        cache.clear()


@functools.cache
def blank(dtype: torch.dtype, device: torch.device) -> Tensor:
    """Its methods are the quickest way to allocate. It holds no memory."""
    return torch.empty(0, dtype=dtype, device=device)


class Recorder:
    """Runs an operator's function, and leaves the call in `cache`."""

    def __init__(self, function: Callable[..., Any], mutates: Sequence[str]) -> None:
        self._function, self._mutates = function, mutates
        self._names = tuple(inspect.signature(function).parameters)
        self.cache = _native.CallCache(
            [Tensor, torch.nn.Parameter],
            torch.dtype,
            torch._C._increment_version,
            CAPACITY,
        )
        _caches.append(self.cache)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        launches: list[Launch] = []
        token = _launches.set(launches)
        try:
            result = self._function(*args, **kwargs)
        finally:
            _launches.reset(token)
        if len(launches) == 1:
            results = (result,) if isinstance(result, Tensor) else result or ()
            self._remember(args, kwargs, results, launches[0])
        return result

    def _remember(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        results: tuple[Tensor, ...],
        launch: Launch,
    ) -> None:
        names, values = (*self._names[: len(args)], *kwargs), (*args, *kwargs.values())
        outputs: dict[int, str | None] = dict.fromkeys(map(id, results))
        plain: dict[str, int] = {}
        packed: dict[str, int] = {}
        for name, x in launch.tensors.items():
            if id(x) in outputs:
                outputs[id(x)] = name
            elif x is not None:
                if (source := _source(name, x, names, values)) is None:
                    return
                (packed if type(x) is _native.Packed else plain)[name] = source
        makers = []
        for result in results:
            output = outputs[id(result)]
            if output is None and result.numel():
                return
            makers.append((output, _maker(result, launch.fills.get(output or ""))))
        updated = [
            names.index(name)
            for name in self._mutates
            if name in names and values[names.index(name)] is not None
        ]
        self.cache.remember(args, kwargs, launch.bound, plain, packed, makers, updated)


def _source(
    name: str, x: Any, names: tuple[str, ...], values: tuple[Any, ...]
) -> int | None:
    """Which argument a launch's tensor is. One object may be several of them."""
    if name in names:
        given = values[index := names.index(name)]
        if given is x or type(x) is _native.Packed:
            return index
        # A view, such as a number that has been given an axis.
        if isinstance(given, Tensor) and given.data_ptr() == x.data_ptr():
            return index
    found = [index for index, given in enumerate(values) if given is x]
    return found[0] if len(found) == 1 else None


def _maker(like: Tensor, fill: float | None) -> Callable[[], Tensor]:
    source, shape = blank(like.dtype, like.device), tuple(like.shape)
    if fill is None:
        return functools.partial(source.new_empty_strided, shape, like.stride())
    return functools.partial(source.new_full, shape, fill)
