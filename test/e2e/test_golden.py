"""utils/golden, on a copy of itself with one small case."""

import json
import os
import re
import subprocess
import sys

from conftest import PROGRAM, ROOT


def test_what_is_missing_or_moved_fails_until_it_is_blessed(tmp_path):
    script = tmp_path / "utils/golden"
    script.parent.mkdir()
    text = (ROOT / "utils/golden").read_text()
    one_case = 'CASES = ["align --experts 4 --block 4|8"]'
    script.write_text(re.sub(r"(?ms)^CASES = \[.*?^\]", one_case, text))

    def golden(status, *flags):
        done = subprocess.run(
            [sys.executable, script, "--arch", "gfx942", *flags],
            env=os.environ | {"KERNEL_GEN": str(PROGRAM)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    assert "new: align --experts 4 --block 8" in golden(1)
    assert "2 cases" in golden(0, "--bless")
    assert golden(0) == "Nothing moved.\n"

    (file,) = tmp_path.glob("golden/llvm*/gfx942.json")
    stored = json.loads(file.read_text())
    cases = stored["cases"]
    cases["align --experts 4 --block 4"]["moe_align_4"]["sha256"] = "0"
    cases["stale"] = cases.pop("align --experts 4 --block 8")
    file.write_text(json.dumps(stored))
    report = golden(1)
    for line in "changed: moe_align_4", "new: align", "gone: stale":
        assert line in report
