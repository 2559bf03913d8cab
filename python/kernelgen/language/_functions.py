"""What a kernel can call, beside operators."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from kernelgen.language._recorder import KernelError, current, recording
from kernelgen.language._rewrite import function
from kernelgen.language._values import Operand, Value, ids_of, record, record_all

Size = Value | int

bf16, fp16, f32, i8, i32, i64 = "bf16", "fp16", "f32", "i8", "i32", "i64"


def full(rows: Size, cols: Size, value: Operand, dtype: str = f32) -> Value:
    """A tile of one value. Each extent is a length, or a span of that length."""
    return record("full", rows, cols, record("to", value, word=dtype))


def zeros(rows: Size, cols: Size, dtype: str = f32) -> Value:
    return full(rows, cols, 0, dtype)


def where(condition: Value | bool, a: Operand, b: Operand) -> Value:
    return record("where", condition, a, b)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    return record("fma", a, b, c)


def _unary(op: str) -> Callable[[Operand], Value]:
    return lambda x: record(op, x)


exp2, log2, sqrt, rsqrt = map(_unary, ("exp2", "log2", "sqrt", "rsqrt"))
floor, tanh, sigmoid, gelu = map(_unary, ("floor", "tanh", "sigmoid", "gelu"))


def exp(x: Operand) -> Value:
    return exp2(x * math.log2(math.e))


def log(x: Operand) -> Value:
    return log2(x) * math.log(2)


def silu(x: Operand) -> Value:
    return sigmoid(x) * x


def relu(x: Operand) -> Value:
    """Unlike max(x, 0), it keeps a NaN."""
    return where(x < 0, 0, x)


BARRIER = "barrier_counter"


def barrier() -> None:
    """What this workgroup has written so far, it can then read or write again."""
    # A turn at a counter orders memory, even at one that is out of bounds.
    record("fetch_add", 0, 1, word=BARRIER)


class Tile(NamedTuple):
    """The extents that a schedule chooses."""

    m: Value
    n: Value
    k: Value


def _tile(kind: str, *sizes: Size) -> Tile:
    made = current()
    if len(made.open) > 1 or any(each["op"] == "tile" for each in made.root.body):
        raise KernelError("a kernel chooses one tile, outside its loops and branches")
    return Tile(*record_all("tile", *sizes, results=3, word=kind))


def tile(m: int, n: int = 1, k: int = 1) -> Tile:
    """These extents, unless a schedule or tuning gives others."""
    return _tile("", m, n, k, 0)


def gemm_tile(m: Size, n: Size, k: Size, dtype: str, flops: Size | None = None) -> Tile:
    """The target's tile for a product of [m, k] and [k, n].

    `flops` are those of a whole call, by which `bench` and `tune` estimate its time.
    """
    return _tile(f"gemm:{dtype}", m, n, k, 2 * m * n * k if flops is None else flops)


def attention_tile(queries: Size, width: Size, dtype: str, flops: Size) -> Tile:
    """The target's queries, keys and columns of values, for heads of that width."""
    return _tile(f"attention:{dtype}", queries, width, 0, flops)


class OnlineSoftmax(NamedTuple):
    """softmax(scale * scores) @ values, for scores that come a few columns at a time.

    `dtype` is that of the values. The scale must be above 0, or all is NaN.
    """

    dtype: str
    scale: Operand = 1.0
    state: tuple[Operand, ...] = (-3.4028234663852886e38, 0.0, 0.0)

    def add(self, scores: Value, values: Value) -> "OnlineSoftmax":
        operands = self.scale, *self.state, scores, values
        state = record_all("softmax", *operands, results=3, word=self.dtype)
        return self._replace(state=tuple(state))

    def _finish(self) -> list[Value]:
        operands = self.scale, *self.state
        return record_all("softmax_result", *operands, results=2, word=self.dtype)

    def result(self) -> Value:
        """A row whose scores were all -inf gives zeros."""
        return self._finish()[0]

    def log_sum_exp(self) -> Value:
        return self._finish()[1]


def formula(given: Callable[..., Any]) -> str:
    """Records a function of elements, for one of our own kernels to apply."""
    import inspect

    listed = inspect.signature(given).parameters.values()
    with recording() as made:
        arguments = [Value(made.new_id()) for p in listed if p.default is p.empty]
        made.root.takes = ids_of(arguments)
        code = getattr(given, "__code__", None)
        result = (function(given) if code else given)(*arguments)
        for each in made.root.body:
            if each["op"] in ("if", "while"):
                raise KernelError(
                    "a function of elements cannot branch; write `a if c else b`",
                    list(made.places)[each["at"]],
                )
        made.root.gives = ids_of([result])
    return json.dumps(made.finish() | {"lines": made.lines()}, separators=(",", ":"))
