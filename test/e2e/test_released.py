"""What release 0.1.0 wrote keeps working. Never write these files anew.

kernel-gen COMMAND --tile TILE --arch gfx1201 -o released/KERNEL
kernel-gen tune COMMAND --arch gfx1201 --size 16 --device emu --schedule ...
kernel-gen tune export --json > released/tuning.json
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

RELEASED = Path(__file__).with_name("released")
COMMANDS = {
    "moe": "moe --hidden 64 --inter 32 --experts 4 --topk 2",
    "attention": "attention --heads 2 --kv-heads 1 --head-dim 64 --causal",
    "softmax": "softmax --cols 8",
}


@pytest.fixture(autouse=True)
def copies(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("kernel", COMMANDS)
def test_a_bundle_runs_and_can_be_replaced(kernel_gen, kernel):
    assert kernel in kernel_gen(f"inspect {kernel}").stdout
    assert " ok" in kernel_gen(f"verify {kernel} --size 1,40 --device emu").stdout
    kernel_gen(f"{COMMANDS['softmax']} --arch gfx942 -o {kernel}")
    assert {path.name for path in Path(kernel).iterdir()} == {"gfx942", "manifest.json"}


def test_verify_finds_that_its_attention_leaks_a_masked_nan(kernel_gen):
    report = json.loads(kernel_gen("verify attention --device emu --json", 1).stdout)
    assert "nan" in json.dumps(report).lower()


def test_a_database_opens_whole(kernel_gen):
    expected = json.loads(Path("tuning.json").read_text())["results"]
    kernel_gen("tune merge tuning.db --tuning-db merged.db")
    for database in ("tuning.db", "merged.db"):
        found = json.loads(
            kernel_gen(f"tune export --json --tuning-db {database}").stdout
        )
        for row, old in zip(found["results"], expected, strict=True):
            assert old.items() <= row.items()


@pytest.mark.parametrize("kernel", COMMANDS)
def test_a_build_finds_its_problem_in_a_database(kernel_gen, kernel):
    # Results hold for one compiler, which this test is not about.
    kernel_gen(f"{COMMANDS['softmax']} --arch gfx1201 -o now")
    compiler = json.loads(Path("now/manifest.json").read_text())["generator"]
    with closing(sqlite3.connect("tuning.db")) as database, database:
        database.execute("UPDATE results SET compiler = ?", [compiler])
    build = f"{COMMANDS[kernel]} --arch gfx1201 --tuning-db tuning.db -o out"
    assert "tuning hit: gfx1201" in kernel_gen(build).stderr
