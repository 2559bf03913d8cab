"""Packed weights, on kernels that are small enough to read."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from safetensors.numpy import load_file, save_file
from test_run import RUN, VERIFY

SOURCE = (ROOT / "test/e2e/packing.mlir").read_text()


def build(kernel_gen, old="", new="", status=0):
    assert old in SOURCE
    Path("k.mlir").write_text(SOURCE.replace(old, new, 1))
    return kernel_gen("compile k.mlir -o out", status)


def save_case(rows):
    x, w, b = np.split(np.arange((rows + 5) * 64, dtype="f4").reshape(-1, 64), [-5, -1])
    save_file({"x": x, "w": w, "b": b}, "in")
    save_file({"out": x * w[:rows] + b}, "expected")


def test_run_packs_where_a_plan_takes_it(kernel_gen):
    assert "2048 bytes in the arrangement spaced" in build(kernel_gen).stdout
    for rows, flag, plan in [(2, "", "few"), (2, "--no-pack", "any"), (4, "", "any")]:
        save_case(rows)
        assert f"plan {plan} " in kernel_gen(f"{RUN} {flag}").stderr
        assert (load_file("result")["out"] == load_file("expected")["out"]).all()


def test_verify_runs_both_layouts_and_finds_a_wrong_packing(kernel_gen):
    build(kernel_gen, "%packed[%far]", "%packed[%twice]")
    save_case(2)
    runs = json.loads(kernel_gen(f"{VERIFY} --json", 1).stdout)["runs"]
    results = [(run["plan"], run["passed"]) for run in runs]
    assert results == [("few", False), ("any", True)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"spaced"', '"other"', "takes 'w' as 'spaced'"),
        ('"4", "128"', '"4", "256"', "f32 [4, 128]"),
        ('"4", "128"', '"m", "128"', "constant shape"),
        ('kg.name = "w"', 'kg.name = "v"', "plain one of the same name"),
        ("[@from_packed]", "[@from_packed, @from_plain]", "packed too"),
        ("[@from_packed]", "[@pack_w, @from_packed]", "outside every plan"),
        ('"1", "1", "4"', '"m", "1", "4"', "uses 'm'"),
    ],
)
def test_a_file_that_packs_one_way_and_reads_another(kernel_gen, old, new, message):
    assert message in build(kernel_gen, old, new, 2).stderr
