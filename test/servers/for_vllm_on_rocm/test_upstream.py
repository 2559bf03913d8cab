"""vLLM's own tests of experts and paged attention, on our kernels.

They are read from vLLM's source, which VLLM_SOURCE names. A seeded sample of each grid
runs; of the cases that are too large for the emulator, only the sizes are put to the
compiler's rules.
"""

import importlib
import inspect
import itertools
import os
import random
import sys
from functools import partial
from types import SimpleNamespace

import kernelgen.vllm
import pytest
import torch
from kernelgen import _native, serving
from kernelgen.vllm import _calls
from kernelgen.vllm._paged import Batch, Paged
from vllm.platforms import current_platform

if "VLLM_SOURCE" not in os.environ:
    pytest.skip("VLLM_SOURCE is not set", allow_module_level=True)
sys.path.append(os.environ["VLLM_SOURCE"])

SAMPLES = int(os.environ.get("KERNELGEN_TEST_SAMPLES", "6"))
MOST_WEIGHTS, MOST_FLOPS = 2**25, 2**31
MOE = ["test_fused_moe", "test_naive_block_assignment_moe", "test_fused_moe_wn16"]


def upstream(name):
    return importlib.import_module(f"tests.kernels.{name}")


def grid(test):
    axes = []
    for mark in test.pytestmark:
        if mark.name == "parametrize":
            names = mark.args[0]
            names = names.replace(",", " ").split() if isinstance(names, str) else names
            rows = (row if len(names) > 1 else [row] for row in mark.args[1])
            axes.append([dict(zip(names, row, strict=True)) for row in rows])
    cases = [
        {name: x for axis in each for name, x in axis.items()}
        for each in itertools.product(*axes)
    ]
    # That chooses between two of vLLM's own kernels.
    return [case for case in cases if not case.get("use_td")]


def is_small(tokens, inter, hidden, experts, topk):
    size = 3 * inter * hidden
    return experts * size <= MOST_WEIGHTS and 2 * tokens * topk * size <= MOST_FLOPS


def run(test, case, monkeypatch):
    fixtures = {"monkeypatch": monkeypatch, "workspace_init": None}
    wanted = inspect.signature(test).parameters
    with torch.compiler.set_stance("force_eager"):
        test(**case, **{name: x for name, x in fixtures.items() if name in wanted})


def gated(x):
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


@pytest.fixture
def on_our_experts(monkeypatch):
    def topk(x, scores, k, renormalize):
        assert not renormalize
        return *scores.float().softmax(-1).topk(k), None

    def modular(_, config):
        return SimpleNamespace(
            apply=partial(kernelgen.vllm.fused_experts, quant_config=config)
        )

    def on_the_cpu(make):
        return lambda *args, device=None, **kwargs: make(*args, **kwargs)

    tests, helpers = upstream("moe.test_moe"), upstream("moe.utils")
    monkeypatch.setattr(helpers, "fused_experts", kernelgen.vllm.fused_experts)
    monkeypatch.setattr(tests, "modular_triton_fused_moe", modular)
    monkeypatch.setattr(tests, "make_dummy_moe_config", lambda: None)
    for module in tests, helpers:
        monkeypatch.setattr(module, "fused_topk", topk)
    monkeypatch.setattr(torch, "randn", on_the_cpu(torch.randn))
    monkeypatch.setattr(tests, "current_platform", SimpleNamespace(is_cuda_alike=bool))
    # The reference's activation is a kernel of vLLM's.
    registry = upstream("utils").op_registry
    monkeypatch.setitem(registry, "silu_and_mul", lambda: gated)
    return tests


