"""Takes a model's layers while vLLM loads it.

Attention is taken as its layers are made, since the cache's layout follows from the
back end. The rest is taken once the weights are in, and before vLLM rearranges them.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from torch.nn import Module
from vllm import envs
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.attention.chunked_local_attention import (
    ChunkedLocalAttention,
)
from vllm.model_executor.model_loader import base_loader
from vllm.v1.attention import selector

from kernelgen.serving import Card, Left, Report
from kernelgen.vllm import _backend, _latent, _products, _recurrent, _rows, _stand_in
from kernelgen.vllm._plugin import logger

# Their subclasses bring back ends of their own, or reach into vLLM's.
_OFFERED = (Attention, ChunkedLocalAttention, MLAAttention)
_ATTENTION_INIT = Attention.__init__


def require_usual(config: Any) -> None:
    if envs.VLLM_BATCH_INVARIANT:
        raise Left("VLLM_BATCH_INVARIANT is set, and our last bits vary with the batch")
    if not isinstance(config.additional_config, dict):
        raise Left("additional_config is no dict, so compiled graphs could be stale")


def load(theirs: Callable[[], Module], card: Card, config: Any) -> Module:
    report = Report(card, "vLLM")
    process = base_loader.process_weights_after_loading

    def take_and_process(model: Module, *args: Any, **kwargs: Any) -> None:
        _rows.take(model, card, config, report)
        _recurrent.take(model, card, config, report)
        _products.take(model, card, config, report)
        try:
            process(model, *args, **kwargs)
        finally:
            if get_tensor_model_parallel_rank() == 0 or card.lacks_kernels():
                logger.info("%s", report)

    if "linear" in card.settings.parts:
        _stand_in.register()
    with contextlib.ExitStack() as stack:
        for kind in _OFFERED:
            offer = _offering(kind.__init__, card, report)
            stack.enter_context(_replaced(kind, "__init__", offer))
        stack.enter_context(
            _replaced(base_loader, "process_weights_after_loading", take_and_process)
        )
        model = theirs()
    model.kernelgen_report = report
    # vLLM's key for the graphs that it has compiled covers this, and none of our doing.
    state = [config.additional_config.get("kernelgen"), card.fingerprint()]
    state += [(each.part, each.layer, each.is_taken) for each in report.entries]
    digest = hashlib.sha256(repr(state).encode()).hexdigest()
    config.additional_config["kernelgen"] = digest
    return model


@contextlib.contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    theirs = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, theirs)


def _offering(init: Callable[..., None], card: Card, report: Report) -> Any:
    """A constructor that tries our back end, and runs again with vLLM's if it must."""

    def offer(layer: Any, *args: Any, **kwargs: Any) -> None:
        if selector._cached_get_attn_backend is _choose:
            init(layer, *args, **kwargs)  # As the base of a class that is being offered
            return
        try:
            card.require("attention")
            _require_ordinary(layer, kwargs)
            ours = dict(kwargs)
            if isinstance(layer, MLAAttention):
                ours["prefill_backend_cls"] = _latent.Prefill
            with _replaced(selector, "_cached_get_attn_backend", _choose):
                init(layer, *args, **ours)
            is_taken, detail = True, layer.impl.detail
        except Left as reason:
            is_taken, detail = False, str(reason)
            with _replaced(Attention, "__init__", _ATTENTION_INIT):
                init(layer, *args, **kwargs)
        _backend.require_same_cache(layer)
        report.note("attention", layer.layer_name, is_taken=is_taken, detail=detail)

    return offer


def _require_ordinary(layer: Any, arguments: dict[str, Any]) -> None:
    if type(layer) not in _OFFERED:
        raise Left(f"it is a {type(layer).__name__}")
    if arguments.get("attn_backend") or arguments.get("prefill_backend_cls"):
        raise Left("the model names its own back end")
    for name in (
        "use_alibi_sqrt",
        "query_pre_quantized",
        "non_causal_multi_token_decode",
    ):
        if arguments.get(name):
            raise Left(f"it has {name}")
    if arguments.get("head_size_v") is not None:
        raise Left("its values have a width of their own")


def _choose(backend: Any, attn_selector_config: Any, **_: Any) -> Any:
    """In place of the platform's choice. vLLM's own rules say what the layer needs."""
    if backend is not None:
        raise Left(f"the back end {backend.name} was asked for")
    family = _latent.Backend if attn_selector_config.use_mla else _backend.Backend
    ours = _backend.for_current_pages(family)
    needs = attn_selector_config._asdict()
    if reasons := ours.validate_configuration(device_capability=None, **needs):
        raise Left(", ".join(reasons))
    return ours
