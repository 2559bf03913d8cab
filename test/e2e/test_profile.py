"""kernel-gen profile: reading rocprof's files, and running a mock of each version."""

import csv
import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from conftest import PROGRAM

TRACE = "Kind,Kernel_Name,Start_Timestamp,End_Timestamp\n"
COUNTERS = "Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value\n"
TWO_CALLS = TRACE + 'K,"k<1,2>",1000,1100\nK,"k<1,2>",2000,2300\n'


@pytest.fixture
def read(kernel_gen):
    def run(path, text=None):
        if text is not None:
            Path(path).write_bytes(text.encode())
        report = json.loads(kernel_gen(f"profile --read {path} --json").stdout)
        return {kernel.pop("name"): kernel for kernel in report["kernels"]}

    return run


@pytest.mark.parametrize(
    "text",
    [
        TWO_CALLS,
        "\ufeff" + TWO_CALLS.replace("\n", "\r\n"),
        'A title\n\nEnd_Timestamp,Kernel_Name,Start_Timestamp\n\n100,"k<1,2>",0\n,,\n'
        '300,"k<1,2> (.kd)",0',
        "KernelName;BeginNs;EndNs;\nk<1,2>.kd;0;100,0;\nk<1,2>;1,0E+3;1300;\n",
        "Name\tCalls\tTotalDurationNs\nk<1,2> [clone .kd]\t2\t400\nTotal\t2\t400\n",
        'KernelName,DurationNs\n"k<1,2>",100\n"k<1,2>",300\nTotal,400',
        TRACE + 'K," k<1,2> ",0,100\nK,"k<1,2>",0,300',
        "Name\tCalls\tTotalDurationNs\tAverageNs\nk<1,2>\t2\t400\t200.000",
        'Name,Calls,TotalDurationNs,AverageNs\n"k<1,2>",2,4E+02,2.0e2\n',
        TRACE + f'K,"k<1,2>",{2**63 + 1},{2**63 + 101}\n' + TRACE + 'K,"k<1,2>",0,300',
    ],
)
def test_a_file_reads_alike_however_it_was_saved(read, text):
    kernel = {"origin": "other", "calls": 2, "mean_ns": 200}
    missing = {"counters": {"LDSBankConflict": None}}
    assert read("f.csv", text) == {"k<1,2>": kernel | missing}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "none of rocprof's"),
        (TRACE, "no kernel"),
        (TRACE + "K,k,5,9\r\nK,k,9,5", "row 3: End_Timestamp is before"),
        (TRACE + "K,k<1,2>,0,1", "needs quotes"),
        (TRACE + 'K,"k,0,1', "not closed"),
        (TRACE + "K,k,0", "ends before End_Timestamp"),
        (TRACE + "K,k,0,nan", "'nan'"),
        *(
            (f"KernelName{gap}DurationNs\nk{gap}{time}", f"'{time}', which is ambig")
            for gap in "\t;"
            for time in ("41,000", "41.000")
        ),
        ("Name\tCalls\tAverageNs\nk\t1,000\t5", "Calls is '1,000'"),
        ("Name\tCalls\tAverageNs\nk\t2\t41,000", "AverageNs is '41,000'"),
        ("KernelName\tDurationNs\nk\t1,041,000", "thousands"),
        (COUNTERS + ",k,A,1", "Dispatch_Id is empty"),
        (COUNTERS + "1,k,A", "ends before Counter_Value"),
        ("Name,Calls,AverageNs\nk,0,5", "Calls is '0'"),
        ("Name,Calls,AverageNs\nhipMalloc,1,5", "HIP API statistics"),
    ],
)
def test_a_bad_file_is_named(kernel_gen, text, cause):
    if text is not None:
        Path("f.csv").write_bytes(text.encode())
    message = kernel_gen("profile --read f.csv", status=2).stderr
    assert "'f.csv'" in message
    assert cause in message


def test_no_time_is_made_up(read, kernel_gen):
    assert read("f.csv", TRACE + "K,k,7,7")["k"]["mean_ns"] is None
    kernel = read("f.csv", TRACE + "K,k,8.81933E+15,8.81934E+15")["k"]
    assert (kernel["calls"], kernel["mean_ns"]) == (1, None)
    result = kernel_gen("profile --read f.csv")
    assert "rounded" in result.stderr
    assert result.stdout.count("missing") == 2


def test_counters_are_summed_over_instances_and_averaged_over_calls(read):
    rows = "1,k,A,1\n1,k,A,2\n1,k,B,0\n2,j,A,9\n3,k,A,5\n3,k,B,\n"
    kernels = read("f.csv", COUNTERS + rows)
    assert kernels["k"]["calls"] == 2
    assert kernels["k"]["counters"] == {"LDSBankConflict": None, "A": 4, "B": 0}
    assert kernels["j"]["counters"]["B"] is None


