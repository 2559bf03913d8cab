"""A user's kernel, as an operation."""

import contextlib
import functools
import inspect
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelgen import _command, _compile
from kernelgen._bundle import Bundle
from kernelgen.language import _print, _values
from kernelgen.language._functions import BARRIER
from kernelgen.language._recorder import Recording, recording
from kernelgen.language._rewrite import function
from kernelgen.language._signature import Signature, TensorRule

Arch = str | Sequence[str]
USUAL_ARCH = "gfx942"


class _Recorded(NamedTuple):
    text: str
    made: Recording


class Kernel:
    """What `kernel` makes of a function.

    Its methods take the function's parameters as keywords, beside the options of the
    command of that name, which are spelt as for `kernelgen.compile`.
    """

    def __init__(self, body: Callable[..., None], shapes: Mapping[str, str]) -> None:
        self._body = function(body)
        self._signature = Signature(body, shapes)
        self._reference: dict[str, Any] = {}
        self.__name__, self.__doc__ = body.__name__, body.__doc__

    def reference(
        self,
        plain: Callable[..., Any] | None = None,
        /,
        *,
        inputs: Callable[..., Mapping[str, Any]] | None = None,
        torch: bool = False,
        tolerance: float = 0,
        least_scale: float = 0,
    ) -> Callable[..., Any]:
        """Decorates the function that says what is right."""

        def take(plain: Callable[..., Any]) -> Callable[..., Any]:
            self._reference = {"function": plain, "inputs": inputs, "torch": torch}
            self._reference |= {"tolerance": tolerance, "least_scale": least_scale}
            return plain

        return take(plain) if plain else take

    def _record(self, values: Mapping[str, Any], prints: bool = False) -> _Recorded:
        signature = self._signature
        tensors = [signature.fixed(rule, values) for rule in signature.tensors]
        with recording(prints) as made:
            arguments = dict(values)
            for name in signature.scalars:
                arguments[name] = _values.record("scalar", word=name)
            for name, role, dtype, extents in tensors:
                kind = _values.Out if role == "written" else _values.Tensor
                arguments[name] = kind(name, dtype, extents)
            # So far, the innermost line has been our caller's.
            made.places = {signature.place: 0}
            if self._body(**arguments) is not None:
                signature.refuse("a kernel returns nothing; write to an Out")
        for argument in arguments.values():
            if isinstance(argument, _values.Out):
                argument._check()
        statements = list(made.root.statements())
        if not any(each["op"] == "grid" for each in statements):
            signature.refuse("a kernel needs `for ... in grid(...)`")
        if any(each.get("word") == BARRIER for each in statements):
            tensors.append(TensorRule(BARRIER, "workspace", "i32", ("1",)))
        if made.prints:
            length = str(_print.CAPACITY)
            tensors.append(TensorRule(_print.TENSOR, "updated", "i32", (length,)))
        whole = made.finish() | {
            "version": 1,
            "name": signature.name,
            "settings": dict(values),
            "tensors": [rule._asdict() for rule in tensors],
            "scalars": [{"name": n, "default": values[n]} for n in signature.scalars],
            "tolerance": self._reference.get("tolerance", 0),
            "least_scale": self._reference.get("least_scale", 0),
        }
        return _Recorded(json.dumps({"kernel": whole, "lines": made.lines()}), made)

    @contextlib.contextmanager
    def _recorded(
        self, keywords: dict[str, Any], prints: bool = False
    ) -> Iterator[_Recorded]:
        """Takes the parameters out of `keywords`. It explains the compiler's errors."""
        names = keywords.keys() & self._signature.parameters.keys()
        values = self._signature.complete({name: keywords.pop(name) for name in names})
        recorded = self._record(values, prints)
        try:
            yield recorded
        except ValueError as error:
            raise recorded.made.explain(error, self._signature.place) from None

    def compile(
        self,
        *,
        arch: Arch,
        output: str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> Bundle:
        """Builds a bundle into the folder `output`, or else finds it in the cache."""
        with self._recorded(keywords) as recorded:
            if output is None:
                return _compile.cached("custom", arch, keywords, recorded.text)
            _compile.build(
                "custom", {**keywords, "arch": arch}, Path(output), recorded.text
            )
        return Bundle(output)

    def _split(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Takes out what a build needs."""
        names = {*self._signature.parameters, "schedule", "tile", "tuning_db"}
        return {name: keywords.pop(name) for name in keywords.keys() & names}

    def _on_bundle(self, command: str, arch: Arch, keywords: dict[str, Any]) -> str:
        bundle = self.compile(arch=arch, **self._split(keywords))
        if command == "bench":
            keywords["arch"] = arch
        with serving([self]) as environment:
            arguments = [command, str(bundle.path), *_command.flags(keywords)]
            return _command.run(arguments, environment=environment)

    def verify(self, *, arch: Arch = USUAL_ARCH, **keywords: Any) -> str:
        """Checks every plan against the reference, and returns the report.

        `size` is a value for all sizes, a list of those, or a dict with one for each.
        """
        if not isinstance(keywords.get("size"), Mapping):
            return self._on_bundle("verify", arch, keywords)
        from kernelgen.language._reference import Reference, write_trial

        signature = self._signature
        names = signature.check_sizes(keywords.pop("size")) | signature.complete(
            {n: x for n, x in keywords.items() if n in signature.parameters}
        )
        reference, seed = Reference(**self._reference), keywords.get("seed", 0)
        with tempfile.TemporaryDirectory(prefix="kernelgen-") as folder:
            write_trial(signature, reference, names, seed, Path(folder))
            files = {n: f"{folder}/{n}.safetensors" for n in ("inputs", "expected")}
            return self._on_bundle("verify", arch, dict(**keywords, **files))

    def bench(self, *, arch: str, **keywords: Any) -> str:
        return self._on_bundle("bench", arch, keywords)

    def inspect(self, *, arch: Arch = USUAL_ARCH, **keywords: Any) -> str:
        return self._on_bundle("inspect", arch, keywords)

    def tune(self, *, arch: str, **keywords: Any) -> list[dict[str, Any]]:
        """As `kernelgen.tune`. The kernel must choose a tile."""
        from kernelgen import _tune

        with self._recorded(keywords) as recorded, serving([self]) as environment:
            if not any(each["op"] == "tile" for each in recorded.made.root.body):
                raise ValueError(
                    f"{self.__name__} chooses no tile, so has nothing to tune"
                )
            with _compile.as_file(recorded.text) as file:
                return _tune.search(
                    ["custom", *file], environment, arch=arch, **keywords
                )

    @functools.cached_property
    def operator(self) -> Callable[..., Any]:
        """It as a PyTorch operator, which `torch.compile` can trace."""
        from kernelgen.torch._custom import define

        return define(self._signature, self.compile, self.__doc__)

    def __call__(self, /, *arrays: Any, **keywords: Any) -> Any:
        """Takes each In and InOut, and returns each Out.

        NumPy's arrays run in the emulator, as code for `arch`. PyTorch's tensors go
        to `operator`.
        """
        torch, signature = sys.modules.get("torch"), self._signature
        if torch and any(
            isinstance(x, torch.Tensor) for x in (*arrays, *keywords.values())
        ):
            if "arch" in keywords:
                raise TypeError(
                    "arch is for NumPy's arrays; PyTorch's tensors run on their GPU, "
                    "or in the emulator after kernelgen.torch.emulate(arch)"
                )
            return self.operator(*arrays, **keywords)
        import numpy as np

        names = [rule.name for rule in signature.given]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        listed = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        named = {name: keywords.pop(name) for name in names if name in keywords}
        tensors = listed.bind(*arrays, **named).arguments
        for name, array in tensors.items():
            if not isinstance(array, np.ndarray):
                raise TypeError(f"'{name}' is a {type(array).__name__}, not an array")
        found = signature.measure(list(tensors.values()))
        arch = keywords.pop("arch", USUAL_ARCH)
        keywords = {name: found[name] for name in signature.shown()} | keywords
        values = signature.complete(
            {n: x for n, x in keywords.items() if n in signature.parameters}
        )
        keywords |= signature.usual_scalars()
        with self._recorded(keywords, prints=True) as recorded:
            bundle = _compile.cached("custom", arch, keywords, recorded.text)
        if texts := recorded.made.prints:
            tensors[_print.TENSOR] = np.zeros(_print.CAPACITY, np.int32)
        try:
            outputs = bundle.run(**tensors, **{n: values[n] for n in signature.scalars})
        finally:
            if texts:
                _print.show(tensors[_print.TENSOR], texts)
        results = [outputs[t.name] for t in signature.results if t.role == "written"]
        return results[0] if len(results) == 1 else tuple(results) or None


def serving(
    kernels: Sequence[Kernel],
) -> contextlib.AbstractContextManager[dict[str, str]]:
    from kernelgen.language import _reference

    known = [(k._signature, _reference.Reference(**k._reference)) for k in kernels]
    return _reference.serving(known)


def kernel(**shapes: str) -> Callable[[Callable[..., None]], Kernel]:
    """Decorates a kernel. Each keyword is a tensor's type and shape: "bf16[m, k]"."""
    return lambda body: Kernel(body, shapes)


def main(given: Kernel, /, **usual: Any) -> None:
    """A command line that builds a kernel, verifies it, and prints the report."""
    import argparse

    parser = argparse.ArgumentParser(description=given.__doc__)
    parser.add_argument("--arch", default=USUAL_ARCH, help="the targets")
    parser.add_argument("--schedule", help="build only this one")
    parser.add_argument("-o", "--output", help="also write the bundle to this folder")
    for name, each in given._signature.parameters.items():
        flag: Any = {"type": each.annotation}
        if each.annotation is bool:
            flag = {"action": argparse.BooleanOptionalAction}
        parser.add_argument("--" + name.replace("_", "-"), **flag)
    keywords = usual | {
        n: x for n, x in vars(parser.parse_args()).items() if x is not None
    }
    try:
        if output := keywords.pop("output", None):
            given.compile(output=output, **keywords)
        print(given.verify(**keywords), end="")
    except (RuntimeError, TypeError, ValueError) as error:
        sys.exit(f"error: {error}")
