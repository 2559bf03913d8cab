"""The table of what a plug-in took, what it left to the server, and why."""

import contextlib
import dataclasses
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterator

import kernelgen
from kernelgen.serving._card import Card, Left
from kernelgen.serving._settings import PARTS

_COLUMNS, _MOST_FOR_NAMES = 100, 36


@dataclasses.dataclass
class Entry:
    part: str
    layer: str
    is_taken: bool = False
    detail: str = ""
    """What the kernel is, such as its format, or else why there is none."""


class Report:
    def __init__(self, card: Card, server: str) -> None:
        self._card, self._server = card, server
        self._entries: dict[tuple[str, str], Entry] = {}

    @property
    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def note(self, part: str, layer: str, *, is_taken: bool, detail: str) -> None:
        self._entries[part, layer] = Entry(part, layer, is_taken, detail)

    @contextlib.contextmanager
    def taking(self, part: str, layer: str) -> Iterator[Entry]:
        """The layer is taken unless the body raises `Left`, which ends here."""
        entry = self._entries[part, layer] = Entry(part, layer)
        try:
            yield entry
            entry.is_taken = True
        except Left as reason:
            entry.detail = str(reason)

    def __str__(self) -> str:
        """Layers share a row if only the numbers in their names differ."""
        counts = Counter(
            (
                each.part,
                re.sub(r"(?<![^.])\d+(?![^.])", "*", each.layer),
                "kernelgen" if each.is_taken else self._server,
                each.detail,
            )
            for each in sorted(self.entries, key=lambda each: PARTS.index(each.part))
        )
        rows = [("part", "layers", "count", "runs on", "what, or why not")] + [
            (part, _shortened(layers), str(count), owner, detail)
            for (part, layers, owner, detail), count in counts.items()
        ]
        widths = [max(len(row[column]) for row in rows) + 2 for column in range(4)]
        lines = textwrap.wrap(self._title(), _COLUMNS)
        for *cells, detail in rows:
            start = "".join(map(str.ljust, cells, widths))
            starts = itertools.chain([start], itertools.repeat(" " * len(start)))
            parts = textwrap.wrap(detail, _COLUMNS - len(start)) or [""]
            lines += ((a + b).rstrip() for a, b in zip(starts, parts, strict=False))
        return "\n".join(lines)

    def _title(self) -> str:
        taken = sum(each.is_taken for each in self.entries)
        checked = "each checked there" if self._card.settings.checks else "UNCHECKED"
        return (
            f"kernelgen {kernelgen.__version__} runs {taken} of {len(self.entries)} "
            f"layers on {self._card}, {checked}"
        )


def _shortened(name: str) -> str:
    """The end of a name says most."""
    return name if len(name) <= _MOST_FOR_NAMES else "..." + name[3 - _MOST_FOR_NAMES :]