def test_the_order_of_counter_rows_does_not_matter(read):
    header = COUNTERS.replace("\n", ",Start_Timestamp,End_Timestamp\n")
    rows = ["1,k,A,1,0,100\n", "1,k,A,2,0,100\n", "2,k,A,5,0,300\n", "2,k,B,7,0,300\n"]
    counters = {"LDSBankConflict": None, "A": 4, "B": 7}
    kernel = {"origin": "other", "calls": 2, "mean_ns": 200, "counters": counters}
    for order in itertools.permutations(rows):
        assert read("f.csv", header + "".join(order)) == {"k": kernel}


@pytest.mark.parametrize(
    ("text", "calls", "mean"),
    [
        (f"Process_Id,{COUNTERS}7,1,k,A,1\n8,1,k,A,3", 2, 2),
        (f"{COUNTERS}1,k,A,1\n{COUNTERS}1,k,A,3", 2, 2),
        (f"{COUNTERS}1,k,A,1\n{COUNTERS}1,k,B,3", 1, 1),
        (f"{COUNTERS}1,k,A,1\n2,k,B,3", 2, 1),
    ],
)
def test_ids_start_again_in_each_run(read, text, calls, mean):
    kernel = read("f.csv", text)["k"]
    assert (kernel["calls"], kernel["counters"]["A"]) == (calls, mean)


def test_a_counter_that_could_be_two_numbers_is_left_out(read, kernel_gen):
    counters = read("f.csv", "KernelName;A;B\nk;16.384;0.125")["k"]["counters"]
    assert counters == {"LDSBankConflict": None, "B": 0.125}
    assert "'16.384' under 'A'" in kernel_gen("profile --read f.csv").stderr
    # The values that are clear are only the small ones.
    for text in (
        "KernelName\tA\nk\t999\nk\t41,000",
        "KernelName,A\nk,999\nk,#NUM!",
        COUNTERS + '1,k,A,999\n2,k,A,"41,000"',
    ):
        assert read("f.csv", text)["k"]["counters"] == {"LDSBankConflict": None}


def test_names_tell_whose_a_kernel_is_and_stay_text(read, kernel_gen):
    origins = {
        "gemm_16x64x128": "ours",
        "moe_align_64": "ours",
        "__amd_rocclr_copyBuffer": "runtime",
        "gemm_kernel": "other",
        "moe_align_block_size(int*)": "other",
        "=cmd()": "other",
    }
    kernels = read("f.csv", TRACE + "".join(f"K,{name},0,1\n" for name in origins))
    assert {name: kernel["origin"] for name, kernel in kernels.items()} == origins
    assert '\n"\'=cmd()",' in kernel_gen("profile --read f.csv --csv").stdout


def test_a_folder_counts_each_call_once_and_leaves_out_an_older_run(read, kernel_gen):
    files = {
        "1_kernel_trace.csv": TRACE + "K,k,0,7\nK,stale,0,7",
        "2_kernel_trace.csv": TRACE + "K,k,0,100\nK,k,0,300",
        "2_kernel_stats.csv": "Name,Calls,AverageNs\nk,2,200",
        "2_hip_api_stats.csv": "Name,Calls,AverageNs\nhipFree,2,200",
        "2_agent_info.csv": "Node_Id,Name\n0,gfx942",
        "pmc_1/host/3_kernel_trace.csv": TRACE + "K,k,0,900\nK,k,0,900",
        "pmc_1/host/3_counters.csv": COUNTERS + "1,k,A,1\n2,k,A,2",
        "pmc_2/host/4_counters.csv": COUNTERS + "1,k,LDSBankConflict,8",
    }
    for age, (name, text) in enumerate(files.items()):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_text(text)
        os.utime(Path("d", name), (age, age))
    counters = {"LDSBankConflict": 8, "A": 1.5}
    kernel = {"origin": "other", "calls": 2, "mean_ns": 200, "counters": counters}
    assert read("d") == {"k": kernel}
    Path("d/5_kernel_trace.csv").write_text(TRACE)
    assert "ignoring 'd/2_kernel_trace" in kernel_gen("profile --read d").stderr


def test_a_million_rows_take_no_more_memory(tmp_path):
    def peak_kib(rows):
        path = tmp_path / "trace.csv"
        path.write_text(TRACE + "K,k,1000,1100\n" * rows)
        command = ["time", "-f%M", PROGRAM, "profile", "--read", path, "--json"]
        result = subprocess.run(command, capture_output=True, check=True)
        assert json.loads(result.stdout)["kernels"][0]["calls"] == rows
        return int(result.stderr)

    assert peak_kib(1_000_000) < peak_kib(20_000) + 2048


