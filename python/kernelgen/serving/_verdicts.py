"""Checks a bundle on a kind of card once, and keeps the verdict.

The check is `kernel-gen verify`, which a runtime-only install has too. It runs as a
process of its own, so a kernel that faults or hangs does not take the server with it.
"""

import contextlib
import fcntl
import json
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelgen import Bundle, _cache, _command

# A hang may be a busy machine's, and a check cut short a user's doing. Twice is not.
_MOST_ATTEMPTS = 2
_CHECK_FAILED = 1
_FAULTS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
_SECONDS_TO_DIE = 10


def folder() -> Path:
    return _cache.root() / "verdicts"


class Checker:
    """`card` names the kind of card and its driver. The rest says how to reach it."""

    def __init__(
        self,
        card: Sequence[object],
        flags: Sequence[str],
        environment: Mapping[str, str],
        seconds: float,
    ) -> None:
        self._card, self._flags = list(card), flags
        self._environment, self._seconds = environment, seconds
        self._has_hung = False

    def failure(self, bundle: Bundle) -> str | None:
        """Why the bundle must not be used; None if it passed."""
        manifest = _cache.file_digest(bundle.path / "manifest.json")
        path = folder() / f"{_cache.digest([self._card, manifest])}.json"
        verdict = {"card": self._card, "problem": bundle.problem, "attempts": 0}
        with _locked(path):
            with contextlib.suppress(OSError, ValueError, TypeError):
                verdict |= json.loads(path.read_bytes())
            return self._decide(bundle, verdict, path)

    def _decide(
        self, bundle: Bundle, verdict: dict[str, Any], path: Path
    ) -> str | None:
        if "failure" in verdict:
            kept: str | None = verdict["failure"]
            return kept
        if verdict["attempts"] >= _MOST_ATTEMPTS:
            return f"its check was started {_MOST_ATTEMPTS} times, and never ended"
        if self._has_hung:
            return "it was not checked, since an earlier check hung"
        # Noted first, in case the check brings down the machine.
        _keep(path, verdict | {"attempts": verdict["attempts"] + 1})
        try:
            status, said = self._verify(bundle)
        except subprocess.TimeoutExpired:
            self._has_hung = True
            return f"its check did not end in {self._seconds:g} seconds"
        except KeyboardInterrupt:
            _keep(path, verdict)
            raise
        if status == 0:
            failure = None
        elif status == _CHECK_FAILED:
            failure = f"it failed its check: {said}"
        elif -status in _FAULTS:
            failure = f"its check died of {signal.Signals(-status).name}: {said}"
        else:
            # Such as a lack of memory, which says nothing of the kernel.
            _keep(path, verdict)
            return f"its check could not finish (status {status}): {said}"
        _keep(path, verdict | {"failure": failure})
        return failure

    def _verify(self, bundle: Bundle) -> tuple[int, str]:
        """The exit status, and the start of the error."""
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            process = subprocess.Popen(
                [_command.PROGRAM, "verify", bundle.path, *self._flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=self._environment,
            )
            try:
                status = process.wait(self._seconds)
            finally:
                process.kill()
                # A process that is stuck in a driver may never die.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_SECONDS_TO_DIE)
            errors.seek(0)
            text = errors.read().rpartition("kernel-gen: error: ")[2]
        lines = text.removeprefix("verification failed:").strip().splitlines()
        return status, lines[0] if lines else "it said nothing"


@contextlib.contextmanager
def _locked(verdict: Path) -> Iterator[None]:
    """Ranks that start together wait for one check. A read-only cache has no locks."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            verdict.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(verdict.with_suffix(".lock").open("a"))
            fcntl.lockf(file, fcntl.LOCK_EX)
        yield


def _keep(path: Path, verdict: dict[str, Any]) -> None:
    _cache.write_note(path, json.dumps(verdict, indent=1))
