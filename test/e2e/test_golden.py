"""utils/golden, on a copy of itself in a repository of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import PROGRAM, ROOT

CASE = "align --experts 160 --block 16"


@pytest.fixture
def golden(tmp_path):
    (tmp_path / "utils").mkdir()
    script = shutil.copy(ROOT / "utils/golden", tmp_path / "utils")

    def run(status, *flags, operation="align", program=PROGRAM):
        done = subprocess.run(
            [sys.executable, script, "--arch=gfx942", "--operation", operation, *flags],
            env=os.environ
            | {"KERNEL_GEN": str(program), "XDG_CACHE_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_what_is_missing_or_moved_fails_until_it_is_blessed(golden, tmp_path):
    assert f"new: {CASE}" in golden(1)
    assert "1 cases" in golden(0, "--bless")
    golden(0, "--bless", operation="route")
    assert golden(0) == "Nothing moved.\n"

    (file,) = tmp_path.glob("golden/llvm*/gfx942.json")
    stored = json.loads(file.read_text())
    stored["cases"][CASE]["moe_align_16"]["sha256"] = "0"
    stored["cases"]["align stale"] = {}
    file.write_text(json.dumps(stored))
    report = golden(1)
    assert "changed: moe_align_16" in report
    assert "gone: align stale" in report


def test_a_diff_shows_the_lines_that_moved(golden, tmp_path):
    earlier = tmp_path / "earlier"
    earlier.write_text(f'#!/bin/bash\nexec "{PROGRAM}" "${{@/#160/159}}"\n')
    earlier.chmod(0o755)
    golden(0, "--bless", program=earlier)
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test"]
    for command in "init -q", "add golden", "commit -qm goldens":
        subprocess.check_call([*git, *command.split()])

    lines = golden(1, "--diff").splitlines()
    assert "--- HEAD:gfx942/moe_align_16" in lines
    assert any(line.startswith("-") and "159" in line for line in lines)
    assert any(line.startswith("+") and "160" in line for line in lines)
    assert golden(0, "--diff", program=earlier) == "Nothing moved.\n"
