"""Layers of linear attention behind vLLM's own metadata, against Transformers."""

import contextlib
import ctypes
import itertools

import pytest
import torch
import transformers
from loading import loaded, outcomes
from plain import integers
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.models.kimi_linear.modeling_kimi_linear import (
    KimiLinearDeltaAttention,
)
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet
from vllm.config import KVTransferConfig
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.model_executor.layers.mamba.gdn import kimi_gdn_linear_attn as kimi
from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as qwen
from vllm.v1.attention.backend import CommonAttentionMetadata

NAME, HIDDEN, BLOCKS, DRAFTS = "layers.0.linear_attn", 256, 12, 2
CONNECTOR = KVTransferConfig(kv_connector="ExampleConnector", kv_role="kv_both")
CACHE = {
    "mamba_ssm_cache_dtype": "float32",
    "mamba_block_size": 256,
    "enable_prefix_caching": False,
}


def random(theirs):
    """Decays are slow, so that a wrong state shows for many tokens."""
    for name, tensor in theirs.named_parameters():
        if name.endswith(("A_log", "dt_bias")):
            tensor.uniform_(-3, -1)
        elif "norm" in name:
            tensor.uniform_(0.5, 1.5)
        tensor.copy_(tensor.bfloat16())
    return theirs


def joined(*layers):
    return torch.cat([layer.weight for layer in layers])


def of_qwen():
    """Transformers' layer, a maker of vLLM's, and the weights for that."""
    config = transformers.Qwen3_5TextConfig(
        hidden_size=HIDDEN,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        linear_key_head_dim=32,
        # vLLM's state is the transpose of ours, which a square one would hide.
        linear_value_head_dim=16,
        # Or the norm would magnify the rounding of a head that nearly cancels.
        rms_norm_eps=1e-4,
    )
    theirs = random(Qwen3_5GatedDeltaNet(config, 0))
    weights = theirs.state_dict() | {
        "in_proj_qkvz.weight": joined(theirs.in_proj_qkv, theirs.in_proj_z),
        "in_proj_ba.weight": joined(theirs.in_proj_b, theirs.in_proj_a),
    }
    return theirs, lambda v: qwen.QwenGatedDeltaNetAttention(config, v, NAME), weights


def of_kimi(bound=None):
    config = transformers.KimiLinearConfig(
        hidden_size=HIDDEN, linear_num_heads=8, linear_head_dim=16, rms_norm_eps=1e-5
    )
    theirs = random(KimiLinearDeltaAttention(config, 0))
    gate = theirs.forget_gate
    if bound:

        def bounded(x):
            logits = (gate.f_b_proj(gate.f_a_proj(x)) + gate.dt_bias).unflatten(
                2, (8, 16)
            )
            return bound * (gate.A_log.exp() * logits).sigmoid()

        gate.forward = bounded
    sizes = {"num_heads": 8, "head_dim": 16, "short_conv_kernel_size": 4}
    config.linear_attn_config = sizes | {"gate_lower_bound": bound}
    inputs = theirs.q_proj, theirs.k_proj, theirs.v_proj, theirs.b_proj, gate.f_a_proj
    weights = theirs.state_dict() | gate.state_dict()
    weights["in_proj_qkvgfab.weight"] = joined(*inputs)
    return theirs, lambda v: kimi.KimiGatedDeltaNetAttention(config, v, NAME), weights


@contextlib.contextmanager
def layer_of(family, folder, drafts=0, cache=None, **options):
    theirs, make, weights = family()

    def made(config):
        layer = make(config)
        layer.num_spec = drafts
        return {"layer": layer}

    def fill(model):
        for name, tensor in model.layer.named_parameters():
            tensor.copy_(weights[name].view_as(tensor))

    with loaded(folder, made, fill, cache=CACHE | (cache or {}), **options) as both:
        yield *both, theirs


