"""These tests run on the GPU if there is one, and else as gfx942 code."""

import kernelgen.torch as kg
import pytest
import torch


@pytest.fixture(autouse=True)
def emulated_and_seeded():
    torch.manual_seed(0)
    with kg.emulate("gfx942"):
        yield
