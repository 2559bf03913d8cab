"""kernel-gen tune. On the mock HIP, the fewer workgroups the faster."""

import csv
import json
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from conftest import PROGRAM

GEMM = "gemm --n 64 --k 32"
# With 9 to 16 rows, these take 1 and 2 workgroups.
BEST, SECOND = "16x64x32", "16x32x32"
SCHEDULES = f"--schedule tile={BEST} --schedule tile={SECOND}"
QUICK = "--warmup 0 --iters 1"
TIME = f"tune time candidates --size 16 {QUICK}"
SIZES = range(9, 17)
SCORE = "UPDATE results SET basis = ?, standing = ?, seconds = ? WHERE schedule = ?"


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def edit_launch(folder, tile, change):
    """Of the candidate with that one tile; or with None, of the default."""
    for path in folder.glob("*/manifest.json"):
        manifest = json.loads(path.read_text())
        (target,) = manifest["targets"]
        tiles = [kernel["tile"] for kernel in target["kernels"]]
        if tiles == [tile] if tile else len(tiles) > 1:
            change(target["plans"][0])
            path.write_text(json.dumps(manifest))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    flags = f"tune {GEMM} --arch gfx1103 {SCHEDULES} --schedule tile=3x3x3"
    flags += f" --size {','.join(map(str, SIZES))} --candidates {folder}"
    subprocess.run([PROGRAM, *flags.split()], check=True, capture_output=True)
    # The default now does its work three times, and so comes last.
    edit_launch(folder, None, lambda plan: plan.update(launches=plan["launches"] * 3))
    return folder


@pytest.fixture
def tune(kernel_gen, small_gpu, built):
    """Gives the winner at each size."""
    shutil.copytree(built, "candidates")

    def run(arguments=TIME):
        report = json.loads(kernel_gen(f"{arguments} --json").stdout)
        return {row["size"]: row["schedule"] for row in report["results"]}

    return run


def results(database="tuning.db", size=16):
    query = "SELECT schedule, basis, standing, note FROM results WHERE size = ?"
    rows = sql(database, query, size)
    return {row[0].removeprefix("tile="): row[1:] for row in rows}


def test_the_fastest_wins_and_a_build_uses_it(tune, kernel_gen):
    assert tune() == {16: f"tile={BEST}"}
    found = results()
    assert found[BEST] == found[""] == ("measured", "final", "")
    assert found[SECOND] == ("measured", "tried", "")
    assert found["3x3x3"][:2] == ("estimated", "failed")

    build = f"{GEMM} --m 12 --arch gfx1103 --tuning-db tuning.db -o out --verify"
    assert "hit: gfx1103 with 6 units, at 16 (measured)" in kernel_gen(build).stderr
    rows = json.loads(kernel_gen(f"bench out --size 8,9,16,17 {QUICK} --json").stdout)
    tuned = [row["plan"].startswith("at16_") for row in rows["rows"]]
    assert tuned == [False, True, True, False]
    missed = kernel_gen(f"{GEMM} --m 8 --arch gfx1103 --tuning-db tuning.db -o out")
    assert "miss: gfx1103 with 6 units gets the default schedule at" in missed.stderr


def test_the_default_stays_unless_it_loses_the_final(tune, monkeypatch):
    # Both look fast alone; then, taking turns with the default, they gain 1%.
    times = [1, 1] + [99, 99, 100] * 4
    monkeypatch.setenv("KERNELGEN_MOCK_TIMES", " ".join(map(str, times)))
    assert tune() == {16: ""}


def test_a_winner_serves_only_down_to_where_it_keeps_up(tune, kernel_gen, monkeypatch):
    # After the final, it loses with 9 rows and is level with 13.
    times = [1, 2] + [1, 2, 3] * 4 + [11, 10] * 4 + [10, 10] * 4
    monkeypatch.setenv("KERNELGEN_MOCK_TIMES", " ".join(map(str, times)))
    assert tune()[16]
    build = f"{GEMM} --m 13 --arch gfx1103 --tuning-db tuning.db -o out"
    assert "m > 12 && m <= 16" in kernel_gen(build).stdout


def test_a_search_resumes_and_repeats_nothing(tune, kernel_gen, monkeypatch):
    assert "budget was too short" in kernel_gen(f"{TIME} --budget 1e-9").stderr
    tune(f"{TIME} --top 1")
    assert sum(row[0] == "measured" for row in results().values()) == 2
    assert tune() == {16: f"tile={BEST}"}
    monkeypatch.setenv("KERNELGEN_MOCK_TRACE", "trace")
    assert tune() == {16: f"tile={BEST}"}
    assert not Path("trace").exists()
    tune(f"{TIME} --restart")
    assert f"gemm_{SECOND}" in Path("trace").read_text()


