"""These tests run on the GPU if there is one, and else as gfx942 code."""

import collections

import kernelgen.torch as kg
import pytest
import torch
from kernelgen.torch import _launch, _replay


@pytest.fixture(autouse=True)
def emulated_and_seeded():
    torch.manual_seed(0)
    with kg.emulate("gfx942"):
        yield


@pytest.fixture
def no_replay(monkeypatch):
    """Every call goes through `_launch.launch`, where a test can watch it."""
    monkeypatch.setattr(_replay, "note", lambda launch: None)
    _replay.forget()


@pytest.fixture
def launches(monkeypatch, no_replay):
    """How often each of our kernels has run."""
    counts, launch = collections.Counter(), _launch.launch

    def counted(kernel, *arguments):
        launch(kernel, *arguments)
        if not _launch._is_rehearsal.get():
            counts[kernel] += 1

    monkeypatch.setattr(_launch, "launch", counted)
    with torch.no_grad():
        yield counts
