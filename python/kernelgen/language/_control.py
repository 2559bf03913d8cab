"""Loops and branches. _rewrite.py turns Python's own into calls of these.

Whatever Python can decide, it does, and nothing is recorded. Otherwise the body runs
once, into a block, and the variables that it assigns become what the block takes and
gives.
"""

import builtins
import functools
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from kernelgen.language import _print
from kernelgen.language._recorder import Block, KernelError, current, here
from kernelgen.language._values import Span, Value, ids_of, record, value_of

Extent = Value | int
Obstacle = tuple[str, int] | None
"""The first statement of a body that only Python can run, and its line."""


class Walk:
    """What `grid`, `loop` and `stream` give, for a `for` statement."""

    def __init__(
        self,
        op: str,
        extents: Sequence[Extent],
        by: Extent | Sequence[Extent],
        start: Extent = 0,
        word: str = "",
        position: Callable[[Value], Value] | None = None,
    ) -> None:
        steps: list[Any] = list(by) if isinstance(by, tuple | list) else [by]
        if not extents or len(steps) > len(extents):
            raise KernelError(f"{op}() needs an extent for each length in by")
        self.op, self.start, self.word, self.position = op, start, word, position
        padded: list[Any] = [None] * (len(extents) - len(steps))
        self.axes = list(zip(extents, padded + steps, strict=True))

    def __iter__(self) -> Iterator[Any]:
        raise KernelError(
            f"{self.op}() must stand alone in a for statement, in a function that is "
            "decorated with kernel or function"
        )


def grid(
    *extents: Extent, by: Extent | Sequence[Extent] = (), growing: bool = False
) -> Walk:
    """Every combination of positions, each for some workgroup, in no order.

    `by` cuts the last extents into spans of those lengths. With `growing`, later
    positions of the last extent take longer, and are started first.
    """
    return Walk("grid", extents, by, word="growing" * growing)


def loop(
    *extents: Extent, by: Extent | Sequence[Extent] = (), start: Extent = 0
) -> Walk:
    """The same, in order and in this workgroup. The last extent begins at `start`."""
    return Walk("loop", extents, by, start)


def stream(
    *extents: Extent, by: Extent | Sequence[Extent] = (), start: Extent = 0
) -> Walk:
    """A loop that runs backwards, and fetches its products' operands steps ahead."""
    return Walk("stream", extents, by, start)


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [tree]


def _rebuilt(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _rebuilt(branch, leaves) for key, branch in tree.items()}
    if not isinstance(tree, tuple | list):
        return next(leaves)
    branches = [_rebuilt(branch, leaves) for branch in tree]
    return getattr(type(tree), "_make", type(tree))(branches)


def _is_number(x: Any) -> bool:
    return x._block.is_open if isinstance(x, Value) else isinstance(x, numbers.Real)


def _outline(tree: Any) -> str:
    """Equal for two values if they differ only in numbers and tiles."""
    marks = (
        "" if _is_number(x) else x if isinstance(x, str) else id(x)
        for x in _leaves(tree)
    )
    return repr(_rebuilt(tree, marks))


def _absent(why: str) -> Value:
    ended = Block()
    ended.is_open = False
    value = Value(-1, ended)
    value._absence = why
    return value


class _Construct:
    def __init__(self, names: Sequence[str], obstacle: Obstacle) -> None:
        self.is_recorded = False
        self._names, self._obstacle, self._place = names, obstacle, here()

    def _begin(self, variables: dict[str, Any]) -> None:
        self.is_recorded = True
        if self._obstacle:
            what, line = self._obstacle
            raise KernelError(
                f"{what} cannot be in a loop or a branch that the GPU decides",
                (self._place[0], line),
            )
        self._before = self._assigned(variables)
        self._containers = [
            (name, x, _leaves(x))
            for name, x in variables.items()
            if isinstance(x, list | dict)
        ]

    def _assigned(self, variables: dict[str, Any]) -> list[Any]:
        return [variables[n] if n in variables else self._lost(n) for n in self._names]

    def _lost(self, name: str) -> Value:
        return _absent(
            f"'{name}' has no value here; give it one before line {self._place[1]}, "
            "of the kind that it gets there"
        )

    def _check_containers(self) -> None:
        for name, container, leaves in self._containers:
            if list(map(id, _leaves(container))) != list(map(id, leaves)):
                raise KernelError(
                    f"'{name}' changes in a body that Python runs only once; assign to "
                    "it or to its elements instead",
                    self._place,
                )


def _variables() -> dict[str, Any]:
    """Of the function that called this one's caller."""
    return dict(sys._getframe(2).f_locals)


