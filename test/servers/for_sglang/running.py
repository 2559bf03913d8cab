"""SGLang's real model runner, on CPU tensors. Its scheduler's loop does not run."""

import collections
import functools
import logging
import multiprocessing
import os
import sys

import sglang.srt.models.registry  # noqa: F401 (Each fork would import every model.)
import torch
from sglang.benchmark import model_batch
from sglang.srt.layers.quantization.unquant import UnquantizedFusedMoEMethod
from sglang.srt.layers.rotary_embedding import base as rotary
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import PortArgs, ServerArgs

EMULATED = "emulate=gfx942,unchecked"


def forked(test):
    """SGLang keeps its arguments, hooks and process groups for a process's life."""

    @functools.wraps(test)
    def run(**arguments):
        def child():
            sys.stdout = sys.stderr
            test(**arguments)

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0

    return run


class Server:
    """`said` is what the plug-in logged, and `calls` counts what it ran."""

    def __init__(self, folder, words=EMULATED, **arguments):
        os.environ["KERNELGEN_SERVE"] = words
        self.said, self.calls = "", collections.Counter()
        self._watch()
        # Rope would import a GPU's kernel, and experts would not use their runner.
        rotary._is_cpu = True
        UnquantizedFusedMoEMethod.apply = UnquantizedFusedMoEMethod.forward_cuda
        model_batch.get_tokenizer = lambda *_, **__: None
        load_plugins()
        usual = {
            "attention_backend": "triton",
            "device": "cpu",
            "disable_cuda_graph": True,
            "dtype": "bfloat16",
            "max_running_requests": 8,
            "max_total_tokens": 1024,
            "mem_fraction_static": 0.9,
            "skip_tokenizer_init": True,
        }
        given = ServerArgs(model_path=str(folder), **usual | arguments)
        given.resolve_once()
        ports = PortArgs.init_new(given)
        self._batches, *_ = model_batch._load_rank_model(given, ports, 0, 0, False)
        self.runner = self._batches.torch_runner

    def _watch(self):
        from kernelgen.sglang import _experts, _layers

        def counted(kind, method):
            def call(*args, **kwargs):
                self.calls[kind] += 1
                return method(*args, **kwargs)

            return call

        def note(record):
            self.said += " ".join(record.getMessage().split()) + "\n"
            return True

        _layers.Layer.__call__ = counted("attention", _layers.Layer.__call__)
        _experts._Experts.run = counted("experts", _experts._Experts.run)
        logging.getLogger("kernelgen.sglang").addFilter(note)

    def logits(self, sequences, cut, decodes):
        """Two chunks of each prompt, then a token at a time. Gives each one's last."""
        prompts = [tokens[:-decodes] for tokens in sequences]
        firsts = [prompt[:cut] for prompt in prompts]
        requests = model_batch.prepare_synthetic_inputs_for_latency_test(
            len(prompts), 0, firsts, decodes + 1
        )
        steps = [self._batches.extend(requests)[1].clone()]
        lengths = type("Lengths", (), {"cut_len": cut})
        model_batch.prepare_extend_inputs_for_correctness_test(
            lengths, prompts, requests, self.runner
        )
        _, logits, batch = self._batches.extend(requests)
        steps.append(logits.clone())
        for place in range(-decodes, 0):
            tokens = torch.tensor([each[place] for each in sequences])
            steps.append(self._batches.decode(tokens, batch)[1].clone())
        return torch.stack(steps, 1)
