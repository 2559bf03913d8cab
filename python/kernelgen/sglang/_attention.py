"""Stands in front of SGLang's attention back ends."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import torch
from sglang.srt.layers.attention.attention_registry import (
    ATTENTION_BACKENDS,
    register_attention_backend,
)
from sglang.srt.layers.attention.base_attn_backend import SharedReadEnds
from sglang.srt.layers.cp.base import is_cp_enabled
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.runtime_context import get_exec, get_parallel
from torch import Tensor

from kernelgen.serving import Card, Left, Report
from kernelgen.sglang._known import as_known
from kernelgen.sglang._layers import Layer, Step, make_layer, steps_of

# The others compute something else, such as attention over selected keys.
PLAIN_BACKENDS = ("aiter", "fa3", "flashinfer", "torch_native", "triton")

# A batch with any of these has a mask, or a result, of its own.
_UNUSUAL = (
    *("spec_info", "bidir_blocks", "multi_item_delimiter_indices", "decision_layouts"),
    *("encoder_lens", "cross_attention_custom_mask", "attn_cp_metadata"),
)
_OTHER_PREPARATIONS = (
    "init_forward_metadata_out_graph",
    "init_forward_metadata_for_breakable_cuda_graph_capture",
    "prepare_forward_metadata_for_breakable_cuda_graph_replay",
)

logger = logging.getLogger(__package__)


@contextlib.contextmanager
def taking(runner: Any, card: Card, report: Report) -> Iterator[None]:
    """The back ends that are made meanwhile give us the layers that we can take."""
    made: list[Any] = []

    def make(factory: Callable[[Any], Any], runner: Any) -> Any:
        made.append(factory(runner))
        return made[-1]

    theirs = {
        name: ATTENTION_BACKENDS[name]
        for name in PLAIN_BACKENDS
        if name in ATTENTION_BACKENDS
    }
    for name, factory in theirs.items():
        register_attention_backend(name)(functools.partial(make, factory))
    try:
        yield
    finally:
        ATTENTION_BACKENDS.update(theirs)

    layers: dict[RadixAttention, Layer] = {}
    for name, module in runner.model.named_modules():
        if isinstance(module, RadixAttention):
            with report.taking("attention", name) as entry, as_known():
                card.require("attention")
                _require_usual(runner, made)
                parent = runner.model.get_submodule(name.rpartition(".")[0])
                layers[module] = make_layer(card, runner, module, parent)
                entry.detail = layers[module].detail
    for backend in made if layers else ():
        _Front(backend, runner, layers).install()


def _require_usual(runner: Any, backends: list[Any]) -> None:
    reasons = {
        f"the back end is none of {', '.join(PLAIN_BACKENDS)}": not backends,
        "this is a draft model": runner.is_draft_worker,
        "the model has an encoder": runner.model_config.is_encoder_decoder,
        "the model attends in chunks": runner.attention_chunk_size,
        "the cache is in unified memory": runner.runner_ids.is_translating,
        "ranks share each context": is_cp_enabled() or get_parallel().dcp_enabled,
        "it decodes by diffusion": get_exec().dllm.dllm_algorithm,
        "a sequence's last bits must not depend on its batch": (
            get_exec().deterministic.enable_deterministic_inference
        ),
    }
    for reason, holds in reasons.items():
        if holds:
            raise Left(reason)


class _Front:
    """It replaces methods of the one object, whose class SGLang's models look at."""

    def __init__(
        self, backend: Any, runner: Any, layers: dict[RadixAttention, Layer]
    ) -> None:
        self._backend, self._runner, self._layers = backend, runner, layers
        self._pools = {layer.pool for layer in layers.values()}
        self._modes = {mode for layer in layers.values() for mode in layer.modes}
        self._steps: dict[str, Step] = {}
        self._told: set[str] = set()

    def install(self) -> None:
        self._wrap("init_forward_metadata", self._prepare_eagerly)
        self._wrap("init_forward_metadata_in_graph", self._prepare_in_graph)
        for name in _OTHER_PREPARATIONS:
            self._wrap(name, self._prepare_nothing)
        self._wrap("shared_read_ends", self._shared_read_ends)
        for name in "forward_decode", "forward_extend":
            self._wrap(name, torch.compiler.disable(self._forward))

    def _wrap(self, name: str, ours: Callable[..., Any]) -> None:
        theirs = getattr(self._backend, name)
        setattr(self._backend, name, functools.partial(ours, theirs))

    def _is_usual(self, batch: Any) -> bool:
        return batch.forward_mode in self._modes and all(
            getattr(batch, name, None) is None for name in _UNUSUAL
        )

    def _prepare_nothing(self, theirs: Any, *args: Any, **kwargs: Any) -> Any:
        self._steps = {}
        return theirs(*args, **kwargs)

    def _prepare_eagerly(self, theirs: Any, forward_batch: Any) -> None:
        self._prepare_nothing(theirs, forward_batch)
        if self._is_usual(forward_batch) and forward_batch.batch_size:
            lengths = forward_batch.seq_lens_cpu
            # Rounded up, so that a step's calls are like those of the step before.
            longest = None if lengths is None else int(lengths.max()) | 255
            self._steps = steps_of(self._runner, forward_batch, self._pools, longest)

    def _prepare_in_graph(self, theirs: Any, forward_batch: Any) -> None:
        """A replay does this again, on the buffers that SGLang has refilled."""
        self._prepare_nothing(theirs, forward_batch)
        if self._is_usual(forward_batch) and forward_batch.forward_mode.is_decode():
            self._steps = steps_of(self._runner, forward_batch, self._pools, None)

    def _shared_read_ends(self, theirs: Any, fm: ForwardMode) -> SharedReadEnds:
        """The scheduler must not write its tables until a graph has read them."""
        ours = [SharedReadEnds.IN_REPLAY] if fm.is_decode() else []
        return SharedReadEnds.max_of([theirs(fm), *ours])

    def _forward(
        self,
        theirs: Any,
        q: Tensor,
        k: Tensor | None,
        v: Tensor | None,
        layer: RadixAttention,
        forward_batch: Any,
        save_kv_cache: bool = True,
        **kwargs: Any,
    ) -> Any:
        ours = self._layers.get(layer)
        if ours and self._steps and forward_batch.forward_mode in ours.modes:
            given = {
                n: x for n, x in kwargs.items() if x is not None and x is not False
            }
            reason = self._objection(forward_batch) or ours.objection(q, given)
            if not reason:
                new = (k, v) if save_kv_cache and k is not None else None
                return ours(self._backend.kv_layers, self._steps, q, new, **given)
            if reason not in self._told:
                self._told.add(reason)
                logger.info("kernelgen leaves attention to SGLang when %s", reason)
        return theirs(q, k, v, layer, forward_batch, save_kv_cache, **kwargs)

    def _objection(self, batch: Any) -> str | None:
        """Models set these after the batch has been prepared."""
        if getattr(self._backend.forward_metadata, "custom_mask", None) is not None:
            return "a batch has a mask of its own"
        return "a batch wants the log-sum-exp" if batch.mha_return_lse else None