@pytest.mark.parametrize("sample", range(SAMPLES))
@pytest.mark.parametrize("name", MOE)
def test_a_sample_of_the_experts(name, sample, on_our_experts, monkeypatch):
    test = getattr(on_our_experts, name)
    small = [
        c for c in grid(test) if is_small(*map(c.get, ["m", "n", "k", "e", "topk"]))
    ]
    run(test, random.Random(0).sample(small, SAMPLES)[sample], monkeypatch)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("test_block_fp8", "test_w8a8_block_fp8_fused_moe"),
        ("test_block_int8", "test_w8a8_block_int8_fused_moe"),
        ("test_triton_moe_ptpc_fp8", "test_w8a8_fp8_fused_moe"),
    ],
)
def test_experts_in_eight_bits(file, name, on_our_experts, monkeypatch):
    """The tests are for OCP's fp8, and their references call kernels of vLLM's."""

    def quantise(x, scale=None, use_per_token_if_dynamic=True):
        scale = x.float().abs().amax(-1, keepdim=True).clamp_min(1e-10) / 448
        return (x / scale).to(torch.float8_e4m3fn), scale

    monkeypatch.setattr(type(current_platform), "is_fp8_fnuz", staticmethod(bool))
    monkeypatch.setattr("vllm._custom_ops.scaled_fp8_quant", quantise)
    tests = upstream(f"moe.{file}")
    for replaced in "fused_topk", "modular_triton_fused_moe", "make_dummy_moe_config":
        monkeypatch.setattr(tests, replaced, getattr(on_our_experts, replaced), False)
    monkeypatch.setattr(tests, "fused_experts", kernelgen.vllm.fused_experts, False)
    activation = SimpleNamespace(forward_native=gated)
    monkeypatch.setattr(tests, "SiluAndMul", lambda: activation)
    in_groups = upstream("quant_utils").native_per_token_group_quant_fp8
    monkeypatch.setattr(tests, "per_token_group_quant_fp8", in_groups, False)
    test = getattr(tests, name)
    cases = [case for case in grid(test) if case["topk"] <= case["E"]]
    weights = {"test_block_fp8": "fp8_block", "test_block_int8": "plain"}.get(
        file, "fp8"
    )
    for case in cases:
        sizes = {"hidden": case["K"], "inter": case["N"], "experts": case["E"]}
        _native.complete("moe", sizes | {"topk": case["topk"], "weights": weights})
    print(f"{name}: {len(cases)} cases are accepted")
    small = [c for c in cases if is_small(*map(c.get, ["M", "N", "K", "E", "topk"]))]
    for case in random.Random(0).sample(small, SAMPLES // 2):
        run(test, case, monkeypatch)


def test_a_hidden_size_that_is_no_multiple_of_eight(on_our_experts, monkeypatch):
    test = on_our_experts.test_fused_moe
    case = next(case for case in grid(test) if case["k"] == 511 and case["e"] == 8)
    run(test, case | {"m": 2, "n": 128}, monkeypatch)


@pytest.mark.parametrize("name", MOE)
def test_the_whole_grid_of_experts_is_accepted(name, monkeypatch):
    """On tensors with only shapes, for which `moe` would not ask the compiler."""
    tests = upstream("moe.test_moe")

    def checked(x, w1, w2, topk_ids, weights, w1_zero=None, **_):
        problem = {"hidden": x.shape[1], "inter": w1.shape[1] // 2, "experts": len(w1)}
        problem |= {"weights": weights, "zero_points": w1_zero is not None}
        _native.complete("moe", problem | {"topk": topk_ids.shape[1]})
        return torch.empty_like(x)

    monkeypatch.setattr(_calls, "moe", checked)
    cases = grid(getattr(tests, name))
    for case in cases:
        m, n, k, e, topk = map(case.get, ["m", "n", "k", "e", "topk"])
        with torch.device("meta"):
            shapes, config = [(e, 2 * n, k), (e, k, n)], None
            weights = [torch.empty(shape, dtype=case["dtype"]) for shape in shapes]
            if bits := case.get("weight_bits"):
                group, fields = case["group_size"], {}
                weights = [w[..., :: 8 // bits].to(torch.uint8) for w in weights]
                for own, (_, rows, cols) in zip(["w1", "w2"], shapes, strict=True):
                    scales = torch.empty(e, rows, cols // group, dtype=case["dtype"])
                    zeros = scales[:, :: 8 // bits].to(torch.uint8)
                    fields[f"{own}_scale"] = scales
                    fields[f"{own}_zp"] = zeros if case["has_zp"] else None
                make = getattr(tests, f"int{bits}_w{bits}a16_moe_quant_config")
                config = make(**fields, block_shape=[0, group])
            x = torch.empty(m, k, dtype=case["dtype"])
            routing = torch.empty(m, topk), torch.empty(m, topk, dtype=torch.int32)
        out = kernelgen.vllm.fused_experts(x, *weights, *routing, quant_config=config)
        assert out.shape == x.shape
    print(f"{name}: {len(cases)} cases are accepted")


def unified_attention(
    *, q, k, v, out, window_size, q_descale, k_descale, v_descale, **call
):
    """Through the back end. vLLM gives it 16-bit queries beside an fp8 cache."""
    assert call["causal"]
    layer = SimpleNamespace(_k_scale=None, _v_scale=None)
    if q_descale is not None:
        q = (q.float() * q_descale).to(out.dtype)
        layer = SimpleNamespace(_k_scale=k_descale[0, 0], _v_scale=v_descale[0, 0])
    ours = Paged(
        serving.card("cpu"),
        heads=q.shape[1],
        kv_heads=k.shape[2],
        head_dim=q.shape[2],
        page_size=k.shape[1],
        dtype=out.dtype,
        kv_dtype=k.dtype,
        scale=call["softmax_scale"],
        softcap=call["softcap"],
        window=window_size[0] + 1,
    )
    batch = Batch(call["block_table"], call["seqused_k"], call["cu_seqlens_q"])
    ours.forward(
        layer, q, None, None, torch.cat([k, v], -1).transpose(1, 2), batch, out
    )


@pytest.mark.parametrize("sample", range(SAMPLES))
def test_a_sample_of_paged_attention(sample, monkeypatch):
    tests = upstream("attention.test_triton_unified_attention")
    monkeypatch.setattr(tests, "unified_attention", unified_attention)
    test = tests.test_triton_unified_attn
    small = [case for case in grid(test) if case["num_blocks"] <= 2048]
    run(test, random.Random(0).sample(small, SAMPLES)[sample], monkeypatch)
    torch.set_default_device(None)
