"""kernelgen.tune: `kernel-gen tune`, here or on the GPUs of a Ray cluster."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from kernelgen import _command, _native, _operations
from kernelgen._command import Option


def tune(
    kernel: str,
    *,
    arch: str,
    tuning_db: str | os.PathLike[str] = "tuning.db",
    schedule: str | Sequence[str] = (),
    ray: bool | Mapping[str, Any] = False,
    **options: Option,
) -> list[dict[str, Any]]:
    """Adds the fastest schedules to `tuning_db`, and returns each size's winner.

    The options are those of `kernel-gen tune KERNEL`, spelt as for `compile`. With
    `ray`, each size is timed by a task of the cluster that `ray.init` has joined; a
    mapping holds those tasks' options.
    """
    _operations.require(kernel, tunable=True)
    return search(
        [kernel],
        {},
        arch=arch,
        tuning_db=tuning_db,
        schedule=schedule,
        ray=ray,
        **options,
    )


def search(
    subject: Sequence[str],
    environment: Mapping[str, str],
    /,
    *,
    arch: str,
    tuning_db: str | os.PathLike[str] = "tuning.db",
    schedule: str | Sequence[str] = (),
    ray: bool | Mapping[str, Any] = False,
    **options: Option,
) -> list[dict[str, Any]]:
    if environment and ray is not False:
        raise TypeError(
            "a kernel's reference is in this process, so ray cannot tune it"
        )
    _command.refuse(options, "candidates", "csv", "help", "json")
    if not _command.has_compiler():
        raise _native.Error("this runtime-only kernelgen cannot build candidates")
    command = ["tune", *subject, *_command.flags({"arch": arch})]
    for each in [schedule] if isinstance(schedule, str) else schedule:
        command += _command.flags({"schedule": each})

    if ray is False:
        command += _command.flags({**options, "tuning_db": tuning_db, "json": True})
        reports = [json.loads(_command.run(command, True, environment))]
    else:
        from kernelgen import _ray

        reports = _ray.spread(command, options, tuning_db, {} if ray is True else ray)
    if not all(report["finished"] for report in reports):
        warnings.warn("the budget was too short for the whole search", stacklevel=3)
    winners = [winner for report in reports for winner in report["results"]]
    return sorted(winners, key=lambda winner: winner["size"])
