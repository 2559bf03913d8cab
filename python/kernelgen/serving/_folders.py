"""Finds a problem's bundle among those that `kernel-gen model` has built."""

import json
import os
from pathlib import Path
from typing import Any

from kernelgen import Bundle, _native

VARIABLE = "KERNELGEN_BUNDLES"

# What changes only the speed, and the router that a call with ids does not run.
_WITHOUT_BEARING = {
    "moe": {
        *("schedule", "scoring", "renormalize", "router_bias"),
        *("groups", "top_groups", "route_scale"),
    },
    "attention": {"schedule", "exp2", "grid", "seqlen"},
}


def _identity(kind: str, settings: dict[str, Any]) -> str:
    """A call states each number anew, so only whether it is 0 tells bundles apart."""
    passed_over = _WITHOUT_BEARING.get(kind, {"schedule"})
    essence = {
        name: bool(value) if isinstance(value, float) else value
        for name, value in settings.items()
        if name not in passed_over
    }
    return json.dumps([kind, essence], sort_keys=True)


class Folders:
    """Those that the variable lists. The first with a bundle for a problem wins."""

    def __init__(self, arch: str) -> None:
        self._paths: dict[str, Path] = {}
        listed = os.environ.get(VARIABLE, "").split(os.pathsep)
        for folder in (Path(name).absolute() for name in listed if name):
            try:
                self._add(folder, arch)
            except (OSError, ValueError, LookupError, TypeError) as error:
                raise ValueError(
                    f"{VARIABLE} names {folder}, which does not hold a model for "
                    f"{arch} from `kernel-gen model`: {error}"
                ) from None

    def _add(self, folder: Path, arch: str) -> None:
        index = json.loads((folder / "model.json").read_bytes())
        if (index["format"], index["version"]) != ("kernel-gen model", 1):
            raise ValueError("its index has another format or version")
        if arch not in (target.partition(":")[0] for target in index["targets"]):
            raise ValueError(f"it was built for {', '.join(index['targets'])}")
        for operation in index["operations"]:
            settings = _native.settings_of(json.dumps(operation["problem"]))
            identity = _identity(operation["kind"], settings)
            self._paths.setdefault(identity, folder / operation["bundle"])

    def find(self, kind: str, options: dict[str, Any]) -> Bundle | None:
        path = self._paths.get(_identity(kind, _native.complete(kind, options)))
        return None if path is None else Bundle(path)