class _Loop(_Construct):
    def _open(self, carries: bool = True) -> tuple[Block, list[Any]]:
        """Starts a block that takes every number in the variables."""
        block = current().push()
        leaves = _leaves(self._before)
        named = zip(self._names, self._before, strict=True)
        owners = [name for name, tree in named for _ in _leaves(tree)]
        for i, leaf in enumerate(leaves):
            if carries and _is_number(leaf):
                block.takes.append(current().new_id())
                if isinstance(leaf, int) or (
                    isinstance(leaf, Value) and leaf._id in current().integers
                ):
                    current().integers[block.takes[-1]] = owners[i]
                leaves[i] = Value(block.takes[-1])
        return block, _rebuilt(self._before, iter(leaves))

    def _inits(self) -> list[int]:
        return ids_of(list(filter(_is_number, _leaves(self._before))))

    def _close(
        self,
        variables: dict[str, Any],
        op: str,
        operands: list[int],
        inits: list[int],
        blocks: list[Block],
    ) -> list[Any]:
        self._check_containers()
        after, body = self._assigned(variables), blocks[-1]
        is_new = [isinstance(x, Value) and not _is_number(x) for x in self._before]
        for name, old, now, new in zip(
            self._names, self._before, after, is_new, strict=True
        ):
            if new:
                continue
            if _outline(old) != _outline(now):
                raise KernelError(
                    f"'{name}' changes in this loop, in more than numbers and tiles",
                    self._place,
                )
            body.gives += ids_of(list(filter(_is_number, _leaves(now))))
        current().pop()

        # What a trip leaves as it is, is not carried.
        first = len(body.takes) - len(inits)
        stays = [a == b for a, b in zip(body.takes[first:], body.gives, strict=True)]
        for i in reversed([i for i, stay in enumerate(stays) if stay]):
            del body.gives[i]
            for block in blocks:
                block.rename(block.takes.pop(first + i), inits[i])
            del inits[i]
        out = current().add(op, operands + inits, len(inits), "", blocks, self._place)
        results, kept = map(Value, out), iter(stays)
        leaves = [
            x if not _is_number(x) or next(kept) else next(results)
            for x in _leaves(self._before)
        ]
        return _rebuilt(self._before, iter(leaves))  # type: ignore[no-any-return]


class For(_Loop):
    def __init__(
        self, items: Iterable[Any], names: Sequence[str], obstacle: Obstacle
    ) -> None:
        super().__init__(names, obstacle)
        self._items = items
        if isinstance(items, Walk):
            self._begin(_variables())

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(walk := self._items, Walk):
            return iter(walk)
        self._walk = walk
        lengths = [(extent, 0 if by is None else by) for extent, by in walk.axes]
        self._operands = ids_of([walk.start, *_leaves(lengths)])
        self._firsts = [] if walk.op == "grid" else self._inits()
        self._block, self.entered = self._open(carries=walk.op != "grid")
        current().in_grid |= walk.op == "grid"
        takes, positions = [], []
        for _, by in walk.axes:
            takes.append(current().new_id())
            positions.append(Value(takes[-1]))
            if by is not None:
                takes.append(current().new_id())
                positions[-1] = Span(takes[-1], positions[-1], by)
        self._block.takes[:0] = takes
        if walk.position:
            return iter([walk.position(positions[0])])
        return iter([tuple(positions) if len(positions) > 1 else positions[0]])

    def leave(self) -> list[Any]:
        op, blocks = self._walk.op, [self._block]
        if op != "grid":
            return self._close(_variables(), op, self._operands, self._firsts, blocks)
        self._check_containers()
        after = self._assigned(_variables())
        current().pop()
        current().in_grid = False
        current().add(op, self._operands, 0, self._walk.word, blocks, self._place)
        why = "'{}' was assigned in a grid that has ended; pass it on in a tensor"
        return [
            old if old is now else _absent(why.format(name))
            for name, old, now in zip(self._names, self._before, after, strict=True)
        ]


class While(_Loop):
    """Python runs the trips whose condition it knows, and the GPU the rest."""

    def mark(self) -> int:
        return len(current().open[-1].body)

    def holds(self, mark: int, condition: Any) -> bool:
        if isinstance(condition, Value):
            # The loop tests it again, and it may have taken a turn at a counter.
            del current().open[-1].body[mark:]
            self._begin(_variables())
        return not self.is_recorded and bool(condition)

    def enter(self) -> list[Any]:
        self._firsts = self._inits()
        self._test, entered = self._open()
        return entered

    def test(self, condition: Any) -> list[Any]:
        self._test.gives = ids_of([condition])
        current().pop()
        self._body, entered = self._open()
        return entered

    def leave(self) -> list[Any]:
        blocks = [self._test, self._body]
        return self._close(_variables(), "while", [], self._firsts, blocks)


