"""A short, seeded run of libFuzzer on each reader, under ASan and UBSan.

KERNELGEN_FUZZ_SCALE multiplies the number of inputs.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAM
from safetensors.numpy import save_file

FUZZER = PROGRAM.parents[1] / "test/bin/fuzz-readers"
SCALE = int(os.environ.get("KERNELGEN_FUZZ_SCALE", "1"))


@pytest.mark.skipif(not FUZZER.exists(), reason="the fuzzers need clang")
@pytest.mark.parametrize(
    ("reader", "runs"), [("hsaco", 2000), ("json", 5000), ("safetensors", 20000)]
)
def test_only_clean_errors(kernel_gen, reader, runs):
    kernel_gen("gemm --n 64 --k 64 --m 1 --arch gfx942,gfx1201,gfx1250 -o gemm")
    kernel_gen("align --experts 4 --block 16 --arch gfx1250 -o align")
    tensors = {"a": np.ones((2, 3), np.float16), "b": np.ones((0, 2), np.int64)}
    save_file(tensors, "a.safetensors", {"format": "np"})
    seeds = sorted(Path().rglob(f"*.{reader}"))
    assert seeds
    Path("corpus").mkdir()
    for index, seed in enumerate(seeds):
        shutil.copy(seed, f"corpus/{index}")

    runs *= SCALE
    result = subprocess.run(
        [FUZZER, "corpus", "-seed=1", f"-runs={runs}", "-timeout=60"],
        env=os.environ | {"READER": reader},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    assert result.returncode == 0, result.stderr[-20000:]
    assert f"Done {runs} runs" in result.stderr
    first, *_, last = map(int, re.findall(r"cov: (\d+)", result.stderr))
    assert last > first, "no input reached code that the seeds did not"
