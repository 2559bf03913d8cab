"""kernel-gen bench, on the mock HIP: its clock counts workgroups, or is scripted."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

MOE = "moe --hidden 64 --inter 32 --experts 8 --topk 2 --tile 16x32x32"
BUILDS = {
    "gemm": "gemm --n 64 --k 64 --tile 16x32x32",
    "moe": MOE,
    "fused": f"{MOE} --combine atomic",
}
QUICK = "--size 4 --warmup 0 --iters 1"
FLUSH = f"flush {8 << 20}"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    for name, flags in BUILDS.items():
        command = [PROGRAM, *flags.split(), "--arch", "gfx1103", "-o", folder / name]
        subprocess.run(command, check=True, capture_output=True)
    return folder


@pytest.fixture
def bench(kernel_gen, small_gpu, built, monkeypatch):
    shutil.copytree(built, ".", dirs_exist_ok=True)
    monkeypatch.setenv("KERNELGEN_MOCK_TRACE", "trace")

    def run(arguments, times=(), status=0):
        monkeypatch.setenv("KERNELGEN_MOCK_TIMES", " ".join(map(str, times)))
        return json.loads(kernel_gen(f"bench {arguments} --json", status).stdout)

    return run


def trace():
    return Path("trace").read_text().splitlines()


def edit_manifest(bundle, change):
    path = Path(bundle, "manifest.json")
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def test_the_flush_is_outside_each_pair_of_events(bench):
    kernel = "gemm_16x32x32"
    report = bench("gemm --size 32 --warmup 1 --iters 2")
    assert trace() == [FLUSH, kernel] + [FLUSH, "event", kernel, "event"] * 2
    assert (report["basis"], report["device"]) == ("measured", "Emulated GPU")
    assert report["rows"][0]["time_us"] == pytest.approx(4)
    bench(f"gemm {QUICK} --no-flush-l2 --graph")
    assert trace() == ["event", "graph", kernel, "event"]


def test_without_counts_a_short_kernel_is_timed_for_a_tenth_of_a_second(bench):
    # The pilot's five rounds take nearly 4 ms.
    (row,) = bench("gemm --size 1", [3990])["rows"]
    assert row["samples"] == 125
    assert trace().count(FLUSH) == 5 + 31 + 125


@pytest.mark.parametrize(
    ("times", "median", "kept"),
    [
        # The quartiles are 12 and 16, so 22 is the last that stays.
        ([10, 11, 12, 13, 14, 15, 16, 21.9], 14, 8),
        ([10, 11, 12, 13, 14, 15, 16, 22.1], 13, 7),
        ([1, 11, 12, 13, 14, 15, 16, 17], 14, 7),
        ([10, 11, 12, 13, 14, 15, 900], 13, 7),
    ],
)
def test_outliers_are_dropped_from_eight_samples_up(bench, times, median, kept):
    (row,) = bench(f"gemm --size 4 --iters {len(times)}", times[::-1])["rows"]
    assert (row["time_us"], row["samples_kept"]) == (pytest.approx(median), kept)


def test_rates_follow_from_the_time_and_the_peaks(bench):
    (row,) = bench(f"gemm {QUICK} --peak-tflops 1 --peak-gbps 10", [2])["rows"]
    flops, moved = 2 * 4 * 64 * 64, 2 * (4 * 64 + 64 * 64 + 4 * 64)
    assert (row["flops"], row["bytes"], row["limit"]) == (flops, moved, "memory")
    assert row["tflops"] == pytest.approx(flops / 2e6)
    assert row["gbps"] == pytest.approx(moved / 2e3)
    assert row["roofline_percent"] == pytest.approx(100 * moved / 2e3 / 10)


def test_a_layer_counts_only_chosen_experts_and_shows_each_stage(bench):
    layer, *stages = bench("moe --size 1 --warmup 0 --iters 1")["rows"]
    weights = 2 * 3 * 64 * 32 * 2
    assert layer["bytes"] == weights + 2 * 64 * 2 + 2 * 2 * 4
    product = 2 * 2 * 64 * 32
    assert [row["flops"] for row in stages] == [0, 2 * product, product, 0]
    assert stages[0]["tflops"] is None
    assert sum(row["time_us"] for row in stages) == pytest.approx(layer["time_us"])
    assert trace()[-4:] == [FLUSH, "event", "moe_combine", "event"]


def test_packed_weights_count_at_their_size_and_a_split_once(kernel_gen):
    sizes = "--hidden 128 --inter 128 --experts 4 --topk 2 --weights fp8"
    kernel_gen(f"moe {sizes} --schedule tile=16x64x64,split=2 --arch gfx942 -o q")
    for flag in ("", "--plain-weights"):
        report = kernel_gen(f"bench q --size 1 --device emu --json {flag}").stdout
        layer, *stages = json.loads(report)["rows"]
        assert ("packed" in layer["plan"]) == (not flag)
        weights, scales = 2 * 3 * 128 * 128, 2 * 3 * 128 * 4
        assert layer["flops"] == 2 * weights
        assert layer["bytes"] == weights + scales + 2 * 128 * 2 + 16
        assert not any(row["stage"].startswith("moe_pack") for row in stages)


def test_attention_counts_only_the_scores_that_are_seen(bench, kernel_gen):
    flags = "--heads 2 --head-dim 64 --causal --window 3 --seqlen 5"
    kernel_gen(f"attention {flags} --arch gfx1103 -o attention")
    (row,) = bench("attention --size 5 --batch 2 --warmup 0 --iters 1")["rows"]
    assert row["flops"] == 4 * 2 * 2 * 64 * (1 + 2 + 3 + 3 + 3)
    kernel_gen("softmax --cols 8 --arch gfx1103 -o softmax")
    assert (
        "softmax has no batch" in kernel_gen("bench softmax --batch 2", status=2).stderr
    )


@pytest.mark.parametrize("time", [0, -1])
def test_a_time_that_is_not_positive_gives_no_figure(bench, kernel_gen, time):
    (row,) = bench(f"gemm {QUICK}", [time])["rows"]
    figures = ("time_us", "tflops", "gbps", "roofline_percent", "min_us")
    assert [row[name] for name in figures] == [None] * 5
    (row,) = csv.DictReader(kernel_gen(f"bench gemm {QUICK} --csv").stdout.splitlines())
    assert [row[name] for name in figures] == [""] * 5


def test_data_that_stays_in_the_cache_has_no_roofline(bench):
    (row,) = bench(f"gemm {QUICK} --no-flush-l2")["rows"]
    assert (row["limit"], row["roofline_percent"]) == ("cached", None)


@pytest.mark.parametrize(
    "flags",
    ["--iters 0", "--warmup -1", "--size 0", "--tolerance nan", "--no-check"],
)
def test_bad_counts_are_refused(bench, kernel_gen, flags):
    assert flags.split()[0] in kernel_gen(f"bench gemm {flags}", status=2).stderr


def test_a_wrong_result_is_not_timed(bench, kernel_gen):
    def shrink(manifest):
        manifest["targets"][0]["plans"][0]["launches"][0]["grid"][0] = "2"

    edit_manifest("gemm", shrink)
    bench(f"gemm {QUICK}")
    result = kernel_gen("bench gemm --size 4,40", status=1)
    assert "wrong with m=40" in result.stderr
    assert not result.stdout


def test_your_own_tensors_are_checked_too(bench, kernel_gen):
    a, b = np.ones((3, 64), bfloat16), np.ones((64, 64), bfloat16)
    save_file({"a": a, "b": b}, "in")
    save_file({"out": np.full((3, 64), 64, np.float32)}, "want")
    flags = "gemm --inputs in --expected want --iters 1"
    assert bench(flags)["rows"][0]["sizes"] == "m=3"
    a[0, 0] = np.inf
    save_file({"a": a, "b": b}, "in")
    assert "not timed" in kernel_gen(f"bench {flags}", status=1).stderr


def test_a_tensor_that_is_updated_in_place_is_reset(bench):
    def update_in_place(manifest):
        next(t for t in manifest["tensors"] if t["name"] == "out")["role"] = "inout"

    edit_manifest("gemm", update_in_place)
    zeros = np.zeros((64, 64), bfloat16)
    save_file({"a": zeros, "b": zeros, "out": zeros}, "in")
    bench("gemm --inputs in --expected in --warmup 0 --iters 1")
    assert trace()[:3] == [f"copy {zeros.nbytes}", FLUSH, "event"]


def test_a_baseline_gives_ratios_and_fails_a_regression(bench, kernel_gen):
    flags = "gemm --size 4,8 --warmup 0 --iters 1"
    Path("old").write_text(json.dumps(bench(flags, [8, 10])))
    report = bench(f"{flags} --baseline old", [2, 10.4])
    assert [row["ratio"] for row in report["rows"]] == pytest.approx([4, 10 / 10.4])
    assert report["geometric_mean"] == pytest.approx((40 / 10.4) ** 0.5)
    bench(f"{flags} --baseline old", [2, 10.6], status=1)
    bench(f"{flags} --baseline old --tolerance 7", [2, 10.6])
    for unlike, cause in (
        (f"{flags} --graph", "--graph"),
        (f"{flags} --device emu", "estimated"),
        (f"moe {QUICK}", "has no time"),
    ):
        assert cause in kernel_gen(f"bench {unlike} --baseline old", status=2).stderr


def test_the_bundles_of_another_form_add_up(bench):
    flags = f"fused {QUICK} --no-stages --against moe --against gemm"
    assert bench(flags, [10, 12, 3])["rows"][0]["ratio"] == pytest.approx(1.5)


def test_workloads_choose_by_problem_and_labels_stay_text(bench, kernel_gen):
    workloads = [
        {"label": '=1+"a,b"', "problem": {"kind": "gemm", "n": 64}, "sizes": [2, 3]},
        {"label": "other", "problem": {"kind": "gemm", "n": 128}, "sizes": [5]},
    ]
    file = {"format": "kernel-gen-workloads", "version": 1, "workloads": workloads}
    Path("w").write_text(json.dumps(file))
    text = kernel_gen("bench gemm --workloads w --iters 1 --csv").stdout
    rows = [(row["label"], row["size"]) for row in csv.DictReader(text.splitlines())]
    assert rows == [('\'=1+"a,b"', "2"), ('\'=1+"a,b"', "3")]
    assert "no workload" in kernel_gen("bench moe --workloads w", status=2).stderr


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("moe", "align --experts 128 --block 64"),
        ("gemm", "gemm --n 5376 --k 14336 --m 1"),
        ("attention", "attention --heads 64 --kv-heads 8 --head-dim 64 --seqlen 1"),
    ],
)
def test_shipped_workloads_are_estimated_without_running(kernel_gen, name, flags):
    kernel_gen(f"{flags} --arch gfx942 -o out")
    shutil.copy(ROOT / f"bench/workloads/{name}.json", "w")
    text = kernel_gen("bench out --workloads w --device emu --no-check").stdout
    assert "not measured or checked" in text
    assert "estimated us" in text


def test_estimates_follow_the_code_and_inspect_shows_why(kernel_gen):
    found = []
    for tile in "16x64x128", "128x128x64":
        flags = f"--n 4096 --k 4096 --arch gfx942 --schedule tile={tile} -o {tile}"
        kernel_gen(f"gemm {flags}")
        report = json.loads(kernel_gen(f"inspect {tile} --json").stdout)
        loop = report["targets"][0]["kernels"][0]["estimated"]
        busy = loop["matrix_busy_percent"]
        assert busy + sum(loop["waiting_percent"].values()) == pytest.approx(100, 0.01)
        timed = kernel_gen(f"bench {tile} --size 8192 --device emu --no-check --json")
        row = json.loads(timed.stdout)["rows"][0]
        assert row["roofline_percent"] < busy
        found.append((busy, row["roofline_percent"]))
    assert all(small < large for small, large in zip(*found, strict=True))
    assert "estimated matrix use" in kernel_gen("inspect 16x64x128").stdout


def test_the_emulator_gives_estimates_and_never_its_own_time(bench):
    report = bench("moe --size 4,64 --device emu")
    assert report == bench("moe --size 4,64 --device emu")
    assert {row["basis"] for row in report["rows"]} == {"estimated"}
    assert (report["checked"], report["method"]) == (True, None)

    report["rows"][0]["label"] = r"$\oops$"
    Path("report").write_text(json.dumps(report))
    plot = [sys.executable, ROOT / "utils/plot-bench", "report", "-o", "plot.svg"]
    subprocess.run(plot, check=True)
    assert r"$\oops$ (estimated)" in Path("plot.svg").read_text()
