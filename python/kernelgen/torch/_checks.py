"""For the calls that take another library's arguments."""

from torch import Tensor


def require_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            kind = type(value).__name__
            raise TypeError(f"'{name}' has type {kind}; it must be Tensor")


def refuse(**is_given: bool) -> None:
    for name, given in is_given.items():
        if given:
            raise NotImplementedError(f"kernelgen does not support '{name}'")