class If(_Construct):
    def __init__(
        self, condition: Any, names: Sequence[str], obstacle: Obstacle
    ) -> None:
        super().__init__(names, obstacle)
        if isinstance(condition, Value):
            self._condition = ids_of([condition])
            self._begin(_variables())
        self.takes_then = self.is_recorded or bool(condition)
        self.takes_else = self.is_recorded or not self.takes_then

    def enter(self) -> list[Any]:
        current().push()
        return _rebuilt(self._before, iter(_leaves(self._before)))  # type: ignore[no-any-return]

    def switch(self) -> list[Any]:
        self._first = self._assigned(_variables())
        self._outlines = list(map(_outline, self._first))
        self._then = current().open[-1]
        current().pop()
        return self.enter()

    def leave(self) -> list[Any]:
        self._check_containers()
        second, other = self._assigned(_variables()), current().open[-1]
        pairs = [
            list(zip(_leaves(a), _leaves(b), strict=True))
            if outline == _outline(b)
            else None
            for a, b, outline in zip(self._first, second, self._outlines, strict=True)
        ]

        def differ(a: Any, b: Any) -> bool:
            if isinstance(a, Value) or isinstance(b, Value):
                return a is not b
            return isinstance(a, numbers.Real) and repr(a) != repr(b)

        given = [pair for each in pairs for pair in each or () if differ(*pair)]
        other.gives = ids_of([b for _, b in given])
        current().pop()
        self._then.is_open = True
        current().open.append(self._then)
        self._then.gives = ids_of([a for a, _ in given])
        current().pop()
        blocks = [self._then, other]
        out = current().add("if", self._condition, len(given), "", blocks, self._place)
        results = map(Value, out)
        return [
            self._lost(name)
            if each is None
            else _rebuilt(tree, (next(results) if differ(a, b) else a for a, b in each))
            for name, tree, each in zip(self._names, second, pairs, strict=True)
        ]


def _truth(x: Any) -> Any:
    return x != 0 if isinstance(x, Value) else bool(x)


def _regardless(operand: Callable[[], Any]) -> Any:
    """The GPU computes what Python might skip, which must then change nothing."""

    def count() -> int:
        ops = ("store", "atomic_add", "fetch_add", "print")
        return sum(each["op"] in ops for each in current().open[-1].statements())

    before, result = count(), operand()
    if count() != before:
        raise KernelError("both sides are computed here; write under an if statement")
    return result


def both(a: Any, b: Callable[[], Any]) -> Any:
    return _truth(a) & _truth(_regardless(b)) if isinstance(a, Value) else a and b()


def either(a: Any, b: Callable[[], Any]) -> Any:
    return _truth(a) | _truth(_regardless(b)) if isinstance(a, Value) else a or b()


def negate(a: Any) -> Any:
    return a == 0 if isinstance(a, Value) else not a


def asserted(condition: Any) -> Any:
    if isinstance(condition, Value):
        raise KernelError(
            "assert runs while the kernel is built, when this is not yet known; assert "
            "on an int parameter, or check it before the call"
        )
    return condition


def choose(condition: Any, a: Callable[[], Any], b: Callable[[], Any]) -> Any:
    if isinstance(condition, Value):
        return record("where", _truth(condition), _regardless(a), _regardless(b))
    return a() if condition else b()


def chain(
    first: Any, *links: tuple[Callable[[Any, Any], Any], Callable[[], Any]]
) -> Any:
    """a < b < c."""
    (compare, operand), *rest = links
    second = operand()
    result = compare(first, second)
    return both(result, lambda: chain(second, *rest)) if rest else result


def _range(*ends: Any) -> Any:
    if not any(isinstance(end, Value) for end in ends):
        return range(*ends)
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    # With no negation, a count that follows from sizes is one that `verify` knows.
    count = 0 - (start - stop) // step
    return Walk("loop", [count], (), position=lambda i: i * step + start)


def _extreme(op: str, *given: Any, **keywords: Any) -> Any:
    if len(given) == 1 and not isinstance(given[0], Value):
        given = (list(given[0]),)
    items = given[0] if len(given) == 1 and isinstance(given[0], list) else given
    if not any(isinstance(each, Value) for each in items):
        return getattr(builtins, op)(*given, **keywords)
    if keywords or (len(given) == 1 and items is given):
        raise KernelError(
            f"{op}() compares its arguments; a tile has the method .{op}()"
        )
    return functools.reduce(lambda a, b: record(op, a, b), map(value_of, items))


_BUILTINS: dict[str, Callable[..., Any]] = {
    "range": _range,
    "min": functools.partial(_extreme, "min"),
    "max": functools.partial(_extreme, "max"),
    "print": _print.record_print,
}


def builtin(name: str, found: Any) -> Any:
    """Ours, unless the user has given that name another meaning."""
    return _BUILTINS[name] if found is getattr(builtins, name) else found
