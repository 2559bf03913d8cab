"""The releases of SGLang whose insides the plug-in knows."""

import contextlib
from collections.abc import Iterator

from kernelgen.serving import Left

KNOWN = "1.0"


def require_known(version: str) -> None:
    if not version.startswith(f"{KNOWN}."):
        raise Left(f"it knows SGLang {KNOWN}, and this is {version}")


@contextlib.contextmanager
def as_known() -> Iterator[None]:
    """A later patch, or a fork, may have moved something."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise Left(f"this SGLang is not as its version says: {error}") from None
