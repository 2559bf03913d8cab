"""The custom node in the real ComfyUI, whose folder KERNELGEN_TEST_COMFYUI names."""

import asyncio
import os
import sys
from pathlib import Path

import pytest
import torch
from kernelgen.serving import DenseAttention

if not (FOLDER := os.environ.get("KERNELGEN_TEST_COMFYUI")):
    pytest.skip("KERNELGEN_TEST_COMFYUI names no ComfyUI", allow_module_level=True)
sys.path.insert(0, FOLDER)

from comfy.cli_args import args

args.cpu = True

import nodes  # noqa: E402
from comfy import ops  # noqa: E402
from comfy.ldm.modules import attention  # noqa: E402
from comfy.model_patcher import ModelPatcher  # noqa: E402

NODE = Path(__file__).parents[3] / "examples" / "comfyui_kernelgen"
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def ours(serve, monkeypatch):
    """Loads the node. Gives the list of the queries' shapes that our kernels get."""
    calls, call = [], DenseAttention.__call__

    def counted(self, q, *others):
        call(self, q, *others)
        calls.append(tuple(q.shape))

    monkeypatch.setattr(DenseAttention, "__call__", counted)
    for name in "kernelgen", "kernelgen_int8":
        attention.REGISTERED_ATTENTION_FUNCTIONS.pop(name, None)
    assert asyncio.run(nodes.load_custom_node(str(NODE)))
    return calls


def randn(*shape):
    return torch.randn(shape).bfloat16()


def assert_close(found, expected, most=0.01):
    assert found.shape == expected.shape
    assert ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < most


@pytest.mark.parametrize("skip_reshape", [False, True])
@pytest.mark.parametrize("skip_output_reshape", [False, True])
def test_the_registered_function(skip_reshape, skip_output_reshape, ours):
    tensors = [
        randn(2, 3, n, 40) if skip_reshape else randn(2, n, 120) for n in (70, 9, 9)
    ]
    call = {"skip_reshape": skip_reshape, "skip_output_reshape": skip_output_reshape}
    expected = attention.attention_pytorch(*(x.float() for x in tensors), 3, **call)
    found = attention.get_attention_function("kernelgen")(*tensors, 3, **call)
    assert_close(found, expected)
    assert ours == [(2, 70, 3, 40)]


def test_a_scale_and_shared_keys(ours):
    """Later releases of ComfyUI pass these."""
    q, k, v = randn(1, 4, 9, 64), randn(1, 2, 9, 64), randn(1, 2, 9, 64)
    call = {"scale": 0.3, "enable_gqa": True}
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), **call
    )
    function = attention.get_attention_function("kernelgen")
    assert_close(function(q, k, v, 4, None, None, True, True, **call), expected)
    assert len(ours) == 1


def test_what_goes_to_comfyuis_function(ours):
    x = randn(2, 9, 120)
    for q, heads, call in [
        (x, 3, {"mask": randn(9, 9)}),
        (x, 3, {"attn_precision": torch.float32}),
        (x, 3, {"unheard_of": 1}),
        (x, 10, {}),
        (x.float(), 3, {}),
        (x.clone().requires_grad_(), 3, {}),
    ]:
        found = attention.get_attention_function("kernelgen")(q, q, q, heads, **call)
        assert found.equal(attention.optimized_attention(q, q, q, heads, **call))
        assert found.requires_grad == q.requires_grad
    assert not ours


def model():
    """A block of Stable Diffusion's, with attention to itself and to a prompt."""
    block = attention.BasicTransformerBlock(
        120, 3, 40, context_dim=64, dtype=torch.bfloat16, operations=ops.manual_cast
    )
    for parameter in block.requires_grad_(False).parameters():
        parameter.normal_(std=0.1 if parameter.dim() == 2 else 1)
    return ModelPatcher(block, CPU, CPU)


def patched(patcher, **options):
    node = nodes.NODE_CLASS_MAPPINGS["KernelgenAttention"]
    assert node.INPUT_TYPES()["required"] == {"model": node.RETURN_TYPES}
    return getattr(node(), node.FUNCTION)(model=patcher, **options)[0]


def run(patcher):
    torch.manual_seed(1)
    options = patcher.model_options["transformer_options"]
    return patcher.model(randn(1, 70, 120), randn(1, 9, 64), options).float()


def test_the_node_moves_a_models_attention(ours, serve, caplog):
    serve("emulate=gfx1201")
    before = model()
    after = patched(before)
    assert_close(run(after), run(before), 0.03)
    assert len(ours) == 2
    assert caplog.text.count("on the emulator (gfx1201), checked there") == 1


def test_int8_is_used_where_it_is_asked_for_and_allowed(ours, serve, caplog):
    serve("emulate=gfx1151")
    before = model()
    assert_close(run(patched(before, int8=True)), run(before), 0.04)
    assert "int8 True" in caplog.text
    x = randn(1, 70, 120)
    exact, rough = map(
        attention.get_attention_function, ["kernelgen", "kernelgen_int8"]
    )
    assert not rough(x, x, x, 3).equal(exact(x, x, x, 3))
    assert rough(x, x, x, 3, low_precision_attention=False).equal(exact(x, x, x, 3))
    assert len(ours) == 6


def test_an_earlier_override_gets_what_fails_its_check(ours, failing_checks, caplog):
    before, seen = model(), []
    before.model_options["transformer_options"]["optimized_attention_override"] = (
        lambda theirs, *args, **kwargs: seen.append(1) or theirs(*args, **kwargs)
    )
    assert run(patched(before)).equal(run(before))
    assert (len(seen), ours) == (4, [])
    assert "to ComfyUI: attention: it failed its check" in caplog.text


@pytest.mark.parametrize("words", ["", "off", "emulate=gfx1201,-attention"])
def test_the_node_changes_nothing_unless_it_may_serve(words, ours, serve):
    serve(words)
    before = model()
    assert run(patched(before)).equal(run(before))
    assert not ours
