"""The stand-ins that a kernel's function runs on."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from kernelgen.language._foreign import StandIn
from kernelgen.language._recorder import Block, KernelError, Place, current, here

Array: TypeAlias = Any
"""What a reference takes and gives: an array of NumPy's, or a tensor of PyTorch's."""
Operand: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int | slice | tuple[Value | int | slice, ...]"


def value_of(x: object) -> "Value":
    """A Python number becomes a literal."""
    if isinstance(x, Value):
        return x
    if isinstance(x, bool):
        return record("bool", word=str(int(x)))
    if isinstance(x, numbers.Integral):
        if not -(2**63) <= int(x) < 2**63:
            raise KernelError(f"{x} does not fit i64")
        return record("int", word=str(int(x)))
    if isinstance(x, numbers.Real):
        return record("float", word=repr(float(x)))
    if isinstance(x, Tensor):
        x._refuse()
    raise KernelError(f"a {type(x).__name__} is not a number or a tile")


def ids_of(operands: Sequence[object]) -> list[int]:
    values = [value_of(each) for each in operands]
    for each in values:
        if not each._block.is_open:
            raise KernelError(each._absence)
    return [each._id for each in values]


def record_all(
    op: str, *operands: object, results: int, word: str = ""
) -> list["Value"]:
    return [Value(id) for id in current().add(op, ids_of(operands), results, word)]


def record(op: str, *operands: object, word: str = "") -> "Value":
    return record_all(op, *operands, results=1, word=word)[0]


def _binary(op: str, swapped: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda a, b: record(op, b, a) if swapped else record(op, a, b)


class Value(StandIn):
    """A number or a tile that the GPU computes."""

    _absence = "this value was made inside a loop or a branch that has ended"
    _factors: tuple[object, ...] = ()
    _terms: tuple[Any, ...] = ()

    def __init__(self, id: int, block: Block | None = None) -> None:
        self._id, self._block = id, block or current().open[-1]

    def __add__(self, other: Operand) -> "Value":
        # The matrix unit adds as it multiplies.
        for product, addend in (other, self), (self, other):
            is_product = isinstance(product, Value) and product._factors
            if is_product and product._block is current().open[-1]:  # type: ignore[union-attr]
                return record("dot", *product._factors, addend)  # type: ignore[union-attr]
        total = record("add", self, other)
        total._terms = (self, other)
        return total

    def __matmul__(self, other: "Value") -> "Value":
        product = record("dot", self, other)
        product._factors = (self, other)
        return product

    __radd__ = __add__
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", True)
    __and__, __rand__ = _binary("and"), _binary("and", True)
    __or__, __ror__ = _binary("or"), _binary("or", True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", True)
    __le__, __ge__ = _binary("le"), _binary("le", True)

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        return record("eq", self, other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> "Value":
        return record("not", self)

    def __neg__(self) -> "Value":
        return record("neg", self)

    def __abs__(self) -> "Value":
        return record("abs", self)

    def __divmod__(self, other: Operand) -> tuple["Value", "Value"]:
        return self // other, self % other

    def __pow__(self, power: float) -> "Value":
        if isinstance(power, float) and abs(power) == 0.5:
            return record("sqrt" if power > 0 else "rsqrt", self)
        if not isinstance(power, int) or not 1 <= power <= 16:
            raise KernelError("a power must be 0.5, -0.5 or an integer from 1 to 16")
        return self if power == 1 else self * self ** (power - 1)

    def to(self, dtype: str) -> "Value":
        """Floats round to nearest even, but towards zero when they become integers."""
        return record("to", self, word=str(dtype))

    def view(self, dtype: str) -> "Value":
        """The same bits, as another type of their width."""
        return record("bits", self, word=str(dtype))

    @property
    def T(self) -> "Value":
        return record("transpose", self)

    def _along(self, op: str, axis: int | None, more: dict[str, NoReturn]) -> "Value":
        for name in more:
            raise KernelError(
                f"there is no {name}=, only axis=; a reduction along an axis keeps it"
            )
        if axis not in (None, 0, 1, -1):
            raise KernelError(f"axis is {axis}; a tile has the axes 0 and 1")
        return record(op, self, word="" if axis is None else str(abs(axis)))

    def sum(self, axis: int | None = None, **more: NoReturn) -> "Value":
        """The axis stays, with one element. With no axis, the result is a number."""
        return self._along("reduce_sum", axis, more)

    def max(self, axis: int | None = None, **more: NoReturn) -> "Value":
        return self._along("reduce_max", axis, more)

    def min(self, axis: int | None = None, **more: NoReturn) -> "Value":
        return self._along("reduce_min", axis, more)

    def any(self, axis: int | None = None, **more: NoReturn) -> "Value":
        return (self != 0).to("i32").max(axis, **more) > 0

    def all(self, axis: int | None = None, **more: NoReturn) -> "Value":
        return (self != 0).to("i32").min(axis, **more) > 0

    def cumsum(self, axis: int = 1, **more: NoReturn) -> "Value":
        return self._along("cumsum", axis, more)

    def __getitem__(self, _: object) -> NoReturn:
        raise KernelError(
            "a tile cannot be indexed; turn a row into a column with .T, and pick "
            "elements with where()"
        )

    def __setitem__(self, *_: object) -> NoReturn:
        raise KernelError("a tile cannot be assigned to; make a new one with where()")

    def __len__(self) -> NoReturn:
        raise KernelError("a tile has no len(); a span has .length")

    def __rpow__(self, _: object) -> NoReturn:
        raise KernelError("a power must be Python's own number; use kl.exp2 or kl.exp")

    def __round__(self, _: object = None) -> NoReturn:
        raise KernelError("there is no round(); write kl.floor(x + 0.5)")

    def __pos__(self) -> "Value":
        return self

    def __bool__(self) -> NoReturn:
        ids_of([self])
        raise KernelError(
            "only the GPU knows this condition; to branch on it, a function must be "
            "decorated with kernel or function"
        )

    def __index__(self) -> NoReturn:
        ids_of([self])
        raise KernelError(
            "Python needs a number here, but only the compiler or the GPU knows this"
        )

    def __int__(self) -> NoReturn:
        ids_of([self])
        raise KernelError("Python does not know this number; write x.to(kl.i32)")

    def __float__(self) -> NoReturn:
        ids_of([self])
        raise KernelError(
            "Python does not know this number; write x.to(kl.f32) for float(x), and "
            "kl.exp(x) for math.exp(x) and the like"
        )

    def __format__(self, _: str) -> NoReturn:
        raise KernelError("give print() a value as an argument, and not in a string")


class Span(Value):
    """Consecutive indices. In arithmetic it is the row of them."""

    def __init__(self, id: int, start: "Value | int", length: "Value | int") -> None:
        super().__init__(id)
        self.start, self.length = start, length

    @property
    def stop(self) -> "Value | int":
        """The start plus the length, even where the last indices select nothing."""
        return self.start + self.length


def span(start: Value | int, length: Value | int, *limit: Value | int) -> Span:
    """`length` indices from `start` on."""
    return Span(record("span", start, length, *limit)._id, start, length)


class Tensor(StandIn):
    """An argument in memory. Indexing it reads or writes a tile."""

    def __init__(self, name: str, dtype: str, extents: Sequence[str]) -> None:
        self.name, self.dtype, self._extents = name, dtype, extents
        self.shape: tuple[Value | int, ...] = tuple(
            int(e) if e.isdecimal() else record("size", word=e) for e in extents
        )

    def _indices(self, given: Index) -> list[Value | int]:
        listed = list(given) if isinstance(given, tuple) else [given]
        if len(listed) > len(self.shape):
            axes = "1 axis" if len(self.shape) == 1 else f"{len(self.shape)} axes"
            raise KernelError(
                f"'{self.name}' has {axes}, and is given {len(listed)} indices"
            )
        listed += [slice(None)] * (len(self.shape) - len(listed))
        for x, extent in zip(listed, self._extents, strict=True):
            if not isinstance(x, slice) or extent.isdecimal():
                continue
            if x.stop is None and not isinstance(x.start, Value):
                size = extent if extent.isidentifier() else "each size in it"
                raise KernelError(
                    f"this takes a whole axis of '{self.name}', whose extent {extent} "
                    f"only a call knows; make {size} an int parameter, or walk the "
                    "axis with kl.loop"
                )
        return [_index(x, extent) for x, extent in zip(listed, self.shape, strict=True)]

    def __getitem__(self, index: Index) -> Value:
        return record("load", *self._indices(index), word=self.name)

    def __setitem__(self, index: Index, value: Operand) -> None:
        record_all("store", value, *self._indices(index), results=0, word=self.name)

    def atomic_add(self, index: Index, value: Operand) -> None:
        """Adds by element, whatever other workgroups add there."""
        indices = self._indices(index)
        record_all("atomic_add", value, *indices, results=0, word=self.name)

    def fetch_add(self, index: Index, amount: Value | int) -> Value:
        """Adds to one i32, once for the workgroup, and gives what it was."""
        return record("fetch_add", amount, *self._indices(index), word=self.name)

    def _lack(self, name: str) -> str:
        return f"'{self.name}' is a whole tensor; index it to get a tile"

    def _refuse(self, *_: object) -> NoReturn:
        raise KernelError(self._lack(""))

    def __len__(self) -> NoReturn:
        raise KernelError(f"a tensor has no len(); write {self.name}.shape[0]")

    __iter__ = __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __neg__ = __pow__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __abs__ = __float__ = _refuse


def _index(given: Any, extent: Value | int) -> Value | int:
    ends = (given.start, given.stop) if isinstance(given, slice) else (given,)
    if any(isinstance(end, int) and end < 0 for end in ends):
        raise KernelError("an index does not count from the end; subtract from shape")
    if not isinstance(given, slice):
        return value_of(given)
    if given.step is not None:
        raise KernelError("a slice takes no step; multiply a span instead")
    start: Any = 0 if given.start is None else given.start
    stop = extent if given.stop is None else given.stop
    if isinstance(stop, Value) and stop._terms and stop._terms[0] is start:
        length = stop._terms[1]
        if isinstance(length, int) and length.bit_count() == 1:
            return span(start, length)
        return span(start, length, stop)
    return span(start, stop - start, stop)


class In(Tensor):
    """A tensor that the kernel only reads."""


class Out(Tensor):
    """One whose every element the kernel writes. It starts as anything."""

    def __init__(self, name: str, dtype: str, extents: Sequence[str]) -> None:
        super().__init__(name, dtype, extents)
        self._reads: dict[int, Index] = {}
        self._updates: list[Place] = []
        self._is_set = False

    def __getitem__(self, index: Index) -> Value:
        value = super().__getitem__(index)
        self._reads[value._id] = index
        return value

    def __setitem__(self, index: Index, value: Operand) -> None:
        # In `out[i] += x`, one object indexes the read and the write.
        if any(
            isinstance(value, Value)
            and last["out"] == [value._id]
            and last["op"] != "where"
            and any(self._reads.get(id) is index for id in last["in"])
            for last in current().open[-1].body[-1:]
        ):
            self._updates.append(here())
        else:
            self._is_set = True
        super().__setitem__(index, value)

    def _check(self) -> None:
        """An update is sound only if something else gives it a start."""
        if self._updates and not self._is_set:
            raise KernelError(
                f"'{self.name}' is Out, and so starts as anything; to update it, make "
                "it InOut",
                self._updates[0],
            )


class InOut(Tensor):
    """One that the kernel updates."""


class Scratch(Tensor):
    """Workspace, which one grid writes for a later one. No caller sees it."""
