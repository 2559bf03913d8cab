"""docs/tutorial.md: its code is that of files that run, and its commands work."""

import os
import re
import subprocess

from conftest import PROGRAM, ROOT

TEXT = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", TEXT)
    assert found
    return found


def words(text):
    return " ".join(text.split())


def test_its_code_is_quoted_from_the_examples():
    files = [*ROOT.glob("examples/operation/*/*"), ROOT / "examples/linear-relu.mlir"]
    sources = [words(file.read_text()) for file in files]
    for block in blocks("cpp") + blocks("mlir"):
        assert any(words(block) in source for source in sources), block


def test_its_commands_build_check_and_time_its_operation(tmp_path):
    (tmp_path / "kernel-gen").symlink_to(
        PROGRAM.parents[1] / "test/bin/kernel-gen-tutorial"
    )
    (script,) = (block for block in blocks("sh") if block.startswith("kernel-gen"))
    path = f"{tmp_path}:{os.environ['PATH']}"
    said = subprocess.check_output(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        text=True,
    )
    assert re.search(r"(?m)^gfx1201 +vectors .* ok$", said)
