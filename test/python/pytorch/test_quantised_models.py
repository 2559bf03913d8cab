"""`use` on quantised weights: their numbers, their launches and their way back."""

import copy
import gc
import io
import json
import runpy
from types import SimpleNamespace

import kernelgen
import pytest
import torch
from kernelgen.torch import _launch, emulate
from kernelgen.transformers import _arrangements, _held, report, use
from safetensors.torch import load_file
from torch.nn.functional import silu
from transformers.integrations import mxfp4
from transformers.integrations.finegrained_fp8 import FP8Experts, FP8Linear

from ..conftest import ROOT
from .plain import DEVICE, assert_rows_close, needs_emulator
from .test_linear import DOWN, GATE, MLP, UP, written
from .test_transformers import batch, build, moved, one_plan  # noqa: F401
from .test_whole_models import random

pytestmark = pytest.mark.usefixtures("launches", "one_plan")
save_compressed = runpy.run_path(ROOT / "examples/compressed_copy.py")[
    "save_compressed"
]
FP8 = torch.float8_e4m3fn


def assert_same_bits(state, expected):
    assert state.keys() == expected.keys()
    for name, tensor in state.items():
        both = tensor, expected[name]
        assert len({(x.shape, x.dtype) for x in both}) == 1, name
        assert torch.equal(*(x.cpu().reshape(-1).view(torch.uint8) for x in both)), name


def byte_codes():
    """How much memory this process holds in tensors of one-byte items."""
    gc.collect()
    tensors = (
        x for x in gc.get_objects() if type(x) in (torch.Tensor, torch.nn.Parameter)
    )
    storages = (
        x.untyped_storage() for x in tensors if x.itemsize == 1 and not x.is_meta
    )
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


def note_kernels(monkeypatch):
    """The kernels that each call from now on launches, if it is a decode step's."""
    counts, launch = [], _launch.launch

    def noted(kernel, options, *arguments):
        launch(kernel, options, *arguments)
        bundle = kernelgen.compile(kernel, arch="gfx942", **options)
        (target,) = json.loads((bundle.path / "manifest.json").read_text())["targets"]
        lengths = [len(plan["launches"]) for plan in target["plans"]]
        # Its plan with two is for prompts.
        counts.append(min(lengths) if kernel == "paged-attention" else max(lengths))

    monkeypatch.setattr(_launch, "launch", noted)
    return counts


@pytest.mark.parametrize(
    ("preset", "weights"),
    [
        ("FP8", "fp8_static"),
        ("FP8_BLOCK", "fp8_block"),
        ("FP8_DYNAMIC", "fp8"),
        ("W8A8", "int8"),
        ("W8A16", "int8_g128"),
        ("W4A16_ASYM", "int4_g128"),
        ("NVFP4", "nvfp4"),
        ("MXFP4", "mxfp4"),
    ],
)
def test_what_compressed_tensors_writes(preset, weights, tmp_path, monkeypatch):
    model, tokens = random(num_hidden_layers=1), torch.randint(1, 96, (1, 17))
    attention = model.model.layers[0].self_attn
    # NVFP4's global scales must agree for a join, as quantisers see to.
    for layer in attention.q_proj, attention.k_proj, attention.v_proj:
        layer.weight[0, 0] = 0.4
    save_compressed(model, preset, tokens, tmp_path)
    ours, eager = (
        type(model).from_pretrained(tmp_path, dtype=dtype)
        for dtype in (torch.half, torch.float)
    )
    state = copy.deepcopy(ours.state_dict())
    found = report(use(ours.to(DEVICE)))
    assert list(found.left) == ["model.embed_tokens"]
    assert found.taken["model.layers.0.mlp.up_proj"] == f"{weights} linear"
    ours.save_pretrained(tmp_path / "again")
    assert_same_bits(load_file(tmp_path / "again/model.safetensors"), state)

    eager.hf_quantizer.compressor.decompress_model(eager)
    for weight in eager.parameters():
        weight.data = weight.float()
    if preset in ("FP8", "FP8_BLOCK", "FP8_DYNAMIC", "W8A8"):
        assert_rows_close(ours(tokens.to(DEVICE)).logits, eager(tokens).logits, 0.08)
    for module in eager.modules():
        module.quantization_enabled = False
    cache = ours(tokens[:, :3].to(DEVICE)).cache
    kernels = note_kernels(monkeypatch)
    out = ours(tokens[:, 3:4].to(DEVICE), cache=cache).logits
    assert_rows_close(out, eager(tokens[:, :4]).logits[:, 3:])
    # The last norm and the logits are no layer's.
    assert sum(kernels[:-2]) == 8


