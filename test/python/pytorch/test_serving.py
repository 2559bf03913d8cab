"""What the plug-ins for servers share: settings, checks, folders and layer objects."""

import gc
import json
import os
import subprocess
import sys
import weakref
from types import SimpleNamespace

import kernelgen
import pytest
import torch
from kernelgen import _command, serving
from kernelgen.serving import _card, _verdicts

from . import plain
from .plain import DEVICE, assert_rows_close, exact, integers, randn

ASKED = "on" if plain.HAS_GPU else "emulate=gfx942"
SOFTMAX = {"cols": 8, "dtype": torch.float32}
BF16 = torch.bfloat16


@pytest.fixture
def new_card(monkeypatch):
    """As a rank that has just started would get it."""

    def make(words=""):
        monkeypatch.setenv(serving.VARIABLE, f"{ASKED},{words}")
        _card._card.cache_clear()
        return serving.card(DEVICE)

    return make


@pytest.fixture
def card(new_card):
    return new_card("unchecked")


@pytest.mark.parametrize(
    ("text", "parts", "is_asked"),
    [
        ("", serving.PARTS, False),
        ("off", (), False),
        ("ON", serving.PARTS, True),
        ("attention, Experts", ("attention", "experts"), True),
        ("-linear -norm,", ("attention", "experts", "recurrence", "rope"), False),
        ("emulate=gfx1201,rope", ("rope",), True),
    ],
)
def test_the_variable(text, parts, is_asked, monkeypatch):
    monkeypatch.setenv(serving.VARIABLE, text)
    assert serving.settings()[:2] == (set(parts), is_asked)


@pytest.mark.parametrize(
    "text", ["of", "0", "emulate=", "on,off", "rope,-rope", "emulate=gfx1,emulate=gfx2"]
)
def test_a_bad_variable_is_refused(text, monkeypatch):
    monkeypatch.setenv(serving.VARIABLE, text)
    with pytest.raises(ValueError, match=serving.VARIABLE):
        serving.settings()