def test_a_search_that_was_cut_short_is_no_hit(kernel_gen):
    softmax = "softmax --cols 8 --arch gfx950"
    search = f"tune {softmax} --size 16 --device emu --json"
    build = f"{softmax} --tuning-db tuning.db -o out"
    report = json.loads(kernel_gen(f"{search} --budget 1e-9").stdout)
    assert (report["finished"], report["results"]) == (False, [])
    said = kernel_gen(build).stderr
    assert "unfinished" in said
    assert "hit" not in said
    assert "1/1 built default with exp2" in kernel_gen(search).stderr
    assert "tuning hit" in kernel_gen(build).stderr


def test_nor_is_one_whose_candidates_were_cut_short(kernel_gen, small_gpu):
    softmax = "softmax --cols 8 --arch gfx1103"
    rank = f"tune {softmax} --size 16 --candidates candidates"
    for budget, finished in [("1e-9", False), ("600", True)]:
        kernel_gen(f"{rank} --budget {budget}")
        assert json.loads(kernel_gen(f"{TIME} --json").stdout)["finished"] == finished
        said = kernel_gen(f"{softmax} --tuning-db tuning.db -o out").stderr
        assert ("tuning hit" in said) == finished


def test_an_unfinished_search_gives_its_best_so_far(tune, kernel_gen):
    tune()
    sql("tuning.db", "UPDATE results SET standing = 'tried' WHERE schedule = ''")
    result = kernel_gen(f"{GEMM} --m 16 --arch gfx1103 --tuning-db tuning.db -o out")
    assert result.stderr.startswith("tuning unfinished")
    assert "at16_" in result.stdout
    assert tune() == {16: f"tile={BEST}"}
    assert results()[""][1] == "final"


@pytest.mark.parametrize(
    ("fault", "note"), [("ABORT", "it crashed"), ("HANG", "within 2 s")]
)
def test_a_candidate_that_crashes_or_hangs_is_dropped(tune, monkeypatch, fault, note):
    monkeypatch.setenv(f"KERNELGEN_MOCK_{fault}", f"gemm_{SECOND}")
    assert tune(f"{TIME} --timeout 2") == {16: f"tile={BEST}"}
    assert results()[SECOND][1] == "failed"
    assert note in results()[SECOND][2]


def test_the_fastest_does_not_win_if_it_writes_nothing(tune):
    def pass_no_rows(plan):
        for argument in plan["launches"][0]["arguments"]:
            if argument.get("i32") == "m":
                argument["i32"] = "0"

    edit_launch(Path("candidates"), BEST, pass_no_rows)
    assert tune(f"{TIME} --size 15") == {15: f"tile={SECOND}", 16: f"tile={SECOND}"}
    _, standing, note = results(size=15)[BEST]
    assert standing == "wrong"
    assert "written" in note
    assert results()[BEST][0] == "estimated"


def test_eight_tuners_and_one_that_dies_writing_lose_nothing(tune, kernel_gen):
    tune()
    shutil.copy("tuning.db", "large.db")
    sql("large.db", "UPDATE results SET units = 99, note = hex(zeroblob(50000))")
    before = sql("tuning.db", "SELECT * FROM results")

    def merge_past_a_full_disk(handler):
        def limit():
            signal.signal(signal.SIGXFSZ, handler)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

        command = [PROGRAM, "tune", "merge", "large.db"]
        return subprocess.run(command, preexec_fn=limit, capture_output=True)

    full = merge_past_a_full_disk(signal.SIG_IGN)
    assert full.returncode == 3
    assert b"tuning.db" in full.stderr
    assert sql("tuning.db", "SELECT * FROM results") == before

    def start(size):
        command = f"tune time candidates --size {size} {QUICK} --restart"
        return subprocess.Popen([PROGRAM, *command.split()])

    tuners = [start(size) for size in SIZES]
    assert merge_past_a_full_disk(signal.SIG_DFL).returncode == -signal.SIGXFSZ
    assert [tuner.wait() for tuner in tuners] == [0] * 8
    rows = csv.DictReader(kernel_gen("tune export").stdout.splitlines())
    finals = [(r["units"], r["size"]) for r in rows if r["standing"] == "final"]
    assert finals == [("6", str(size)) for size in SIZES for _ in range(2)]
    assert sql("tuning.db", "PRAGMA integrity_check") == [("ok",)]


