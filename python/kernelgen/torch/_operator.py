"""Makes a function a PyTorch operator that is cheap to call."""

import functools
import inspect
import numbers
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from kernelgen import Bundle
from kernelgen.torch._launch import _is_rehearsal
from kernelgen.torch._replay import Recorder

_P = ParamSpec("_P")
_R = TypeVar("_R")

_LIBRARY = torch.library.Library("kernelgen", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
_ACCEPTED: dict[type, Any] = {
    Tensor: Tensor | np.ndarray,
    int: numbers.Integral | torch.SymInt,
    float: numbers.Real | torch.SymFloat,
}
_ORDINARY = {Tensor, torch.nn.Parameter, type(None), bool, int, float, str, torch.dtype}

# Every tracer, transform and dispatch mode adds a key of its own to these.
_included_keys = torch._C._dispatch_tls_local_include_set
_USUAL_KEYS = (
    torch._C.DispatchKeySet(torch._C.DispatchKey.BackendSelect)
    .add(torch._C.DispatchKey.ADInplaceOrView)
    .raw_repr()
)


def operator(
    function: Callable[_P, _R], mutates: Sequence[str] = ()
) -> Callable[_P, _R]:
    """Registers a function of tensors, then keywords, that is its own fake too.

    PyTorch's dispatcher takes longer than a launch, so a call that nothing watches
    goes around it. One like an earlier call goes around the function too, which must
    keep the rules in _replay.py.
    """
    recorder = Recorder(function, mutates)
    replay = recorder.cache.replay
    op = _register(function, mutates, recorder)
    signature = inspect.signature(function)

    @functools.cache
    def is_ordinary(keywords: tuple[str, ...], *types: type) -> bool:
        count = len(types) - len(keywords)
        named = dict(zip(keywords, types[count:], strict=True))
        for name, given in signature.bind(*types[:count], **named).arguments.items():
            _check_type(signature.parameters[name], given)
        return _ORDINARY.issuperset(types)

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        if "bundle" in kwargs:
            kwargs["bundle"] = _folder(kwargs["bundle"])
        if torch.compiler.is_compiling():
            return op(*args, **kwargs)
        is_direct = _is_unwatched(args, kwargs)
        if is_direct and (result := replay(args, kwargs)) is not NotImplemented:
            return result
        if not is_ordinary(tuple(kwargs), *map(type, (*args, *kwargs.values()))):
            return _call_converting(op, args, kwargs)
        if not is_direct:
            return op(*args, **kwargs)
        try:
            return recorder.run(args, kwargs)
        except RuntimeError:
            _check_layouts(signature.bind(*args, **kwargs).arguments)
            raise

    return call


def _is_unwatched(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return not (
        _included_keys().raw_repr() & ~_USUAL_KEYS
        or torch._C._is_torch_function_mode_enabled()
        or _is_rehearsal.get()
        or _is_differentiated(args, kwargs)
    )


def _register(
    function: Callable[..., Any], mutates: Sequence[str], recorder: Recorder
) -> Any:
    name, replay = function.__name__, recorder.cache.replay
    schema = torch.library.infer_schema(function, mutates_args=mutates, op_name=name)
    _LIBRARY.define(schema, tags=_TAGS)
    op = getattr(torch.ops.kernelgen, name).default

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = NotImplemented if _is_rehearsal.get() else replay(args, kwargs)
        return recorder.run(args, kwargs) if result is NotImplemented else result

    def below_autograd(*args: Any, **kwargs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*args, **kwargs)

    def autograd(*args: Any, **kwargs: Any) -> Any:
        # A second pass through the dispatcher would double the call's cost.
        is_direct = _is_unwatched(args, kwargs)
        if is_direct and (result := replay(args, kwargs)) is not NotImplemented:
            return result
        run = functools.partial(below_autograd, **kwargs)
        if _is_differentiated(args, kwargs):
            # The gradient would pass through an updated tensor as if it were not.
            for argument, x in zip(op._schema.arguments, args, strict=False):
                if argument.name in mutates and x is not None and x.requires_grad:
                    raise NotImplementedError(
                        f"kernelgen's {name} is forward only, and updates "
                        f"'{argument.name}', which requires a gradient"
                    )
            return _ForwardOnly.apply(name, run, *args)
        return run(*args)

    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, autograd, "Autograd")
    torch.library.register_fake(op, function, lib=_LIBRARY)
    return op


def _folder(bundle: object) -> object:
    if isinstance(bundle, Bundle):
        return str(bundle.path)
    return str(bundle) if isinstance(bundle, Path) else bundle


def _check_type(parameter: inspect.Parameter, given: type) -> None:
    wanted = typing.get_args(parameter.annotation) or (parameter.annotation,)
    fits = any(issubclass(given, _ACCEPTED.get(each, each)) for each in wanted)
    # Python's True is an integer, but to the compiler it is a flag without a value.
    if not fits or (given is bool and bool not in wanted):
        is_formula = parameter.name == "epilogue" or parameter.name.endswith("_fn")
        advice = ", which kernelgen.language.formula gives" if is_formula else ""
        raise TypeError(
            f"'{parameter.name}' has type {given.__name__}; "
            f"it must be {wanted[0].__name__}{advice}"
        )


def _check_layouts(arguments: dict[str, Any]) -> None:
    for name, x in arguments.items():
        if isinstance(x, Tensor) and (x.is_nested or x.layout != torch.strided):
            kind = "nested" if x.is_nested else x.layout
            raise TypeError(f"'{name}' is {kind}; it must be dense") from None


def _is_differentiated(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return forward_ad._current_level >= 0 or (  # type: ignore[no-any-return]
        torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs)
    )


class _ForwardOnly(torch.autograd.Function):  # type: ignore[misc]
    """The refusal is an operator, so that tracing a backward does not raise it."""

    @staticmethod
    def forward(ctx: Any, name: str, run: Callable[..., Any], *tensors: Any) -> Any:
        ctx.operator = name
        ctx.inputs = [None if x is None else (x.shape, x.dtype) for x in tensors]
        return run(*tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        refusal = torch.ops.kernelgen._refuse_backward(gradients, ctx.operator)
        results = (
            refusal.to(like[1]).expand(like[0]) if needed else None
            for needed, like in zip(ctx.needs_input_grad[2:], ctx.inputs, strict=True)
        )
        return None, None, *results


def _refuse_backward(gradients: list[Tensor], name: str) -> Tensor:
    raise NotImplementedError(f"kernelgen's {name} is forward only: it has no gradient")


_LIBRARY.define("_refuse_backward(Tensor[] gradients, str name) -> Tensor", tags=_TAGS)
_LIBRARY.impl("_refuse_backward", _refuse_backward, "CompositeExplicitAutograd")
_LIBRARY.impl("_refuse_backward", lambda each, _: each[0].new_empty(()), "Meta")


def _call_converting(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """If any input is a NumPy array, so are the results."""
    if not any(isinstance(value, np.ndarray) for value in (*args, *kwargs.values())):
        return op(*args, **kwargs)
    names = (argument.name for argument in op._schema.arguments)
    given = dict(zip(names, args, strict=False)) | kwargs
    converted = {name: _from_numpy(name, value) for name, value in given.items()}
    result = op(**converted)
    for argument in op._schema.arguments:
        array = given.get(argument.name)
        if argument.is_write and isinstance(array, np.ndarray):
            array[...] = _to_numpy(converted[argument.name])
    if isinstance(result, Tensor):
        return _to_numpy(result)
    return result and tuple(map(_to_numpy, result))


def _from_numpy(name: str, value: Any) -> Any:
    """Goes by way of integers, as PyTorch knows none of ml_dtypes' types."""
    if not isinstance(value, np.ndarray):
        return value
    dtype = getattr(torch, value.dtype.name, None)
    if not (isinstance(dtype, torch.dtype) and value.dtype.isnative):
        raise TypeError(f"'{name}' has type {value.dtype}, which PyTorch lacks")
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"'{name}' has a mask, which the kernels would not see")
    bits = np.require(np.atleast_1d(value), requirements=["C", "W"]).view(np.uint8)
    return torch.from_numpy(bits).view(dtype).view(value.shape)


def _to_numpy(tensor: Tensor) -> Any:
    import ml_dtypes

    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()