def in_blocks(weight, rows=128, cols=128):
    """Codes, scales that are powers of two, and the numbers that those stand for."""
    shape = *weight.shape[:-2], weight.shape[-2] // rows, weight.shape[-1] // cols
    scales = torch.randint(-10, -7, shape).exp2()
    each = scales.repeat_interleave(cols, -1).repeat_interleave(rows, -2)
    codes = (weight / each).to(FP8)
    codes.view(torch.uint8)[..., 1, 2] = 0x80
    return codes, scales, codes.float() * each


def fine_grained():
    """A model with such a gate and up, and its MLP in f32."""
    model = random(num_hidden_layers=1)
    mlp = model.model.layers[0].mlp
    plain = copy.deepcopy(mlp).float()
    for name in "gate_proj", "up_proj":
        setattr(mlp, name, layer := FP8Linear(128, 256, (128, 128)))
        weight = getattr(plain, name).weight
        layer.weight.data, layer.weight_scale_inv.data, weight.data = in_blocks(weight)
    return model.to(DEVICE), plain


def check_mlp(model, plain, mlp=None, most_for_few=0.01):
    for rows, most in (2, most_for_few), (17, 0.06):
        x = torch.randn(rows, 128).half()
        out = (mlp or model.model.layers[0].mlp)(x.to(DEVICE))
        assert_rows_close(out, plain(x.float()), most)