class Captured(TorchDispatchMode):
    """Refuses the operators that would wait for a GPU."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        assert torch.Tag.data_dependent_output not in operator.tags
        if "index" in operator.__name__ and isinstance(arguments[1], list | tuple):
            assert all(x is None or x.dtype != torch.bool for x in arguments[1])
        else:
            assert torch.Tag.dynamic_output_shape not in operator.tags
        return operator(*arguments, **keywords or {})


@pytest.fixture(autouse=True)
def on_the_cpu_without_reading_it(monkeypatch):
    from kernelgen.vllm._recurrent import _Layer

    def run(*arguments, theirs=_Layer._run, **keywords):
        with Captured():
            theirs(*arguments, **keywords)

    monkeypatch.setattr(_Layer, "_run", run)
    monkeypatch.setattr(qwen.current_platform, "current_device", lambda: "cpu", False)


class Server:
    """Sequence `i` has the blocks from 1 + 3 * i on. Sequence `None` is padding."""

    def __init__(self, layer, config, theirs):
        self.layer, self.config = layer, config
        self.inputs = torch.randn(3, 64, HIDDEN).bfloat16()
        self.wanted = theirs(self.inputs.float())
        self.done, self.accepted, self.graphs = [0] * 3, [1] * 3, {}
        spec = layer.get_kv_cache_spec(config)
        page = BLOCKS, 1, 1, spec.page_size_bytes + 48
        self.pages = torch.randint(-128, 128, page, dtype=torch.int8)
        layer.bind_kv_cache(self.pages)
        kind = layer.get_attn_backend().get_builder_cls()
        self.builder = kind(spec, [NAME], config, torch.device("cpu"))
        self.builder.use_full_cuda_graph = True
        self.builder.use_spec_decode = bool(layer.num_spec)
        self.builder.num_spec = layer.num_spec
        self.builder.decode_cudagraph_max_bs = 16
        for name, x in vars(self.builder).items():
            if isinstance(x, torch.Tensor):
                columns = [1 + layer.num_spec] * (x.dim() - 1)
                setattr(self.builder, name, x.new_zeros(64, *columns))

    def metadata(self, batch, tokens):
        lengths = [length for _, length, *_ in batch]
        starts = integers([0, *itertools.accumulate(lengths)])
        ends = integers([n + (0 if i is None else self.done[i]) for i, n, *_ in batch])
        table = [
            [0] * 3 if i is None else [1 + 3 * i + n for n in range(3)]
            for i, *_ in batch
        ]
        common = CommonAttentionMetadata(
            query_start_loc=starts,
            query_start_loc_cpu=starts,
            seq_lens=ends,
            seq_lens_cpu_upper_bound=ends,
            num_reqs=len(batch),
            num_actual_tokens=tokens,
            max_query_len=max(lengths),
            max_seq_len=64,
            block_table_tensor=integers(table),
            slot_mapping=None,
            is_prefilling=torch.tensor(
                [i is not None and not self.done[i] for i, *_ in batch]
            ),
        )
        accepted = integers([1 if i is None else self.accepted[i] for i, *_ in batch])
        drafts = integers([n - 1 if right else -1 for _, n, *right in batch])
        built = self.builder.build(0, common, accepted, drafts)
        if built.num_prefills:
            return built
        # A graph has only the first batch's tensors, which the builder fills anew.
        key = len(batch), tokens, built.spec_sequence_masks is None
        return self.graphs.setdefault(key, built)

    def copy(self, old, new):
        """As prefix caching does, from the last token that was accepted."""
        finders = mamba_utils.get_conv_copy_spec, mamba_utils.get_temporal_copy_spec
        for state, find in zip(self.layer.kv_cache, finders, strict=True):
            part = find(state, range(BLOCKS), 1 + 3 * old, self.accepted[old])
            size = part.num_elements * state.itemsize
            ctypes.memmove(state[1 + 3 * new].data_ptr(), part.start_addr, size)
        for each in self.inputs, self.wanted, self.done:
            each[new] = each[old]
        self.accepted[new] = 1

    def step(self, *batch, padding=0):
        """Each is a sequence and its tokens, and for drafts how many are accepted."""
        x = torch.randn(sum(each[1] for each in batch) + padding, HIDDEN).bfloat16()
        metadata = self.metadata(batch, len(x))
        start, rows, wanted, others = 0, [], [], set(range(BLOCKS))
        padded = torch.ones(len(x), dtype=torch.bool)
        for i, length, *right in batch:
            if i is not None:
                padded[start : start + length] = False
                count, first = (*right, length)[0], self.done[i]
                x[start : start + count] = self.inputs[i, first : first + count]
                wanted.append(self.wanted[i, first : first + count])
                rows += range(start, start + count)
                self.done[i], self.accepted[i] = first + count, count if right else 1
                others -= {1 + 3 * i + n for n in range(length if right else 1)}
            start += length
        before, others = self.pages.clone(), list(others)
        positions = [None] * isinstance(self.layer, kimi.KimiGatedDeltaNetAttention)
        with set_forward_context({NAME: metadata}, self.config):
            out = self.layer(x, *positions).float()
        assert torch.equal(self.pages[others], before[others])
        assert not out[padded].any()
        if rows:
            errors = (out[rows] - torch.cat(wanted)).norm(dim=1)
            assert errors.max() < 0.03 * self.wanted.norm(dim=2).mean()


FAMILIES = {"qwen": of_qwen, "kimi": of_kimi, "bounded": lambda: of_kimi(-0.5)}


@pytest.mark.parametrize("family", FAMILIES)
def test_prompts_decodes_and_padding(family, tmp_path):
    with layer_of(FAMILIES[family], tmp_path) as (model, config, theirs):
        assert outcomes(model)["layer"][0]
        server = Server(model.layer, config, theirs)
        server.step((0, 20), (1, 2))
        server.step((1, 1), (2, 1), (0, 35))
        server.step(*[(None, 1)] * 4)
        server.step((2, 1), (0, 1), (None, 0), (None, 0), padding=2)
        server.step((1, 1), (0, 1), (2, 1), (None, 0), padding=1)


@pytest.mark.parametrize("family", ["qwen", "kimi"])
def test_draft_tokens(family, tmp_path):
    with layer_of(FAMILIES[family], tmp_path, DRAFTS) as (model, config, theirs):
        server = Server(model.layer, config, theirs)
        server.step((0, 5), (1, 1))
        server.step(*[(None, 3, 1)] * 3)
        server.step((0, 3, 3), (1, 3, 1), (None, 0), padding=3)
        server.step((0, 2, 2), (2, 20), (1, 3, 2))
        server.step((1, 1, 1), (0, 3, 1), (2, 3, 3), padding=2)
        server.step((0, 1), (2, 3, 2), (1, 1))
        server.copy(2, 0)
        server.step((0, 1), (1, 1))


def test_no_state_is_wanted_from_the_middle_of_a_prompt(tmp_path):
    caching = {"enable_prefix_caching": True}
    with layer_of(of_qwen, tmp_path, cache=caching) as (model, config, theirs):
        assert outcomes(model)["layer"][0]
        builder = Server(model.layer, config, theirs).builder
    assert getattr(builder, "checkpoint_alignment", None) is None


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cache": {"mamba_ssm_cache_dtype": "auto"}}, "--mamba-ssm-cache-dtype"),
        ({"cache": {"mamba_cache_dtype": "float32"}}, "its windows"),
        ({"kv_transfer_config": CONNECTOR}, "a KV connector"),
    ],
)
def test_what_is_left(options, reason, tmp_path):
    with layer_of(of_qwen, tmp_path, **options) as (model, _, _):
        is_taken, detail = outcomes(model)["layer"]
        assert not is_taken
        assert reason in detail
        assert model.layer.conv1d.weight.is_contiguous()
