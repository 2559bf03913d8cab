"""Holds `kernel-gen bench` against Triton's do_bench: one bundle, the same tensors."""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from triton.testing import do_bench

from .rows import LIBRARY, Row
from .runtime import Bundle
from .works import make_work

TOLERANCE = 0.03
# Below this, the cost of a launch decides.
LEAST_MICROSECONDS = 100
ROUNDS = 3


def agrees(row: Row, folder: Path, bundle: Path, program: str) -> bool:
    torch.manual_seed(0)
    work = make_work(row.shape)
    opened = Bundle(folder / LIBRARY, bundle)
    inputs = work.inputs_for(opened.problem)
    call = opened.bind(inputs | work.poisoned_outputs(), pack=True)
    ours: list[float] = []
    theirs: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        command = [program, "bench", str(bundle), "--no-stages", "--json"]
        for name, tensors in (("inputs", inputs), ("expected", work.expected)):
            save_file(tensors, f"{scratch}/{name}")
            command += [f"--{name}", f"{scratch}/{name}"]
        for _ in range(ROUNDS):
            report = json.loads(subprocess.check_output(command))
            ours.append(report["rows"][0]["time_us"])
            theirs.append(1e3 * do_bench(call, return_mode="median"))
    ratio = statistics.median(ours) / statistics.median(theirs)
    cells = (" ".join(f"{time:8.1f}" for time in side) for side in (ours, theirs))
    print(f"{row.name:24}", *cells, f"{ratio:.3f}", sep="  |", flush=True)
    return min(theirs) < LEAST_MICROSECONDS or abs(ratio - 1) <= TOLERANCE


def run(rows: list[Row], folder: Path, program: str) -> bool:
    print("Microseconds by bench, then by do_bench; and the ratio of their medians.")
    results = [
        agrees(row, folder, bundle, program)
        for row in rows
        for bundle in row.builds_in(folder).values()
    ]
    return bool(results) and all(results)
