import logging

import pytest
import torch


@pytest.fixture
def serve(monkeypatch, caplog):
    """Sets the variable, as for a ComfyUI that has just started."""
    from kernelgen.comfyui import _kernels

    def start(words="emulate=gfx1201,unchecked"):
        monkeypatch.setenv("KERNELGEN_SERVE", words)
        _kernels._outcome.cache_clear()

    torch.manual_seed(0)
    caplog.set_level(logging.INFO, "kernelgen.comfyui")
    start()
    return start


@pytest.fixture
def failing_checks(serve, monkeypatch):
    from kernelgen.serving import _card, _verdicts

    monkeypatch.setattr(_verdicts.Checker, "failure", lambda *_: "it failed its check")
    _card._card.cache_clear()
    serve("emulate=gfx1201")
    yield
    _card._card.cache_clear()
