"""The plug-in for SGLang. docs/servers.md says what its users see.

SGLang names its back ends before a layer's shape is known, and a kernel must be checked
first. So the plug-in lets SGLang make its own, and stands in front of them. Whatever
it cannot take, a layer or a single batch, goes on to those.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch

from kernelgen import serving
from kernelgen.sglang._known import as_known, require_known

__all__ = ["register"]

_HOOKED = "sglang.srt.model_executor.model_runner.ModelRunner.init_attention_backends"

logger = logging.getLogger(__name__)


def register() -> None:
    """The entry point, which SGLang calls in each of its processes."""
    if not serving.settings().may_serve():
        return
    import sglang

    try:
        require_known(sglang.__version__)
    except serving.Left as reason:
        _stand_aside(str(reason))
        return
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(_HOOKED, _start, HookType.AROUND)


def _stand_aside(reason: str) -> None:
    logger.warning("kernelgen leaves every layer to SGLang's own kernels: %s", reason)


def _start(make_backends: Callable[[Any], None], runner: Any) -> None:
    """By now the weights and the cache are there, and no graph has been captured."""
    if (card := serving.card(runner.device)) is None:
        _stand_aside("it has no target for this device")
        return make_backends(runner)
    try:
        with as_known():
            from kernelgen.sglang import _attention, _experts
    except serving.Left as reason:
        _stand_aside(str(reason))
        return make_backends(runner)
    report = serving.Report(card, "SGLang")
    with _attention.taking(runner, card, report):
        make_backends(runner)
    _experts.take(runner.model, card, report)
    if torch.distributed.get_rank() == 0 or card.lacks_kernels():
        logger.info("%s", report)