@needs_emulator
def test_packed_weights_are_held_once_and_come_back_exactly():
    model, plain = fine_grained()
    state, size = copy.deepcopy(model.state_dict()), byte_codes()
    up = use(model).model.layers[0].mlp.up_proj
    assert byte_codes() == size
    assert (up.weight.shape, up.weight.dtype) == ((256, 128), FP8)
    for misuse in torch.clone, torch.Tensor.zero_, lambda x: x[0], lambda x: x.data:
        with pytest.raises(
            RuntimeError, match=r"'weight' of this FP8Linear.*pack=False"
        ):
            misuse(up.weight)
    moved_there = copy.deepcopy(model).to("meta")
    assert moved_there.model.layers[0].mlp.up_proj.weight.is_meta
    torch.save(model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in copy.deepcopy(model), loaded, model.cpu():
        check_mlp(twin, plain)
        assert_same_bits(twin.state_dict(), state)

    name = "model.layers.0.mlp.up_proj.weight"
    state[f"{name}_scale_inv"] *= -1
    plain.up_proj.weight *= -1
    model.load_state_dict({f"{name}_scale_inv": state[f"{name}_scale_inv"]}, False)
    assert isinstance(up.weight, _held.StandIn)
    check_mlp(model, plain)
    state[name].view(torch.uint8).bitwise_xor_(0x80)
    plain.up_proj.weight *= -1
    up.weight = torch.nn.Parameter(state[name].clone())
    check_mlp(model, plain)

    use(model, pack=False)
    assert_same_bits(dict(model.named_parameters()), state)
    check_mlp(model, plain)


@needs_emulator
def test_codes_that_packing_would_change_stay_plain():
    model = fine_grained()[0]
    up = model.model.layers[0].mlp.up_proj
    up.weight.view(torch.uint8)[0, 0] = 0xFF
    use(model)
    assert up.weight.view(torch.uint8)[0, 0] == 0xFF


@pytest.mark.parametrize("can_be_sliced", [True, False])
def test_packed_layers_also_run_apart(can_be_sliced, monkeypatch):
    if not can_be_sliced:
        monkeypatch.setattr(_held, "FNUZ", None)
    model, plain = fine_grained()
    mlp = use(model).model.layers[0].mlp
    compiled = torch.compile(mlp, fullgraph=True, backend="aot_eager")
    # Packed codes that cannot be sliced serve no other format either.
    most = 0.01 if can_be_sliced else 0.06
    check_mlp(model, plain, compiled, most)
    with torch.enable_grad():
        check_mlp(model, plain, mlp, most)


def test_a_norm_quantises_for_many_rows_and_no_row_count_builds(monkeypatch):
    model, inputs = fine_grained()[0], moved(batch("1" * 17))
    use(model)
    build, launch, formats = kernelgen.compile, _launch.launch, []

    def noted(kernel, options, *arguments):
        formats.append(options.get("quantise"))
        launch(kernel, options, *arguments)

    monkeypatch.setattr(_launch, "launch", noted)
    monkeypatch.setattr(kernelgen._command, "run", None)
    fused = model(**inputs).logits
    assert formats.count("fp8_block") == 1
    monkeypatch.undo()
    monkeypatch.setattr(kernelgen, "compile", build)
    model.model.layers[0].post_attention_layernorm.register_forward_hook(
        lambda *_: None
    )
    assert model(**inputs).logits.equal(fused)


@pytest.mark.parametrize("name", ["i4", "e2m1"])
def test_dealt_panels_are_undone(name):
    """Only sm_90a packs so. This follows Support/Coding.h, a code at a time."""
    codes = torch.randint(16, (3, 512))
    words = torch.zeros(2, 3, 32, dtype=torch.long)
    for col, code in enumerate(codes.T):
        i, word, half = col // 8 % 4, col // 2 % 4, col % 2
        low, sign = (4 * i, 4 * i + 3)
        if name == "e2m1":
            low, sign = (6, 3, 0, 9)[i], (15, 12, 14, 13)[i]
        bits = (code & 7) << low | code >> 3 << sign
        words[col // 256, :, col % 256 // 32 * 4 + word] |= bits << 16 * half
    data = words.int().view(torch.uint8).flatten()
    undone = _arrangements.UNDO[f"{name}_dealt_in_panels"](data, 3)
    assert undone.equal(codes[:, ::2] | codes[:, 1::2] << 4)


def as_gptqmodel_holds(name, tensors, **settings):
    """That library is too large to install for this. Its layers have these names."""
    members = {
        "__module__": "gptqmodel.nn_modules.qlinear",
        "qzero_format": lambda _: 1,
    }
    layer = type(name, (torch.nn.Module,), members)()
    for own, tensor in tensors.items():
        layer.register_buffer(own, tensor)
    groups, rows = layer.scales.shape
    cols = groups * settings["group_size"]
    vars(layer).update(settings, in_features=cols, out_features=rows)
    return layer


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("awq", "AwqTorchLinear", {"bits": 4, "group_size": 64}),
        ("gptq-ordered", "TorchLinear", {"bits": 4, "group_size": 32}),
        ("gptq-int8", "TritonV2Linear", {"bits": 8, "group_size": 128}),
    ],
)
def test_awq_and_gptq(name, kind, settings, launches):
    folder, expected = written(name)
    saved = load_file(folder / "model.safetensors")
    model = build("llama", hidden_size=256, num_hidden_layers=1)
    mlp, up = model.get_submodule(MLP), UP if UP in expected else GATE
    mlp.down_proj = torch.nn.ZeroPad1d((0, 128))
    for module, source in (GATE, GATE), (UP, up), (DOWN, DOWN):
        own = {n.split(".")[-1]: x for n, x in saved.items() if n.startswith(source)}
        if own:
            model.set_submodule(module, as_gptqmodel_holds(kind, own, **settings))
    state, x = copy.deepcopy(mlp.state_dict()), expected["x"].half().to(DEVICE)
    # With no target, the other layers are not built.
    with emulate(None):
        mlp.up_proj.online_full_had = True
        left = report(use(model, pack=False)).left
        assert "pack=False" in left[GATE] and "online_full_had" in left[UP]
        mlp.up_proj.online_full_had = False
        use(model)
    wanted = expected.get(DOWN, silu(expected[GATE]) * expected[up])
    assert_rows_close(mlp.to(DEVICE)(x)[:, : wanted.shape[1]], wanted)
    assert launches == {"gemm": 1 + (DOWN in expected)}
    assert isinstance(mlp.up_proj.qweight, _held.StandIn)
    assert_same_bits(mlp.state_dict(), state)
    if name == "gptq-ordered":
        assert_rows_close(mlp.up_proj(x), expected[UP])


