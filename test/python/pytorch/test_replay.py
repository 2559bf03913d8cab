"""Calls that C++ repeats, and those that only look like an earlier one."""

import contextlib
import weakref

import kernelgen
import kernelgen.torch as kg
import pytest
import torch
from kernelgen.torch import _launch, _replay
from torch.fx.experimental.proxy_tensor import make_fx

from . import plain
from .plain import Layer, integers, needs_emulator, randn
from .test_operators import ARCH
from .test_tracing import CALLS, assert_same


@contextlib.contextmanager
def only_replays():
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(_launch, "launch")
        yield


def afresh(call, *args, **kwargs):
    _replay.forget()
    return call(*args, **kwargs)


def rows(count=3):
    return randn(count, 200, dtype=torch.float32)


@pytest.mark.parametrize("name", CALLS)
def test_a_like_call_is_repeated_on_its_own_tensors(name):
    make, keywords = CALLS[name]
    first, second = make(5), make(5)
    for call in getattr(kg, name), getattr(torch.ops.kernelgen, name):
        expected = afresh(call, *second, **keywords)
        afresh(call, *first, **keywords)
        for mode in torch.enable_grad, torch.inference_mode:
            with only_replays(), mode():
                assert_same(call(*second, **keywords), expected)


def test_a_compiled_graph_repeats_its_calls():
    compiled = torch.compile(kg.softmax, fullgraph=True, backend="aot_eager")
    x, y = (randn(2, 100, dtype=torch.float32) for _ in "xy")
    compiled(x)
    with only_replays():
        torch.testing.assert_close(compiled(y), y.softmax(-1))


def test_one_tensor_in_two_places_may_later_be_two():
    q, k, v = plain.heads(1, 5)
    kg.attention(q, k, k, causal=True)
    with only_replays():
        out = kg.attention(q, k, v, causal=True)
    assert_same(out, afresh(kg.attention, q, k, v, causal=True))


def test_keywords_go_by_name_and_value():
    q, k, v = plain.heads(1, 5)
    calls = [
        {"k": k, "v": v},
        {"v": v, "k": k},
        {"k": k, "v": v, "scale": 0.5},
        {"k": k, "v": v, "scale": 0.25},
    ]
    found = [kg.attention(q, **each, causal=True) for each in calls * 2]
    expected = [afresh(kg.attention, q, **each, causal=True) for each in calls]
    assert_same(found, expected * 2)
    with pytest.raises(TypeError, match="'causal' has type int"):
        kg.attention(q, **calls[-1], causal=1)


def test_rows_in_no_sequence_are_filled_each_time():
    q, k, v = plain.heads(5)
    starts, sinks = integers([0, 2, 3]), randn(4, dtype=torch.float32)
    tensors, keywords = (q, k, v, starts, starts, sinks), {"causal": True, "window": 4}
    for spoilt in kg.attention_with_lse(*tensors, **keywords):
        spoilt.fill_(1)
    with only_replays():
        out, lse = kg.attention_with_lse(*tensors, **keywords)
    assert not out[3:].any()
    assert lse[:, 3:].isneginf().all()


def test_an_update_is_counted_each_time():
    x, weight, residual = rows(), rows(1)[0], rows()
    kg.rms_norm(x, weight, residual=rows())
    total, version = x + residual, residual._version
    with only_replays():
        kg.rms_norm(x, weight, residual=residual)
    assert_same(residual, total)
    assert (residual._version, x._version) == (version + 1, 0)


def test_addresses_are_checked_each_time():
    both, weight = rows(6), rows(1)[0]
    kg.rms_norm(both[:3], weight, both[3:])
    before = both.clone()
    for x, residual in (both[:3], both[2:5]), (both[2:5], both[:3]):
        with pytest.raises(ValueError, match="'residual' overlaps 'x'"):
            kg.rms_norm(x, weight, residual)
    assert_same(both, before)

    tensors = Layer(tokens=5).tensors
    kg.moe(**tensors)
    shifted = plain.routing(6)["topk_ids"][1:]
    with pytest.raises(ValueError, match=r"'topk_ids' .* aligned to 16"):
        kg.moe(**tensors | {"topk_ids": shifted})


def test_rows_may_move_to_any_alignment():
    wide = randn(2, 128, dtype=torch.float32)
    for start in 0, 1, 2, 4, 5:
        x = wide[:, start : start + 100]
        torch.testing.assert_close(kg.softmax(x), x.softmax(-1))


def test_layers_with_packed_weights_share_a_call():
    name = "mxfp4" if ARCH == "sm_90a" else "fp8_block"
    sizes = {"hidden": plain.HIDDEN, "inter": plain.INTER, "experts": plain.EXPERTS}
    bundle = kernelgen.compile("moe", arch=ARCH, topk=plain.TOPK, weights=name, **sizes)
    layers = Layer(name), Layer(name)
    for layer in layers:
        stacks = {key: x for key, x in layer.tensors.items() if key.startswith("w")}
        layer.packed = layer.tensors | kg.pack(bundle, **stacks)
    if layer.packed["w1"].dim() != 1:
        pytest.skip(f"{ARCH} does not pack {name}")
    kg.moe(**layers[0].packed, weights=name, bundle=bundle)
    with only_replays():
        out = kg.moe(**layer.packed, weights=name, bundle=bundle)
    plain.assert_rows_close(out, layer.expected(), 4e-2)


def test_a_launch_into_the_callers_output_is_repeated(monkeypatch):
    bundle = kernelgen.compile("rms-norm", arch=ARCH, cols=200, dtype="f32")
    x, weight, out = rows(), rows(1)[0], rows()
    launch = _launch.launcher(_launch._program(bundle, x.device, ARCH), x.device)
    launch(x=rows(), weight=weight, out=rows(), eps=0.5)
    monkeypatch.delattr(_replay, "note")
    launch(x=x, weight=weight, out=out, eps=0.5)
    torch.testing.assert_close(out, torch.rms_norm(x, [200], weight, 0.5))


def test_watchers_still_see_a_remembered_call():
    x = randn(2, 100, dtype=torch.float32)
    for call in kg.softmax, torch.ops.kernelgen.softmax:
        call(x)
        assert "kernelgen.softmax" in make_fx(lambda x: call(x))(x).code  # noqa: B023
        assert call(x.clone().requires_grad_()).grad_fn
        with _launch.rehearsal():
            assert not call(x).any()
        assert call(x).all()


@needs_emulator
def test_a_call_is_not_repeated_for_another_target():
    x = randn(2, 100, dtype=torch.float32)
    kg.softmax(x)
    with kg.emulate(None):
        with pytest.raises(ValueError, match="emulate"):
            kg.softmax(x)
        with kg.emulate("gfx942"):
            kg.softmax(x)
        with pytest.raises(ValueError, match="emulate"):
            kg.softmax(x)


def test_memory_is_bounded_and_holds_no_tensor(monkeypatch):
    monkeypatch.setattr(_replay, "CAPACITY", 4)
    recorder = _replay.Recorder(kg.softmax.__wrapped__, ())
    held = []
    for count in range(1, 11):
        x = randn(count, 100, dtype=torch.float32)
        references = weakref.ref(x), weakref.ref(recorder.run((x,), {}))
        held.append(len(recorder.cache))
    assert held == [1, 2, 3, 4, 1, 2, 3, 4, 1, 2]
    del x
    assert [reference() for reference in references] == [None, None]
