"""What each quantiser writes, loaded by vLLM's own layers and run on our kernels."""

import json
from pathlib import Path

import kernelgen.torch as kg
import plain
import pytest
import torch
from loading import loaded, outcomes
from safetensors.torch import load_file
from vllm.forward_context import set_forward_context
from vllm.model_executor.kernels import linear
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.layers.linear import MergedColumnParallelLinear
from vllm.model_executor.layers.quantization import mxfp4
from vllm.platforms import current_platform

WRITTEN = Path(__file__).resolve().parents[2] / "quantised"
GATE, EXPERTS, WIDTH = "model.layers.0.mlp.gate_proj", 4, 256
MATRICES = {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}
CT = "compressed-tensors-"
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
BLOCKS = FP8 | {"weight_block_size": [128, 128]}
# Each has the folder of its tensors, our format, and any config in place of its own.
CASES = {
    "awq": ("awq", "int4_g64", None),
    "gptq": ("gptq", "int4_g128", None),
    "gptq-int8": ("gptq-int8", "int8_g128", None),
    "ct-fp8": (CT + "FP8", "fp8_static", None),
    "ct-fp8-block": (CT + "FP8_BLOCK", "fp8_block", None),
    "ct-fp8-dynamic": (CT + "FP8_DYNAMIC", "fp8", None),
    "ct-mxfp4": (CT + "MXFP4A16", "mxfp4", None),
    "ct-nvfp4": (CT + "NVFP4", "nvfp4", None),
    "ct-int4": (CT + "W4A16", "int4_g128", None),
    "ct-int4-zeros": (CT + "W4A16_ASYM", "int4_g128", None),
    "ct-int8-a16": (CT + "W8A16", "int8_g128", None),
    "ct-int8": (CT + "W8A8", "int8", None),
    "fp8-static": (CT + "FP8", "fp8_static", FP8 | {"activation_scheme": "static"}),
    "fp8-block": (CT + "FP8_BLOCK", "fp8_block", BLOCKS),
    "fp8-ue8m0": (CT + "FP8_BLOCK", "fp8_block_ue8m0", BLOCKS | {"scale_fmt": "ue8m0"}),
    "modelopt-fp8": ("modelopt-fp8", "fp8_static", None),
    "modelopt-nvfp4": ("modelopt-nvfp4", "nvfp4", None),
    "quark-fp8": ("quark-fp8", "fp8_static", None),
    "quark-fp8-dynamic": ("quark-ptpc_fp8", "fp8", None),
    "quark-mxfp4": ("quark-mxfp4", "mxfp4_a4", None),
}


def written(case):
    """The config, our format, and the tensors of one matrix of 128 by 256."""
    folder, weights, settings = CASES[case]
    config = json.loads((WRITTEN / folder / "config.json").read_text())
    tensors = load_file(WRITTEN / folder / "model.safetensors")
    gate = {n.rpartition(".")[2]: x for n, x in tensors.items() if n.startswith(GATE)}
    if settings:
        config["quantization_config"] = settings
        if "weight_block_size" in settings:
            gate["weight_scale_inv"] = gate.pop("weight_scale")
    return config, weights, gate


def scaled(matrix, power):
    """Two to that power times the matrix."""
    name = next(
        n for n in ("scales", "weight_scale", "weight_scale_inv") if n in matrix
    )
    scales = matrix[name]
    if scales.dtype == torch.uint8:
        return matrix | {name: scales + power}
    return matrix | {name: (scales.float() * 2.0**power).to(scales.dtype)}


def square(matrix):
    """Its rows twice over, the second time at half the size where scales allow."""
    half = scaled(matrix, -1)
    joined = {
        name: torch.cat([x, half[name]], int("qweight" in matrix))
        for name, x in matrix.items()
        if x.numel() > 1 and name not in ("g_idx", "weight_shape")
    }
    if "weight_shape" in matrix:
        joined["weight_shape"] = torch.tensor([WIDTH, WIDTH])
    return matrix | joined


