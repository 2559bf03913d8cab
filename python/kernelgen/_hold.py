"""Keeps an entry of the cache from being evicted while any process uses it.

Users share a lock on a file in the entry, and an eviction needs that lock for itself.
The file's time says when the entry was last used.
"""

import contextlib
import fcntl
import os
import weakref
from pathlib import Path

_MARK = "kernelgen-in-use"


class Hold:
    """It lasts as long as the object. A folder that is no entry is left alone."""

    def __init__(self, entry: Path, *, create: bool = False) -> None:
        # A cache that is read-only, or has no locks, never evicts either.
        with contextlib.suppress(OSError):
            while not self._take(entry / _MARK, create):
                pass

    def _take(self, mark: Path, create: bool) -> bool:
        """False if the entry was evicted meanwhile."""
        if create:
            mark.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = os.open(mark, os.O_RDONLY | (os.O_CREAT if create else 0), 0o666)
            weakref.finalize(self, os.close, file)
            fcntl.flock(file, fcntl.LOCK_SH)
            os.utime(file)
            return os.path.samestat(os.fstat(file), mark.stat())
        except FileNotFoundError:
            return not create


def last_use(entry: Path) -> int:
    mark = entry / _MARK
    return (mark if mark.exists() else entry).stat().st_mtime_ns


def move_unless_held(entry: Path, destination: Path) -> None:
    """Raises OSError if it is held."""
    mark = entry / _MARK
    with mark.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(file.fileno()), mark.stat()):
            raise BlockingIOError(f"{entry} has been made anew")
        entry.rename(destination)