def in_mxfp4(weight):
    """As `in_blocks`, of random codes, by Transformers' own reading of them."""
    shape = *weight.shape[:-1], weight.shape[-1] // 32
    blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
    scales = torch.randint(120, 123, shape, dtype=torch.uint8)
    numbers = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float)
    return blocks.flatten(-2), scales, numbers.mT


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        ("fp8_block", {"block_size": (128, 128)}),
        ("fp8_block_ue8m0", {"block_size": (128, 128), "scale_fmt": "ue8m0"}),
        ("fp8_static", {"activation_scheme": "static"}),
        ("mxfp4", {"expert_dtype": "fp4", "scale_fmt": "ue8m0"}),
    ],
)
def test_fine_grained_experts(weights, settings, launches):
    model = random("qwen3_moe", moe_intermediate_size=128, num_hidden_layers=1)
    mlp = model.model.layers[0].mlp
    plain, mlp.experts = mlp.experts.float(), FP8Experts(model.config, **settings)
    for name in "gate_up_proj", "down_proj":
        weight, held = getattr(plain, name), dict(mlp.experts.named_parameters())
        codes, scales, weight.data = (in_mxfp4 if weights == "mxfp4" else in_blocks)(
            weight
        )
        if weights == "mxfp4":
            codes, scales = codes.view(torch.int8), scales.view(torch.float8_e8m0fnu)
        held[name].copy_(codes)
        held[f"{name}_scale_inv"].copy_(scales)
        held.get(f"{name}_activation_scale", torch.empty(4)).uniform_(0.01, 0.02)
    state = copy.deepcopy(mlp.experts.state_dict())
    assert report(use(model.to(DEVICE))).taken[f"{MLP}.experts"] == f"{weights} experts"
    x, ids = torch.randn(3, 128).half(), torch.tensor([[0, 3], [2, 1], [1, 0]])
    picks = torch.rand(3, 2)
    out = mlp.experts(*(each.to(DEVICE) for each in (x, ids, picks)))
    assert_rows_close(out, plain(x.float(), ids, picks), 0.08)
    assert launches == {"moe": 1}
    assert_same_bits(mlp.experts.state_dict(), state)
    if DEVICE.type == "cpu":
        assert isinstance(mlp.experts.down_proj, _held.StandIn) == (weights != "mxfp4")


def test_gpt_oss_in_mxfp4(launches):
    """Transformers would fetch Triton's classes from the hub, so these stand in."""

    def wrapped(data, layout="StridedLayout"):
        storage = {"data": data.to(DEVICE).mT, "layout": type(layout, (), {})()}
        return SimpleNamespace(storage=SimpleNamespace(**storage))

    model = build("gpt_oss", num_hidden_layers=1)
    layer, experts = model.model.layers[0], mxfp4.Mxfp4GptOssExperts(model.config)
    plain = copy.deepcopy(layer.mlp).float()
    for name in "gate_up_proj", "down_proj":
        weight = getattr(plain.experts, name)
        codes, scales, numbers = in_mxfp4(weight.mT)
        weight.data = numbers.mT
        getattr(experts, f"{name}_bias").copy_(getattr(plain.experts, f"{name}_bias"))
        delattr(experts, name)
        setattr(experts, name, wrapped(codes))
        config = SimpleNamespace(weight_scale=wrapped(scales))
        setattr(experts, f"{name}_precision_config", config)
    layer.mlp = mxfp4.Mxfp4GptOssMLP(layer.mlp.router, experts)
    with emulate(None):
        use(model)
    x = torch.randn(1, 3, 128).half()
    assert_rows_close(layer.mlp.to(DEVICE)(x.to(DEVICE))[0], plain(x.float())[0])
    assert launches["route"] == launches["moe"] == 1
