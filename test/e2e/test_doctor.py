"""kernel-gen doctor, on the mock HIP and with no driver at all."""

import json
import re
import subprocess

import pytest
from conftest import PROGRAM
from test_devices import lacking

ALIGN = "align --experts 160"
GATE = "elementwise --cols 4096 --gate"
SPLIT = "gemm --n 128 --k 5376 --m 1 --dtype int8 --input fp16"
PROBES = ("exp2", "subnormal", "rounding to subnormal half", "xcnt")


def doctor(*only, flags="", status=0):
    """The report, with its wrapped cells and its columns run together."""
    command = [PROGRAM, "doctor", *flags.split(), *(f"--only={x}" for x in only)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return rows_of(done.stdout)


def rows_of(report):
    """Each table's rows, by its first heading, with wrapped cells joined again."""
    tables = {}
    for table in report.strip().split("\n\n"):
        heading, *lines = table.splitlines()
        starts = [found.start() for found in re.finditer(r"(?:^|(?<=  ))\S", heading)]
        rows = tables[heading.split("  ")[0]] = []
        for line in lines:
            cells = [
                line[a:b].strip()
                for a, b in zip(starts, [*starts[1:], None], strict=True)
            ]
            if all(cells[:2]):
                rows.append(cells)
            else:
                rows[-1] = [
                    f"{a} {b}".strip() for a, b in zip(rows[-1], cells, strict=True)
                ]
    return tables


def test_a_healthy_card_passes(small_gpu):
    report = doctor(ALIGN, GATE)
    assert ["hip", "HIP 6.2"] in report["what"]
    assert "Emulated GPU, gfx1103, 6 units" in dict(report["what"])["GPU 0"]
    assert report["results"] == [
        [name, "ok", "every plan of 1 problem"] for name in ("align", "elementwise")
    ]


def test_a_format_that_the_target_lacks_is_no_failure(small_gpu):
    ((_, result, text),) = doctor("gemm --n 1024 --k 1024 --weights fp8_fnuz")["build"]
    assert result == "ok"
    assert text.startswith("not for this target: weights are fp8_fnuz")


def test_trials_move_rows_in_bulk(small_gpu, kernel_gen, monkeypatch, tmp_path):
    """On a GPU that checks share, a transfer for each row took minutes."""
    monkeypatch.setenv("KERNELGEN_MOCK_TRANSFERS", "transfers")
    kernel_gen("elementwise --cols 64 --arch gfx1103 -o out")
    kernel_gen("verify out --device hip --size 4096")
    kernel_gen("verify out --device hip")
    assert 0 < (tmp_path / "transfers").stat().st_size < 200


def test_every_operation_and_format_has_a_case(small_gpu):
    """With no time, each case is a row that says so."""
    rows = doctor(flags="--budget 1e-6", status=1)["build"]
    assert {result for _, result, _ in rows} == {"not run"}
    for operation in json.loads(
        subprocess.check_output([PROGRAM, "operations", "--json"])
    ):
        names = [f"{x} " for x, *_ in rows if x.startswith(f"{operation['name']} ")]
        assert names
        for each in operation["parameters"]:
            if each["name"] in ("weights", "quantise", "kv_dtype"):
                flag = "--" + each["name"].replace("_", "-")
                missed = [
                    word
                    for word in each["choices"][1:]
                    if not any(f"{flag} {word} " in name for name in names)
                ]
                assert set(missed) <= {"fp16", "f8e4m3"}


@pytest.mark.parametrize(
    ("fault", "found"),
    [("LOSE", "plan "), ("ABORT", "it crashed: Aborted"), ("HANG", "within 1 s")],
)
def test_a_fault_is_a_failed_row(small_gpu, monkeypatch, fault, found):
    monkeypatch.setenv(f"KERNELGEN_MOCK_{fault}", "moe_align_16")
    monkeypatch.setenv("PWD", "/home/alice")
    hangs = fault == "HANG"
    report = doctor(
        ALIGN, ALIGN if hangs else GATE, flags="--timeout 1" * hangs, status=1
    )
    (name, result, text), *others = report["results"]
    assert (name, result) == ("align --experts 160 --block 16", "FAILED")
    assert found in text
    assert [result for _, result, _ in others] == ["ok"] * (not hangs)
    assert ("the GPU faulted in .../kernel" in text) == (fault == "ABORT")


def test_a_result_that_changes_under_load_fails(small_gpu, monkeypatch):
    ((name, result, text),) = doctor(SPLIT)["under load"]
    assert (name.endswith(", m=1"), result) == (True, "ok")
    assert "the same bits" in text
    monkeypatch.setenv("KERNELGEN_MOCK_LOSE_QUEUED", "gemm_16x64x128_split8")
    report = doctor(SPLIT, status=1)
    assert report["results"][0][1] == "ok"
    assert report["under load"][0][1:] == ["FAILED", "repeat 1 changed 'out'"]


def test_a_call_is_checked_and_then_timed(small_gpu, monkeypatch):
    row = "rms-norm --cols 2048, rows=1"
    copy, timed = doctor(row)["time"]
    # The mock copies a MiB in a microsecond, and runs a workgroup in one.
    assert copy == ["a large copy", "ok", "2097.2 GB/s"]
    assert timed[:2] == [row, "ok"]
    assert re.fullmatch(r"1.0 us, estimated \S+; 1% of a copy's rate", timed[2])
    monkeypatch.setenv("KERNELGEN_MOCK_LOSE", "rms_norm_few_rows")
    assert "it was not timed" in doctor(row, status=1)["time"][1][2]


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1103", "gfx1250"])
def test_probes_agree_with_the_emulator(small_gpu, monkeypatch, arch):
    monkeypatch.setenv("KERNELGEN_MOCK_GPU", arch)
    rows = {name: text for name, _, text in doctor(*PROBES)["probe"]}
    zeros = 1024 if arch == "gfx90a" else 0
    assert f"; {zeros} of 1024 are zero" in rows["subnormal bf16 in products"]
    assert ("xcnt" in rows) == (arch == "gfx1250")


def test_a_probe_that_disagrees_fails(small_gpu, monkeypatch):
    monkeypatch.setenv("KERNELGEN_MOCK_GPU", "gfx1250")
    monkeypatch.setenv("KERNELGEN_MOCK_LOSE", "probe")
    rows = doctor("exp2", "xcnt", status=1)["probe"]
    assert [result for _, result, _ in rows] == ["FAILED", "FAILED"]


@pytest.mark.parametrize(
    ("slow", "result", "text"),
    [
        (range(1, 16), "ok", "lanes 0xffff read together, as assumed"),
        (range(1, 8), "note", "lanes 0xff read together, and not 0xffff"),
        ((), "note", "no conflict was slow enough to show"),
    ],
)
def test_bank_groups_follow_from_times(small_gpu, monkeypatch, slow, result, text):
    monkeypatch.setenv("KERNELGEN_MOCK_GPU", "gfx1250")
    times = "".join(f"{450 if lane in slow else 300} " * 3 for lane in [0, *range(32)])
    monkeypatch.setenv("KERNELGEN_MOCK_TIMES", times)
    assert doctor("bank")["probe"] == [["bank groups", result, text]]


def test_a_name_that_no_check_has_is_refused(small_gpu):
    assert set(doctor("nothing", status=2)) == {"what"}


@lacking("libcuda.so.1")
@lacking("libamdhip64.so")
def test_with_no_gpu_it_says_where_it_looked(monkeypatch):
    monkeypatch.setenv("ROCM_PATH", "/home/alice/rocm")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "GPU-alice")
    facts = str(doctor(status=3))
    for place in ("libamdhip64.so.7", "$ROCM_PATH/lib", "/opt/rocm/lib", "/dev/kfd"):
        assert place in facts
    assert "libcuda.so.1" in facts
    assert "alice" not in facts
