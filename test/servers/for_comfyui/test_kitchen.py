"""INT8 layers through the real comfy-kitchen, against its own eager back end."""

import importlib.metadata

import comfy_kitchen as ck
import pytest
import torch
from comfy_kitchen.tensor import QuantizedTensor
from kernelgen.comfyui import _kitchen, register

N, K = 72, 256


@pytest.fixture(autouse=True)
def ours(serve, monkeypatch):
    """A registry without us, and the list of the bundles that our back end runs."""
    calls, run = [], _kitchen._run
    monkeypatch.setattr(ck.registry, "_backends", dict(ck.registry._backends))
    monkeypatch.setattr(ck.registry, "_priority", ck.registry._priority)
    monkeypatch.setattr(
        _kitchen, "_run", lambda *a, **k: calls.append(a[0]) or run(*a, **k)
    )
    return calls


def randn(*shape):
    return torch.randn(shape).bfloat16()


def layer(k=K, **changes):
    return {
        "x": randn(2, 5, k),
        "weight": torch.randint(-127, 128, (N, k), dtype=torch.int8),
        "weight_scale": (torch.rand(N, 1) + 0.5) / 1000,
    } | changes


def assert_as_eager(call):
    """They round differently before quantising, which moves some codes by one."""
    found = call()
    with ck.use_backend("eager"):
        expected = call()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    errors = (found - expected).float().norm(dim=-1) / expected.float().norm(dim=-1)
    assert errors.max() < 0.025


FORMS = {
    "plain": lambda: {"weight_scale": torch.tensor(1e-3)},
    "f32": lambda: {"x": torch.randn(3, K), "out_dtype": torch.float32},
    "swiglu": lambda: {"x": randn(3, 2 * K), "input_act": "swiglu", "convrot": True},
    "block": lambda: {
        "bias": randn(N),
        "input_act": "rms_norm",
        "input_act_weight": randn(K),
        "residual": randn(2, 5, N),
        "residual_scale": randn(N),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_a_layer(form, ours):
    register()
    call = layer(**FORMS[form]())
    assert_as_eager(lambda: ck.int8_linear(**call))
    assert len(ours) == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_modulated_forms(dtype, ours):
    register()
    modulation = torch.randn(1, 1, K).to(dtype)
    call = layer(modulation_scale=modulation, bias=randn(N), convrot=True)
    norm = {"norm_weight": randn(K), "norm_eps": 0.5}
    assert_as_eager(lambda: ck.int8_linear_modulated(**call))
    assert_as_eager(lambda: ck.int8_linear_rms_modulated(**call, **norm))
    assert len(ours) == 2


def test_a_models_weight_gets_a_checked_kernel(ours, serve, caplog):
    serve("emulate=gfx1151")
    register()
    weight = QuantizedTensor.from_float(randn(N, K), "TensorWiseINT8Layout")
    x, bias = randn(2, 5, K), randn(N)
    for _ in range(2):
        assert_as_eager(lambda: torch.nn.functional.linear(x, weight, bias))
    assert len(ours) == 2
    assert caplog.text.count("on the emulator (gfx1151), checked there") == 1


def test_a_kernel_that_fails_its_check_is_not_used(ours, failing_checks, caplog):
    register()
    call = layer()
    assert_as_eager(lambda: ck.int8_linear(**call))
    assert not ours
    assert "to ComfyUI: gemm: it failed its check" in caplog.text


def test_what_goes_to_the_next_back_end(ours):
    register()
    for call in [
        layer(k=1024, convrot=True, convrot_groupsize=1024),
        layer(x=randn(3, 2 * K), input_act="situ"),
        layer(bias=randn(N).requires_grad_()),
    ]:
        assert_as_eager(lambda: ck.int8_linear(**call))  # noqa: B023
    with pytest.raises(ValueError, match="inner dimensions must match"):
        ck.int8_linear(**layer(x=randn(3, 128)))
    with pytest.raises(ValueError, match="one batch-one row"):
        ck.int8_linear_modulated(**layer(modulation_scale=randn(2, 1, K)))
    newer = layer(unheard_of=1)
    assert ck.registry.get_capable_backend("int8_linear", newer) == "eager"
    assert not ours


@pytest.mark.parametrize("words", ["", "off", "emulate=gfx1201,-linear"])
def test_nothing_changes_unless_it_may_serve(words, serve):
    serve(words)
    before = ck.registry.selection_state()
    assert list(register()) == ["KernelgenAttention"]
    assert ck.registry.selection_state() == before


def test_an_unknown_version_is_left_alone(monkeypatch, caplog):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.20.0")
    register()
    assert not ck.registry.is_available("kernelgen")
    assert "it knows comfy-kitchen 0.2, and this is 0.20.0" in caplog.text