def assert_close(actual, expected, most):
    actual, expected = actual.double(), expected.double()
    assert ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max() <= most


def held_bytes(module):
    return sum(x.nbytes for x in [*module.parameters(), *module.buffers()])


@pytest.mark.parametrize("case", CASES)
def test_a_linear_layer(case, tmp_path):
    config, weights, gate = written(case)
    expected = load_file(WRITTEN / CASES[case][0] / "expected.safetensors")

    def make(config):
        options = {"quant_config": config.quant_config, "prefix": "gate_up_proj"}
        return {
            "joined": MergedColumnParallelLinear(WIDTH, [128, 128], False, **options)
        }

    def fill(model):
        for shard, matrix in enumerate([gate, scaled(gate, -1)]):
            for name, parameter in model.joined.named_parameters():
                parameter.weight_loader(parameter, matrix[name], shard)
        sizes.append(held_bytes(model))

    sizes = []
    with loaded(tmp_path, make, fill, config) as (model, _):
        assert outcomes(model) == {"joined": (True, weights)}
        out, _ = model.joined(expected["x"].bfloat16())
    wanted = torch.cat([expected[GATE], expected[GATE] / 2], 1)
    # The reference leaves the activations as they are.
    quantises = weights.startswith("fp8") or weights == "int8"
    assert_close(out, wanted, 0.2 if "a4" in weights else 0.05 if quantises else 0.02)
    assert held_bytes(model) < 1.1 * sizes[0]


@pytest.mark.parametrize("case", CASES)
def test_experts(case, tmp_path, monkeypatch):
    config, weights, gate = written(case)
    monkeypatch.setattr("kernelgen.vllm._formats._MOST_BYTES_AT_ONCE", 2**18)
    # vLLM will not make such experts without a kernel of its own, which Quark brings.
    emulation = "vllm.model_executor.layers.fused_moe.experts.ocp_mx_emulation_moe"
    monkeypatch.setattr(f"{emulation}.has_quark", lambda: True)
    checkpoint = {
        f"{expert}.{matrix}.{name}": tensor
        for expert in range(EXPERTS)
        for place, matrix in enumerate(MATRICES)
        for name, tensor in scaled(square(gate), -((expert + place) % 3)).items()
    }

    def make(config):
        options = {"quant_config": config.quant_config, "prefix": "experts"}
        return {"experts": FusedMoEFactory(EXPERTS, 2, WIDTH, WIDTH, **options)}

    def fill(model):
        parameters = dict(model.experts.routed_experts.named_parameters())
        for key, tensor in checkpoint.items():
            expert, matrix, name = key.split(".")
            own = f"{'w2' if matrix == 'down_proj' else 'w13'}_{name}"
            if (parameter := parameters.get(own)) is not None:
                shard = MATRICES[matrix]
                parameter.weight_loader(parameter, tensor, own, shard, int(expert))
        sizes.append(held_bytes(model))

    sizes, x, logits = [], torch.randn(5, WIDTH).bfloat16(), torch.randn(5, EXPERTS)
    with loaded(tmp_path, make, fill, config) as (model, config):
        assert outcomes(model)["experts"] == (True, weights)
        with set_forward_context(None, config):
            _, out = model.experts._apply_quant_method(x, logits, None)
    has_zeros = case in ("awq", "ct-int4-zeros")
    layer = kg.Checkpoint(checkpoint).experts(
        [str(expert) for expert in range(EXPERTS)],
        weights=weights,
        zero_points=has_zeros,
    )
    picks, ids = logits.softmax(-1).topk(2)
    routing = {"topk_ids": ids.int(), "topk_weights": picks / picks.sum(-1, True)}
    assert_close(out, kg.moe(x, **layer, **routing, weights=weights), 0.02)
    assert held_bytes(model) < 1.1 * sizes[0]


def compressed(weights, activations):
    group = {
        "targets": ["Linear"],
        "weights": weights,
        "input_activations": activations,
    }
    layout = "mxfp4-pack-quantized" if weights["num_bits"] == 4 else "float-quantized"
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"all": group},
    }


