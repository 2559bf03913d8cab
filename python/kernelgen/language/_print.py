"""`print` in a kernel. Replay::print writes the records that this reads."""

import warnings
from collections.abc import Sequence
from typing import Any

from kernelgen.language._recorder import current
from kernelgen.language._values import Value, record_all

TENSOR = "printed"
CAPACITY = 1 << 20
_HEADER = 5


def record_print(*items: object, sep: str = " ", end: str = "\n") -> None:
    recording = current()
    if not recording.in_grid and not any(isinstance(x, Value) for x in items):
        return print(*items, sep=sep, end=end)
    if (texts := recording.prints) is None:
        return None
    for index, item in enumerate(items or ("",)):
        after = end if index + 1 >= len(items) else sep
        is_value = isinstance(item, Value)
        record_all("print", item if is_value else 0, results=0, word=str(len(texts)))
        texts.append(
            ("{}" if is_value else "", after if is_value else f"{item}{after}")
        )
    return None


def show(words: Any, texts: Sequence[tuple[str, str]]) -> None:
    """In the order of the grid's items, which is not the one that they ran in."""
    pieces, at = [], 1
    while at + _HEADER < len(words) and words[at + 4] > 0:
        item, index, kind, rows, cols = map(int, words[at : at + _HEADER])
        count, at = max(rows, 1) * cols, at + _HEADER
        data, at = words[at : at + count], at + count
        data = (data, data.view("float32"), data != 0)[kind]
        value = (
            data[0] if rows == 0 else data if rows == 1 else data.reshape(rows, cols)
        )
        pieces.append((item, texts[index][0].format(str(value)) + texts[index][1]))
    print("".join(text for _, text in sorted(pieces, key=lambda x: x[0])), end="")
    if at <= words[0] or words[0] < 0:
        warnings.warn(f"a call prints at most {CAPACITY} numbers", stacklevel=4)
