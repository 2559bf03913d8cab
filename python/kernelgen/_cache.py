"""Bundles on disk, which any number of processes may read and fill at once.

    v1/REQUEST/DIGEST/          a bundle, named by the hash of its manifest
    v1/REQUEST/by-TOOLCHAIN     the digest of what that compiler built
    v1/REQUEST/latest           the digest last asked for with any compiler

Every file arrives by a rename, and a request that no one holds leaves by one. Writers
of one file in a bundle write the same bytes. So a reader finds a whole bundle or a
miss, and the lock around a build only saves work.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelgen import _hold
from kernelgen._bundle import Bundle

_DIGITS = 32
_USUAL_MIB = 2048
# Whatever else lies in the folder is not ours to remove.
_EVICTABLE = re.compile(rf"programs|\w+-[0-9a-f]{{{_DIGITS}}}")


def root() -> Path:
    if chosen := os.environ.get("KERNELGEN_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelgen")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:_DIGITS]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def program_digest(path: Path) -> str:
    """Hashing a compiler takes far longer than opening a bundle, so it is noted."""
    stat = path.stat()
    identity = [
        str(path),
        stat.st_ino,
        stat.st_size,
        stat.st_mtime_ns,
        stat.st_ctime_ns,
    ]
    note = root() / "v1" / "programs" / digest(identity)
    found = _read_note(note)
    if found is None:
        found = file_digest(path)
        write_note(note, found)
    return found


def _read_note(note: Path) -> str | None:
    try:
        text = note.read_text()
        return text if len(bytes.fromhex(text)) * 2 == _DIGITS else None
    except (OSError, ValueError):
        return None


def write_note(note: Path, text: str) -> None:
    """A cache that is read-only still serves what it has."""
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        draft = note.with_name(f".{os.urandom(8).hex()}")
        draft.write_text(text)
        draft.replace(note)


def _most_bytes() -> int:
    text = os.environ.get("KERNELGEN_CACHE_MIB") or str(_USUAL_MIB)
    if not text.strip().isdecimal():
        raise ValueError(f"KERNELGEN_CACHE_MIB is {text!r}; it must be a whole number")
    return int(text) << 20


def _evict(folder: Path, most_bytes: int) -> None:
    """Removes the entries that were used longest ago, until the rest fit."""
    entries = []
    for entry in folder.iterdir():
        # Another process may be evicting it.
        with contextlib.suppress(OSError):
            if _EVICTABLE.fullmatch(entry.name):
                size = sum(path.lstat().st_size for path in [entry, *entry.rglob("*")])
                entries.append((_hold.last_use(entry), size, entry))
    excess = sum(size for _, size, _ in entries) - most_bytes
    for _, size, entry in sorted(entries):
        if excess <= 0:
            return
        # Should this process die, a later one takes the remains for an entry.
        remains = folder / f"evicted-{os.urandom(_DIGITS // 2).hex()}"
        with contextlib.suppress(OSError):
            _hold.move_unless_held(entry, remains)
            excess -= size
        shutil.rmtree(remains, ignore_errors=True)


class Entry:
    """All that has been built for one request."""

    def __init__(self, name: str) -> None:
        self._folder = root() / "v1" / name

    def latest(self) -> Bundle | None:
        return self._open("latest")

    def get(self, toolchain: str, build: Callable[[Path], None]) -> Bundle:
        """`build` fills a new folder, if there is no sound bundle yet."""
        note = f"by-{toolchain}"
        self._held = _hold.Hold(self._folder, create=True)
        bundle = self._open(note)
        if bundle is None:
            most_bytes = _most_bytes()
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._lock():
                bundle = self._open(note) or self._add(note, build)
            _evict(self._folder.parent, most_bytes)
        if _read_note(self._folder / "latest") != bundle.path.name:
            write_note(self._folder / "latest", bundle.path.name)
        return bundle

    def _open(self, note: str) -> Bundle | None:
        name = _read_note(self._folder / note)
        with contextlib.suppress(OSError, ValueError):
            if name and file_digest(self._folder / name / "manifest.json") == name:
                return Bundle(self._folder / name)
        return None

    def _add(self, note: str, build: Callable[[Path], None]) -> Bundle:
        import tempfile

        with tempfile.TemporaryDirectory(prefix=".", dir=self._folder) as scratch:
            draft = Path(scratch, "bundle")
            build(draft)
            home = self._folder / file_digest(draft / "manifest.json")
            for file in [path for path in draft.rglob("*") if path.is_file()]:
                destination = home / file.relative_to(draft)
                destination.parent.mkdir(parents=True, exist_ok=True)
                file.replace(destination)
        write_note(self._folder / note, home.name)
        return Bundle(home)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        """Unlike flock's, this lock dies with its process even if that has forked."""
        with (self._folder / "lock").open("a") as file:
            with contextlib.suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_EX)
            yield