def test_merging_keeps_the_measured_in_either_order(tune, kernel_gen):
    name = "=x'); DROP TABLE results; --"
    scores = {"a": ("estimated", 1), "b": ("measured", 3), "c": ("measured", 2)}
    for path, (basis, seconds) in scores.items():
        shutil.copy("candidates/candidates.db", path)
        sql(path, "DELETE FROM results WHERE size < 16 OR schedule != ''")
        sql(path, SCORE, basis, "tried", seconds, "")
        sql(path, "UPDATE results SET schedule = ?", name)
    for order in ("abc", "cbaa"):
        kernel_gen(f"tune merge {' '.join(order)} --tuning-db {order}")
        text = kernel_gen(f"tune export --tuning-db {order}").stdout
        (row,) = csv.DictReader(text.splitlines())
        assert (row["basis"], float(row["time_us"])) == ("measured", 2e6)
        assert row["schedule"] == f"'{name}"


def test_a_key_ignores_features_but_not_the_processor(kernel_gen):
    softmax = "softmax --cols 8"
    report = json.loads(kernel_gen(f"tune {softmax} --arch gfx950 --json").stdout)
    assert {row["basis"] for row in report["results"]} == {"estimated"}
    sql("tuning.db", "UPDATE results SET standing = 'final'")
    sql("tuning.db", "UPDATE results SET seconds = 1e-9 WHERE exp2 = 'guarded'")

    build = f"{softmax} --tuning-db tuning.db -o out --arch"
    lines = kernel_gen(f"{build} gfx950:sramecc+:xnack-,gfx1250").stderr.splitlines()
    assert lines[0].startswith("tuning hit: gfx950 with 256 units")
    assert lines[1].startswith("tuning miss: gfx1250 with 256 units")
    # Thirteen sizes share the winner's kernels, and those are the guarded ones.
    usual, tuned = (
        Path(f"out/gfx950/softmax_vectors{suffix}.hsaco") for suffix in ("", "_tuned0")
    )
    assert len(list(usual.parent.iterdir())) == 4
    assert tuned.exists()
    kernels = json.loads(kernel_gen(f"inspect {tuned} --json").stdout)["kernels"]
    others = json.loads(kernel_gen(f"inspect {usual} --json").stdout)["kernels"]
    assert kernels[0]["instructions"] > others[0]["instructions"]

    assert "miss" in kernel_gen(f"{build} gfx950 --tuning-units 128").stderr
    sql("tuning.db", "UPDATE results SET compiler = 'an older one'")
    assert "by an older one" in kernel_gen(f"{build} gfx950").stderr


def test_without_a_gpu_the_best_estimate_is_checked_in_the_emulator(kernel_gen):
    command = f"tune {GEMM} --arch gfx1103 --m 16 {SCHEDULES} --device emu"
    assert "estimated" in kernel_gen(command).stdout
    sql("tuning.db", SCORE, "estimated", "tried", 1e-9, f"tile={SECOND}")
    result = kernel_gen(command)
    assert f"checking tile={SECOND}" in result.stderr
    assert "built" not in result.stderr
    assert results()[SECOND] == ("estimated", "final", "")


def test_a_file_that_is_not_ours_is_refused_and_kept(tune, kernel_gen):
    Path("text").write_text("some notes, long enough for a header\n" * 9)
    sql("foreign", "CREATE TABLE results (a)")
    for path in ("newer", "edited"):
        shutil.copy("candidates/candidates.db", path)
    sql("newer", "PRAGMA user_version = 2")
    sql("edited", "UPDATE results SET seconds = 0")
    causes = {"text": "not a database", "foreign": "not one of", "newer": "version 2"}
    for path, cause in causes.items():
        before = Path(path).read_bytes()
        assert cause in kernel_gen(f"{TIME} --tuning-db {path}", status=2).stderr
        assert Path(path).read_bytes() == before
    assert "not valid" in kernel_gen("tune merge edited", status=2).stderr
    build = f"{GEMM} --arch gfx942 -o out --tuning-db missing"
    assert "'missing'" in kernel_gen(build, status=2).stderr
    assert not {"missing", "out", "tuning.db"} & {p.name for p in Path().iterdir()}


def test_a_search_takes_one_target(kernel_gen):
    refusal = kernel_gen("tune softmax --cols 8 --arch gfx942,gfx950", 2)
    assert "takes one target" in refusal.stderr
