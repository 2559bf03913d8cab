"""The entry point, which vLLM calls in each of its processes.

vLLM's registries choose a class before a layer's shape is known, and cannot go back
on that. A kernel must be checked first, so the plug-in wraps the loading of a model.
"""

import functools
import logging
import re
from typing import Any

from kernelgen import serving

OLDEST, NEWEST = (0, 32), (0, 36)

# vLLM prints the loggers that lie under its own.
logger = logging.getLogger("vllm.kernelgen")


def register() -> None:
    if not serving.settings().may_serve():
        return
    import vllm

    version = tuple(map(int, re.findall(r"\d+", vllm.__version__)[:2]))
    if not OLDEST <= version <= NEWEST:
        known = " to ".join(".".join(map(str, each)) for each in (OLDEST, NEWEST))
        _stand_aside(f"it knows vLLM {known}, and this is {vllm.__version__}")
        return
    try:
        from vllm.model_executor.model_loader.base_loader import BaseModelLoader

        BaseModelLoader.load_model = _wrapped(BaseModelLoader.load_model)
    except (ImportError, AttributeError) as error:
        _stand_aside(f"this vLLM is not as its version says: {error}")


def _stand_aside(reason: str) -> None:
    logger.warning("kernelgen leaves every layer to vLLM's own kernels: %s", reason)


def _wrapped(theirs: Any) -> Any:
    if hasattr(theirs, "is_kernelgens"):
        return theirs

    @functools.wraps(theirs)
    def load_model(loader: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> Any:
        load = functools.partial(theirs, loader, vllm_config, *args, **kwargs)
        if (card := serving.card(vllm_config.device_config.device)) is None:
            if serving.settings().may_serve():
                _stand_aside("it has no target for this device")
            return load()
        try:
            from kernelgen.vllm import _loading

            _loading.require_usual(vllm_config)
        except (ImportError, AttributeError) as error:
            _stand_aside(f"this vLLM is not as its version says: {error}")
        except serving.Left as reason:
            _stand_aside(str(reason))
        else:
            return _loading.load(load, card, vllm_config)
        return load()

    load_model.is_kernelgens = True  # type: ignore[attr-defined]
    return load_model
