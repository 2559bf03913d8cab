"""What of the plug-in for vLLM needs no vLLM. test/servers has the rest."""

import sys
import tomllib
from importlib.metadata import EntryPoint
from types import ModuleType, SimpleNamespace

import pytest
import torch
from kernelgen import serving
from kernelgen.vllm._paged import Batch, Paged

from ..conftest import ROOT
from . import plain
from .plain import DEVICE, HEADS, KV_HEADS, assert_rows_close, integers

ASKED = "on" if plain.HAS_GPU else "emulate=gfx942"
LOADER = "vllm.model_executor.model_loader.base_loader"


@pytest.fixture
def register():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    group = "vllm.general_plugins"
    return EntryPoint("", project["entry-points"][group]["kernelgen"], group).load()


@pytest.fixture
def vllm(monkeypatch):
    """A vLLM that has nothing but a loader."""

    class BaseModelLoader:
        def load_model(self, vllm_config, model_config):
            return "vLLM's model"

    for name in "vllm", LOADER:
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    sys.modules[LOADER].BaseModelLoader = BaseModelLoader
    sys.modules["vllm"].__version__ = "0.34.1.dev5+rocm"
    monkeypatch.setenv(serving.VARIABLE, ASKED)
    return sys.modules["vllm"]


def loader():
    return sys.modules[LOADER].BaseModelLoader


@pytest.mark.parametrize("version", ["0.31.9", "0.37.0rc1", "1.32", "dev"])
def test_an_unknown_version_keeps_its_kernels(version, vllm, register, caplog):
    vllm.__version__, theirs = version, loader().load_model
    register()
    assert loader().load_model is theirs
    assert f"it knows vLLM 0.32 to 0.36, and this is {version}" in caplog.text


def test_a_version_that_lacks_a_part_keeps_its_kernels(vllm, register, caplog):
    register()
    register()
    config = SimpleNamespace(device_config=SimpleNamespace(device=DEVICE))
    assert loader()().load_model(vllm_config=config, model_config=0) == "vLLM's model"
    assert caplog.text.count("is not as its version says") == 1


def test_it_does_nothing_unasked_without_an_amd_gpu(
    vllm, register, monkeypatch, caplog
):
    monkeypatch.delenv(serving.VARIABLE)
    monkeypatch.setattr(torch.version, "hip", None)
    theirs = loader().load_model
    register()
    assert loader().load_model is theirs
    assert not caplog.text


class Server:
    """Refills the same buffers for each step, as vLLM does, and runs the back end."""

    SEQUENCES, TOKENS, PAGES, PAGE = 6, 96, 40, 16

    def __init__(self):
        self.back_end = Paged(
            serving.card(DEVICE),
            heads=HEADS,
            kv_heads=KV_HEADS,
            head_dim=64,
            page_size=self.PAGE,
            dtype=torch.bfloat16,
            kv_dtype=torch.bfloat16,
            scale=0.2,
        )
        self.cache = plain.randn(
            1 + self.SEQUENCES * self.PAGES, KV_HEADS, self.PAGE, 128
        )
        self.q, self.k, self.v = plain.heads(self.TOKENS)
        self.out = torch.empty_like(self.q)
        self.common = SimpleNamespace(
            causal=True,
            num_reqs=self.SEQUENCES,
            block_table_tensor=integers([[0] * self.PAGES] * self.SEQUENCES),
            seq_lens=integers([0] * self.SEQUENCES),
            query_start_loc=integers([0] * (self.SEQUENCES + 1)),
            slot_mapping=torch.full((self.TOKENS,), -1, device=DEVICE),
        )

    def run(self):
        layer, batch = (
            SimpleNamespace(_k_scale=None, _v_scale=None),
            Batch.of(self.common),
        )
        tensors = self.k, self.v, self.cache
        self.back_end.do_kv_cache_update(layer, *tensors, batch.slot_mapping)
        self.back_end.forward(layer, self.q, *tensors, batch, self.out)

    def refill(self):
        """With decodes, drafts, at most one prompt, and padding. Gives the result."""
        queries = torch.tensor([0, 1, 1, 4])[torch.randint(4, (self.SEQUENCES,))]
        queries[torch.randint(self.SEQUENCES, ())] = torch.randint(1, 77, ())
        lengths = (queries + torch.randint(500, queries.shape)) * (queries > 0)
        starts = torch.nn.functional.pad(queries.cumsum(0), (1, 0))
        table = torch.randperm(len(self.cache) - 1).view(self.SEQUENCES, -1) + 1
        places = (table[..., None] * self.PAGE + torch.arange(self.PAGE)).flatten(1)
        for buffer, new in zip(
            (self.q, self.k, self.v), plain.heads(self.TOKENS), strict=True
        ):
            buffer.copy_(new)
        rows = self.cache.cpu().transpose(1, 2).flatten(0, 1)
        slots, expected = torch.full((self.TOKENS,), -1), []
        for own, length, start, end in zip(
            places, lengths, starts, starts[1:], strict=False
        ):
            slots[start:end] = own[length - (end - start) : length]
            rows[slots[start:end]] = torch.cat([self.k, self.v], -1)[start:end].cpu()
            keys = rows[own[:length]].chunk(2, -1)
            expected.append(
                plain.attention(self.q[start:end], *keys, True, scale=0.2)[0]
            )
        self.common.block_table_tensor.copy_(table)
        self.common.seq_lens.copy_(lengths)
        self.common.query_start_loc.copy_(starts)
        self.common.slot_mapping.copy_(slots)
        return torch.cat(expected)

    def check(self, run, steps):
        for _ in range(steps):
            expected = self.refill()
            run()
            assert_rows_close(self.out[: len(expected)], expected)


def test_the_back_end_serves_changing_batches(monkeypatch):
    monkeypatch.setenv(serving.VARIABLE, f"{ASKED},unchecked")
    server = Server()
    server.check(server.run, 3)


@plain.needs_gpu
def test_the_back_end_in_a_graph_replayed_1000_times(monkeypatch):
    monkeypatch.setenv(serving.VARIABLE, ASKED)
    server, graph = Server(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        server.run()
    server.check(graph.replay, 1000)
