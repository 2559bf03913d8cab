import os
import runpy
import subprocess
import sys

import kernelgen.torch as kg
import torch

from ..conftest import ROOT
from .plain import assert_rows_close, needs_emulator

EXAMPLE = ROOT / "examples/expert_parallel.py"


@needs_emulator
def test_two_ranks_equal_one(tmp_path):
    command = [sys.executable, EXAMPLE, "--emulate", "gfx942", "--output", "out"]
    command += ["--init-method", (tmp_path / "store").as_uri()]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": "2",
    }
    ranks = [
        subprocess.Popen(command, cwd=tmp_path, env=environment | {"RANK": rank})
        for rank in "01"
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    example = runpy.run_path(str(EXAMPLE))
    x, router, w1, w2 = example["random_problem"]()
    routing = kg.route(x.float() @ router.T, topk=example["TOPK"])
    # Each rank rounds its share to bf16.
    assert_rows_close(torch.load(tmp_path / "out"), kg.moe(x, w1, w2, *routing), 5e-3)
