import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


@pytest.fixture(scope="session", autouse=True)
def package_environment(tmp_path_factory):
    """A cache for this run, unless one is named; subprocesses find our package."""
    import kernelgen

    with pytest.MonkeyPatch.context() as patch:
        if "KERNELGEN_CACHE" not in os.environ:
            # Each of xdist's workers has a folder of its own, inside the run's.
            base = tmp_path_factory.getbasetemp()
            run = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
            patch.setenv("KERNELGEN_CACHE", str(run / "kernelgen-cache"))
        home = Path(kernelgen.__file__).parent.parent
        patch.setenv("PYTHONPATH", str(home), prepend=os.pathsep)
        yield


def run_python(code, status=0, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result
