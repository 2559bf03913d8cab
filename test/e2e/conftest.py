import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("KERNEL_GEN", ROOT / "build/bin/kernel-gen")).resolve()
MOCK_HIP = PROGRAM.parent.parent / "test/drivers/Hip"


@pytest.fixture
def small_gpu(monkeypatch):
    """A mock gfx1103: 6 units, and a cache that is quick to flush."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(MOCK_HIP))
    monkeypatch.setenv("KERNELGEN_MOCK_GPU", "gfx1103")


@pytest.fixture
def kernel_gen(tmp_path, monkeypatch):
    """Runs kernel-gen in a scratch folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, status=0):
        result = subprocess.run(
            [PROGRAM, *arguments.split()], capture_output=True, text=True, check=False
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