MX = {
    "type": "float",
    "strategy": "group",
    "group_size": 32,
    "scale_dtype": "torch.uint8",
}
MX4, MX8, DYNAMIC = MX | {"num_bits": 4}, MX | {"num_bits": 8}, {"dynamic": True}
BY_ROW = {"type": "float", "num_bits": 8, "strategy": "channel"}


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        ("mxfp8", compressed(MX8, MX8 | DYNAMIC)),
        ("mxfp4_a8", compressed(MX4, MX8 | DYNAMIC)),
        ("mxfp4_a4", compressed(MX4, MX4 | DYNAMIC)),
        ("fp8_a16", compressed(BY_ROW, None)),
    ],
)
def test_a_linear_layer_that_we_quantised(weights, settings, tmp_path):
    layer = plain.Layer(weights)

    def make(config):
        options = {"quant_config": config.quant_config, "prefix": "up"}
        return {"up": MergedColumnParallelLinear(WIDTH, [128, 128], False, **options)}

    def fill(model):
        for name, parameter in model.up.named_parameters():
            parameter.copy_(layer.tensors["w1_scale" if "scale" in name else "w1"][0])

    with loaded(tmp_path, make, fill, {"quantization_config": settings}) as (model, _):
        assert outcomes(model) == {"up": (True, weights)}
        out, _ = model.up(layer.tensors["x"])
    wanted = [layer.product("w1", 0, row) for row in layer.tensors["x"].double()]
    assert_close(out, torch.stack(wanted), 0.02)


def test_the_experts_of_gpt_oss(tmp_path, monkeypatch):
    """vLLM pads them for the Triton kernels that its ROCm build has."""
    choice = mxfp4.Mxfp4MoeBackend.TRITON, None
    monkeypatch.setattr(mxfp4, "select_mxfp4_moe_backend", lambda *_, **__: choice)
    layer = plain.Layer("mxfp4", biases=True)
    names = {"weight": "", "weight_scale": "_scale", "bias": "_bias"}

    def make(config):
        options = {"quant_config": config.quant_config, "activation": "swigluoai"}
        sizes = plain.EXPERTS, plain.TOPK, plain.HIDDEN, plain.INTER
        return {
            "experts": FusedMoEFactory(*sizes, has_bias=True, prefix="e", **options)
        }

    def fill(model):
        for name, parameter in model.experts.routed_experts.named_parameters():
            matrix, _, part = name.partition("_")
            tensor = layer.tensors[matrix[:2] + names[part]]
            parameter[tuple(map(slice, tensor.shape))] = tensor

    config = {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}
    with loaded(tmp_path, make, fill, config) as (model, _):
        assert outcomes(model)["experts"] == (True, "mxfp4")
        experts = model.experts.routed_experts
        x = torch.nn.functional.pad(
            layer.tensors["x"], (0, experts.hidden_size - WIDTH)
        )
        out = experts.forward_modular(
            x, layer.tensors["topk_weights"], layer.tensors["topk_ids"]
        )
    assert_close(out[:, :WIDTH], layer.expected(plain.gpt_oss_gate), 0.02)


def test_a_format_that_neither_can_run_is_refused(tmp_path, monkeypatch):
    theirs = linear._POSSIBLE_KERNELS[current_platform._enum]
    names = [kernel.__name__ for kernel in theirs if kernel.__name__ != "Kernelgen"]
    monkeypatch.setenv("VLLM_DISABLED_KERNELS", ",".join(names))
    config, _, _ = written("ct-int8-a16")
    (group,) = config["quantization_config"]["config_groups"].values()
    group["weights"]["group_size"] = 64

    def make(config):
        options = {"quant_config": config.quant_config, "prefix": "up"}
        return {"up": MergedColumnParallelLinear(WIDTH, [128], False, **options)}

    with (
        pytest.raises(NotImplementedError, match="no kernel for the format of up"),
        loaded(tmp_path, make, None, config),
    ):
        pass