def plain_reading(path):
    """Each kernel's calls and mean time, by Python's own reader."""
    calls, total = defaultdict(int), defaultdict(int)
    for row in csv.DictReader(path.read_text().splitlines()):
        name = row.get("Name") or row.get("KernelName") or row["Kernel_Name"]
        for suffix in (" [clone .kd]", " (.kd)", ".kd"):
            name = name.removesuffix(suffix)
        calls[name] += int(row.get("Calls", 1))
        total[name] += int(row.get("TotalDurationNs", row.get("DurationNs", 0)))
        total[name] += int(row.get("End_Timestamp", 0))
        total[name] -= int(row.get("Start_Timestamp", 0))
    return {name: (n, total[name] / n or None) for name, n in calls.items()}


def test_real_files_as_written_and_as_a_spreadsheet_saves_them(read, kernel_gen):
    if "KERNELGEN_TEST_DATA" not in os.environ:
        pytest.skip("KERNELGEN_TEST_DATA is not set")
    Path("data").symlink_to(Path(os.environ["KERNELGEN_TEST_DATA"], "rocprof"))
    refused = Path("data/v3/hip_api_stats.csv")
    assert "HIP API" in kernel_gen(f"profile --read {refused}", status=2).stderr
    paths = set(Path("data").glob("v*/*.csv")) - {refused}
    assert len(paths) >= 9
    for path in paths:
        kernels = read(path)
        found = {name: (k["calls"], k["mean_ns"]) for name, k in kernels.items()}
        assert found == plain_reading(path)
        with Path("saved.csv").open("w", encoding="utf-8-sig", newline="") as saved:
            csv.writer(saved, delimiter=";").writerows(
                [c.replace(".", ",") if c[:1].isdigit() else c for c in row]
                for row in csv.reader(path.read_text().splitlines())
            )
        assert read("saved.csv") == kernels
    conflicts = read("data/v1/bankconflicts.csv")["compute_fd_x_kernel"]["counters"]
    assert conflicts.keys() == {"LDSBankConflict", "LDSInsts"}
    assert conflicts["LDSBankConflict"] == 0


# A shell would run what this name holds.
BUNDLE = "a;$(>injected)"
RUN = f"profile {BUNDLE} --size 4 --iters 3"


@pytest.fixture
def install(kernel_gen, small_gpu, tmp_path, monkeypatch):
    kernel_gen(f"softmax --cols 3 --arch gfx1103 -o {BUNDLE}")
    monkeypatch.setenv("PATH", str(tmp_path))
    source = Path(__file__).with_name("mock_rocprof.py").read_text()

    def run(name):
        Path(name).write_text(f"#!{sys.executable} -IS\n{source}")
        Path(name).chmod(0o755)

    return run


def test_the_newest_profiler_runs_unless_one_is_named(install, kernel_gen, read):
    files = {
        "rocprof": "results.csv",
        "rocprofv2": "results_kernels.csv",
        "rocprofv3": "results_kernel_trace.csv",
    }
    for name, file in files.items():
        install(name)
        report = json.loads(kernel_gen(f"{RUN} --keep {name}.out --json").stdout)
        assert report["files"][0] == f"{name}.out/times/{file}"
        kernels = read(f"{name}.out")
        assert len(report["kernels"]) == len(kernels) == 2
        assert kernels["softmax_elements"] == {
            "origin": "ours",
            "calls": 3,
            "mean_ns": 100,
            "counters": {"LDSBankConflict": 2.5},
        }
    assert "stale" in kernel_gen(f"{RUN} --keep rocprof.out", status=2).stderr
    kernel_gen(f"{RUN} --rocprof-version v1 --no-counters --keep old")
    assert [path.name for path in Path("old").rglob("*.csv")] == ["results.csv"]
    assert not list(Path().rglob("injected"))


def test_a_profiler_that_fails_gives_no_figure(install, kernel_gen, monkeypatch):
    install("rocprofv3")
    result = kernel_gen(f"{RUN} --counters Unknown")
    assert "no such counter" in result.stderr
    assert "0.10  missing" in result.stdout
    assert "no counter" in kernel_gen(f"{RUN} --counters a;b", status=2).stderr
    Path("results_kernel_trace.csv").write_text(TWO_CALLS)
    monkeypatch.setenv("MOCK_ROCPROF_IDLE", "1")
    assert "no usable result" in kernel_gen(RUN, status=3).stderr
