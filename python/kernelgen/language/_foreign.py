"""What a stand-in says when it is taken for an array of NumPy's or PyTorch's."""

import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from kernelgen.language._recorder import KernelError

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_INSTEAD = {
    "argmax": "write kl.where(tile == tile.max(1), cols, n).min(1)",
    "argmin": "write kl.where(tile == tile.min(1), cols, n).min(1)",
    "astype": "write .to(dtype)",
    "float": "write .to(kl.f32)",
    "mean": "divide its sum()",
    "maximum": "write max(a, b)",
    "minimum": "write min(a, b)",
    "abs": "write abs(x)",
    "absolute": "write abs(x)",
}
_CAPTURED = (
    "an array or a tensor from outside cannot meet a value of the GPU's; a kernel "
    "takes one as an In, and a function of elements captures only numbers"
)


class KernelAttributeError(KernelError, AttributeError):
    """So that hasattr() still answers."""


def _advice(name: str) -> str:
    from kernelgen import language

    if name in language.__all__:
        return f"write kl.{name}"
    return _INSTEAD.get(name, "the manual lists what there is, under Arithmetic")


def _refuse_call(library: str, name: str) -> NoReturn:
    raise KernelError(
        f"{library}'s {name}() cannot take a value of the GPU's; {_advice(name)}"
    )


class StandIn:
    def _lack(self, name: str) -> str:
        return f"a tile or a number has no .{name}; {_advice(name)}"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_"):
                raise AttributeError(name)
            raise KernelAttributeError(self._lack(name))

    def __array_ufunc__(self, ufunc: Any, method: str, *given: Any, **more: Any) -> Any:
        """NumPy's numbers also come here with their operators."""
        if ufunc.__name__ not in _OPERATORS or method != "__call__" or more:
            _refuse_call("NumPy", ufunc.__name__)
        if any(getattr(x, "ndim", 0) for x in given):
            raise KernelError(_CAPTURED)
        operands = (x.item() if hasattr(x, "item") else x for x in given)
        return _OPERATORS[ufunc.__name__](*operands)

    def __array_function__(self, function: Any, *_: object) -> NoReturn:
        _refuse_call("NumPy", function.__name__)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise KernelError(_CAPTURED)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, given: Any = (), *__: object
    ) -> NoReturn:
        if given and not isinstance(given[0], StandIn | numbers.Real):
            raise KernelError(_CAPTURED)
        _refuse_call("PyTorch", function.__name__)
