"""Tests in the real servers, which utils/check-servers installs for each folder."""

import os
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

os.environ["DO_NOT_TRACK"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"


@pytest.fixture(scope="session", autouse=True)
def installed(tmp_path_factory):
    """Gives the build's package the entry points of an install, in subprocesses too."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    folder = tmp_path_factory.mktemp("installed") / "kernelgen-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: kernelgen\nVersion: 0\n")
    with (folder / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
    with pytest.MonkeyPatch.context() as patch:
        for path in folder.parent, ROOT / "build" / "python":
            patch.syspath_prepend(path)
            patch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
        yield
