"""A search over a Ray cluster.

The driver builds the candidates once, and each task times them at one size. All files
travel through Ray, so nodes share no folder, and need no compiler. A task leaves
nothing behind, so Ray can run it again if its worker dies.
"""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import ray

from kernelgen import _command
from kernelgen._command import Option

Report: TypeAlias = dict[str, Any]

# Every other option describes the problem.
_BOTH_STEPS = ("budget", "timeout")
_TIMING = ("device", "graph", "iters", "no_flush_l2", "top", "warmup")


def spread(
    search: list[str],
    options: Mapping[str, Option],
    database: str | os.PathLike[str],
    task_options: Mapping[str, Any],
) -> list[Report]:
    """Returns the report of each step."""
    if options.get("restart"):
        raise ValueError("restart is not possible with ray; name a new tuning_db")
    if not ray.is_initialized():
        raise ValueError("ray is given, but ray.init() has not been called")
    task = ray.remote(_time).options(**{"num_gpus": 1, **task_options})
    building = {name: options[name] for name in options if name not in _TIMING}
    timing = {name: options.get(name) for name in _TIMING + _BOTH_STEPS}

    with tempfile.TemporaryDirectory(prefix="kernelgen-") as scratch:
        folder = Path(scratch, "work")
        candidates = folder / "candidates"
        reports = [_report(search, {**building, "candidates": candidates})]
        if Path(database).exists():
            _merge(database, folder / "tuning.db")
        files = ray.put(_read_all(folder))
        pending = [
            task.remote(files, {**timing, "size": size}) for size in _sizes(candidates)
        ]
        try:
            while pending:
                (done,), pending = ray.wait(pending)
                report, found = ray.get(done)
                Path(scratch, "found.db").write_bytes(found)
                _merge(Path(scratch, "found.db"), database)
                reports.append(report)
        finally:
            for left in pending:
                ray.cancel(left)
    return reports


def _time(files: dict[str, bytes], options: dict[str, Option]) -> tuple[Report, bytes]:
    """Ray hides every GPU but the task's own."""
    with tempfile.TemporaryDirectory(prefix="kernelgen-") as scratch:
        for name, contents in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(contents)
        database = Path(scratch, "tuning.db")
        command = ["tune", "time", f"{scratch}/candidates"]
        report = _report(command, {**options, "tuning_db": database})
        return report, database.read_bytes()


def _report(command: list[str], options: Mapping[str, Option]) -> Report:
    flags = _command.flags({**options, "json": True})
    report: Report = json.loads(_command.run(command + flags, search=True))
    return report


def _sizes(candidates: Path) -> list[int]:
    """The largest take longest, and so go first."""
    ranked = _report(["tune", "export"], {"tuning_db": candidates / "candidates.db"})
    return sorted({result["size"] for result in ranked["results"]}, reverse=True)


def _merge(source: str | os.PathLike[str], database: str | os.PathLike[str]) -> None:
    flags = _command.flags({"tuning_db": database})
    _command.run(["tune", "merge", str(Path(source).absolute()), *flags])


def _read_all(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
