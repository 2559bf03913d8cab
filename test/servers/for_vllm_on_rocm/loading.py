"""Loads a few of vLLM's layers as it loads a model, by way of the plug-in."""

import contextlib
import json
from unittest import mock

import torch
from vllm.config import (
    CacheConfig,
    DeviceConfig,
    ModelConfig,
    VllmConfig,
    set_current_vllm_config,
)
from vllm.model_executor.model_loader.base_loader import BaseModelLoader

CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "max_position_embeddings": 256,
    "dtype": "bfloat16",
}


@contextlib.contextmanager
def without_a_gpu(config):
    memory = {"empty_cache": lambda: None, "max_memory_allocated": lambda: 0}
    with (
        set_current_vllm_config(config),
        mock.patch.multiple(torch.accelerator, **memory),
    ):
        yield


@contextlib.contextmanager
def loaded(folder, make, fill=None, hf_config=None, cache=None, **options):
    """`make` gives modules by name, from vLLM's config. `fill` loads their weights."""
    (folder / "config.json").write_text(json.dumps(CONFIG | (hf_config or {})))
    config = VllmConfig(
        model_config=ModelConfig(
            str(folder), skip_tokenizer_init=True, enforce_eager=True
        ),
        device_config=DeviceConfig("cpu"),
        cache_config=CacheConfig(**cache or {}),
        **options,
    )

    class Loader(BaseModelLoader):
        def download_model(self, model_config):
            raise NotImplementedError

        def create_model(self, **_):
            return torch.nn.ModuleDict(make(config))

        def load_weights(self, model, model_config):
            if fill:
                fill(model)

    with without_a_gpu(config):
        loader = Loader(config.load_config)
        yield loader.load_model(config, config.model_config), config


def outcomes(model):
    return {e.layer: (e.is_taken, e.detail) for e in model.kernelgen_report.entries}
