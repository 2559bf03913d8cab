"""Writes down what a function does, for the compiler to replay.

Nothing here knows a type, a shape or a target: the builder in C++ has those rules.
include/kernelgen/Operation/Recording.h reads what this writes.
"""

import contextlib
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any

MAX_VALUES = 100_000
MAX_DEPTH = 12

Statement = dict[str, Any]
Place = tuple[str, int]


class KernelError(ValueError):
    """A mistake in a kernel, at a line of its source."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        self.filename, self.lineno = place or here()
        source = linecache.getline(self.filename, self.lineno).strip()
        text = f"{self.filename}:{self.lineno}: {message}"
        super().__init__(f"{text}\n    {source}" if source else text)


def here() -> Place:
    """The innermost line that is not this package's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


class Block:
    def __init__(self) -> None:
        self.takes: list[int] = []
        self.body: list[Statement] = []
        self.gives: list[int] = []
        self.is_open = True

    def statements(self) -> Iterator[Statement]:
        for statement in self.body:
            yield statement
            for block in statement.get("blocks", ()):
                yield from block.statements()

    def blocks(self) -> Iterator["Block"]:
        yield self
        for statement in self.statements():
            yield from statement.get("blocks", ())

    def rename(self, old: int, new: int) -> None:
        uses = [each["in"] for each in self.statements()]
        for ids in uses + [block.gives for block in self.blocks()]:
            ids[:] = [new if each == old else each for each in ids]


class Recording:
    def __init__(self, prints: bool = False) -> None:
        self.root = Block()
        self.open = [self.root]
        self.in_grid = False
        self.places: dict[Place, int] = {}
        self.prints: list[tuple[str, str]] | None = [] if prints else None
        """If it records them: the text before and after each printed value."""
        self.integers: dict[int, str] = {}
        """What a loop carries that starts as an int of Python's, and its variable."""
        self._count = 0

    def new_id(self) -> int:
        if self._count == MAX_VALUES:
            raise KernelError(
                f"the kernel has more than {MAX_VALUES} values; Python's own loops are "
                "unrolled, so walk a long one with loop()"
            )
        self._count += 1
        return self._count - 1

    def add(
        self,
        op: str,
        operands: Sequence[int],
        results: int,
        word: str = "",
        blocks: Sequence[Block] = (),
        place: Place | None = None,
    ) -> list[int]:
        out = [self.new_id() for _ in range(results)]
        at = self.places.setdefault(place or here(), len(self.places))
        statement = {"op": op, "in": list(operands), "out": out, "at": at}
        statement |= {"word": word} if word else {}
        statement |= {"blocks": list(blocks)} if blocks else {}
        self.open[-1].body.append(statement)
        return out

    def push(self) -> Block:
        if len(self.open) > MAX_DEPTH:
            raise KernelError(f"loops and branches nest more than {MAX_DEPTH} deep")
        self.open.append(Block())
        return self.open[-1]

    def pop(self) -> None:
        self.open.pop().is_open = False

    def finish(self) -> dict[str, Any]:
        """Less the products that went into a sum, and what a branch gives in vain."""
        used = {id for each in self.root.statements() for id in each["in"]}
        used.update(id for block in self.root.blocks() for id in block.gives)

        def plain(block: Block) -> dict[str, Any]:
            body = []
            for each in block.body:
                kept = [i for i, id in enumerate(each["out"]) if id in used]
                if each["op"] == "dot" and not kept:
                    continue
                if "blocks" in each:
                    each = each | {"blocks": [plain(b) for b in each["blocks"]]}
                if each["op"] == "if":
                    each["out"] = [each["out"][i] for i in kept]
                    for branch in each["blocks"]:
                        branch["gives"] = [branch["gives"][i] for i in kept]
                body.append(each)
            return {"takes": block.takes, "body": body, "gives": block.gives}

        return plain(self.root)

    def lines(self) -> list[dict[str, Any]]:
        """Without folders, so that a bundle does not depend on where it was built."""
        return [{"file": PurePath(f).name, "line": line} for f, line in self.places]

    def _advised(self, message: str, place: Place) -> str:
        """The compiler cannot tell that a sum of floats was started at 0."""
        names = (
            self.integers[id]
            for each in self.root.statements()
            if each["at"] == self.places[place] and "blocks" not in each
            for id in each["in"]
            if id in self.integers
        )
        if "i32" in message and re.search(r"f32|bf16|fp16|float", message):
            for name in names:
                return (
                    f"'{name}' starts as an integer; if it is to hold floats, start it "
                    f"as in `{name} = 0.0`. As it is, {message}"
                )
        return message

    def explain(self, error: ValueError, fallback: Place) -> ValueError:
        """The compiler's message, with the line that it names."""
        found = re.match(r"(.+?):(\d+):(?:0: \w+:)? (.*)", str(error), re.DOTALL)
        for file, line in self.places:
            if found and found.group(1, 2) == (PurePath(file).name, str(line)):
                message = re.sub(r"^'\w+\.(\w+)' op", r"\1", found[3])
                return KernelError(self._advised(message, (file, line)), (file, line))
        return (
            KernelError(str(error), fallback) if "would spill" in str(error) else error
        )


_current: ContextVar[Recording | None] = ContextVar("recording", default=None)


def current() -> Recording:
    if (found := _current.get()) is None:
        raise KernelError("this can only be done inside a kernel")
    return found


@contextlib.contextmanager
def recording(prints: bool = False) -> Iterator[Recording]:
    made = Recording(prints)
    token = _current.set(made)
    try:
        yield made
    finally:
        _current.reset(token)
        for block in made.open:
            block.is_open = False