@pytest.mark.parametrize(
    ("target", "text", "arch"),
    [
        ("gfx942:sramecc+:xnack-", "", "gfx942"),
        ("gfx1201", "-norm", "gfx1201"),
        ("gfx942", "off", None),
        ("gfx942", "emulate=gfx942", None),
        ("gfx1030", "", None),
        (None, "", None),
        (None, "-norm", None),
        (None, "on", "sm_90a"),
    ],
)
def test_which_gpus_are_served(target, text, arch, monkeypatch):
    gpu = SimpleNamespace(
        name="A GPU", gcnArchName=target, major=9, minor=0, multi_processor_count=4
    )
    monkeypatch.setattr(torch.version, "hip", target and "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(_card, "_card", _card.Card)
    monkeypatch.setenv(serving.VARIABLE, text)
    assert getattr(serving.card("cuda:0"), "arch", None) == arch
    assert (serving.card("cpu") is not None) == ("emulate" in text)


@pytest.mark.parametrize(
    ("hip", "given", "wanted"),
    [
        ("7.0", {}, {"HIP_VISIBLE_DEVICES": "1"}),
        ("7.0", {"CUDA_VISIBLE_DEVICES": "4,6"}, {"HIP_VISIBLE_DEVICES": "6"}),
        ("7.0", {"HIP_VISIBLE_DEVICES": "3,2"}, {"HIP_VISIBLE_DEVICES": "2"}),
        (None, {"CUDA_VISIBLE_DEVICES": "4,6"}, {"CUDA_VISIBLE_DEVICES": "6"}),
    ],
)
def test_a_check_runs_on_its_ranks_gpu(hip, given, wanted, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(os, "environ", given)
    found = _card._environment_of(1)
    assert {name: x for name, x in found.items() if "VISIBLE" in name} == wanted


@pytest.fixture
def verdicts(tmp_path, monkeypatch):
    monkeypatch.setattr(_verdicts, "folder", lambda: tmp_path / "verdicts")
    return tmp_path / "verdicts"


@pytest.fixture
def checked_by(tmp_path, monkeypatch, verdicts):
    """Puts a script in the place of `verify`. Gives a function that counts its runs."""
    log, program = tmp_path / "log", tmp_path / "verify"
    log.touch()

    def install(script):
        program.write_text(f"#!/bin/sh\necho >>{log}\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(_verdicts, "_command", SimpleNamespace(PROGRAM=program))
        return lambda: len(log.read_text())

    return install


def test_a_verdict_is_kept(new_card, verdicts, checked_by):
    new_card().kernel("softmax", **SOFTMAX)
    (verdict,) = verdicts.glob("*.json")
    assert json.loads(verdict.read_text())["failure"] is None
    runs = checked_by("exit 1")
    new_card().kernel("softmax", **SOFTMAX)
    assert runs() == 0
    verdict.write_text("{")
    with pytest.raises(serving.Left, match="failed its check"):
        new_card().kernel("softmax", **SOFTMAX)
    new_card("unchecked").kernel("softmax", **SOFTMAX)


def test_a_wrong_kernel_fails_its_check(card, verdicts, tmp_path):
    """Its manifest claims a norm without the offset that its code adds."""
    path = tmp_path / "bundle"
    build = ["rms-norm", "--cols=8", "--unit-offset", f"--arch={card.arch}"]
    _command.run([*build, f"--output={path}"])
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["problem"]["unit_offset"] = False
    (path / "manifest.json").write_text(json.dumps(manifest))
    failure = card._checker.failure(kernelgen.Bundle(path))
    assert failure.startswith(f"it failed its check: {card.arch}, plan ")


@pytest.mark.parametrize(
    ("script", "reason", "checks"),
    [
        ("echo Memory access fault >&2; kill -ABRT $$", "SIGABRT: Memory access", 1),
        ("echo kernel-gen: error: no memory >&2; exit 3", "3.: no memory", 3),
        ("exec sleep 60", "did not end in 0.2 seconds|never ended", 2),
    ],
)
def test_a_check_that_goes_wrong(
    script, reason, checks, new_card, checked_by, monkeypatch
):
    if "sleep" in script:
        monkeypatch.setattr(_card, "_SECONDS_ON_A_GPU", 0.2)
        monkeypatch.setattr(_card, "_SECONDS_IN_THE_EMULATOR", 0.2)
    runs = checked_by(script)
    for card in [new_card() for _ in range(3)] * 2:
        with pytest.raises(serving.Left, match=reason):
            card.kernel("softmax", **SOFTMAX)
    assert runs() == checks


def test_each_card_and_driver_has_its_own_verdict(card, checked_by):
    bundle, runs = card.kernel("softmax", **SOFTMAX).bundle, checked_by("")
    for kind in ["a", 1], ["a", 2], ["b", 1], ["a", 1]:
        assert _verdicts.Checker(kind, [], os.environ, 60).failure(bundle) is None
    assert runs() == 3


def test_ranks_that_start_together_check_once(card, checked_by, verdicts):
    runs = checked_by("sleep 0.5")
    # The package's own import would bring PyTorch, and take longer than the check.
    code = f"""
import os, pathlib, runpy, kernelgen
module = runpy.run_path({_verdicts.__file__!r})
module["_command"].PROGRAM = {str(_verdicts._command.PROGRAM)!r}
bundle = kernelgen.Bundle({card.kernel("softmax", **SOFTMAX).path!r})
assert module["Checker"](["a"], [], os.environ, 60).failure(bundle) is None
"""
    environment = os.environ | {"KERNELGEN_CACHE": str(verdicts.parent)}
    ranks = [
        subprocess.Popen([sys.executable, "-c", code], env=environment) for _ in "abc"
    ]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    assert runs() == 1


def test_a_models_folder_serves_without_a_compiler(new_card, tmp_path, monkeypatch):
    arch = new_card().arch
    build = ["rms-norm", "--cols=24", "--eps=0.5", f"--arch={arch}"]
    _command.run([*build, f"--output={tmp_path / 'norm'}"])
    problem = kernelgen.Bundle(tmp_path / "norm").problem
    index = {"format": "kernel-gen model", "version": 1, "targets": [arch]}
    index["operations"] = [{"kind": "rms-norm", "bundle": "norm", "problem": problem}]
    (tmp_path / "model.json").write_text(json.dumps(index))
    monkeypatch.setenv("KERNELGEN_BUNDLES", str(tmp_path))

    def refuse(*arguments, **options):
        raise kernelgen.Error("there is no compiler")

    monkeypatch.setattr(kernelgen, "compile", refuse)
    card = new_card()
    norm = serving.Norm(card, cols=24, dtype=BF16, eps=2, residuals=False)
    x, weight = randn(2, 3, 24), randn(24)
    expected = torch.rms_norm(exact(x), [24], exact(weight), 2)
    assert_rows_close(norm(x, weight), expected)
    with pytest.raises(serving.Left, match="no compiler"):
        serving.Norm(card, cols=24, dtype=BF16, eps=2)

    (tmp_path / "model.json").write_text(json.dumps(index | {"targets": ["gfx90a"]}))
    with pytest.raises(ValueError, match=r"KERNELGEN_BUNDLES.*built for gfx90a"):
        serving.Norm(new_card(), cols=24, dtype=BF16, eps=2)


def test_the_table(new_card):
    card = new_card("-rope")
    report = serving.Report(card, "vLLM")
    for layer in range(12):
        with report.taking("rope", f"model.layers.{layer}.rotary_emb2"):
            card.require("rope")
    with report.taking("linear", "a.very" + ".long" * 20 + ".name"):
        serving.Linear(card, n=8, k=12, dtype=BF16)
    with report.taking("linear", "lm_head") as entry:
        entry.detail = "plain"
    lines = str(report).splitlines()
    assert max(map(len, lines)) <= 100
    assert "runs 1 of 14 layers" in lines[0]
    rows = [" ".join(line.split()) for line in lines]
    assert "linear lm_head 1 kernelgen plain" in rows
    assert (
        "rope model.layers.*.rotary_emb2 12 vLLM KERNELGEN_SERVE turns it off" in rows
    )
    assert "a multiple of 8" in " ".join(rows)


def holding(tensors):
    module = torch.nn.Module()
    for name, tensor in tensors.items():
        setattr(module, name, torch.nn.Parameter(tensor, requires_grad=False))
    return module


@pytest.mark.parametrize("weights", ["plain", "fp8"])
def test_experts_hold_their_weights_once(weights, card):
    layer = plain.Layer(weights)
    expected = layer.expected()
    call = [layer.tensors.pop(name) for name in ("x", "topk_ids", "topk_weights")]
    module, names = holding(layer.tensors), list(layer.tensors)
    size = sum(x.nbytes for x in layer.tensors.values())
    theirs = weakref.ref(module.w1.untyped_storage())
    experts = serving.Experts(
        card,
        hidden=plain.HIDDEN,
        inter=plain.INTER,
        experts=plain.EXPERTS,
        topk=plain.TOPK,
        dtype=BF16,
        weights=weights,
    )
    with pytest.raises(serving.Left, match="'w1' is"):
        experts.keep(module, layer.tensors | {"w1": module.w2}, names)
    experts.keep(module, layer.tensors, names)
    del layer
    gc.collect()
    assert (theirs() is None) == hasattr(module, "kernelgen_w1")
    assert plain.HAS_GPU or (theirs() is None) == (weights == "fp8")
    assert sum(x.nbytes for x in [*module.parameters(), *module.buffers()]) == size
    assert_rows_close(experts(module, *call), expected, 4e-2)


def test_a_linear_layer_reads_the_servers_own_weight(card):
    module = holding({"weight": randn(24, 64)})
    linear = serving.Linear(card, n=24, k=64, dtype=BF16)
    linear.keep(module, {"b": module.weight.data}, ["weight"])
    module.weight.data = randn(24, 64)
    x, bias = randn(2, 3, 72)[..., 1:65], randn(24)
    expected = exact(x) @ exact(module.weight).T + exact(bias)
    assert_rows_close(linear(module, x, bias), expected)


def test_attention_writes_and_reads_the_servers_cache(card):
    attention = serving.PagedAttention(
        card, heads=4, kv_heads=2, head_dim=64, page_size=16, dtype=BF16, scale=0.2
    )
    q, k, v = plain.heads(22)
    cache = torch.full((3, 2, 16, 128), torch.nan, dtype=BF16, device=DEVICE)
    caches = cache.transpose(1, 2).split(64, -1)
    slots = torch.tensor([*range(32, 48), *range(4), -1], device=DEVICE)
    attention.write(k, v, slots, *caches)
    pages = serving.Pages(integers([[2, 0]]), integers([20]), integers([0, 20]))
    attention(q, *caches, pages, out := torch.zeros_like(q))
    expected, _ = plain.attention(q[:20], k[:20], v[:20], causal=True, scale=0.2)
    assert_rows_close(out[:20], expected)
