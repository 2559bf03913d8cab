"""What stands in for a module's `forward`, and when it may do the work of others."""

import inspect
from typing import Any, TypeVar

import torch
from torch.nn import Module

NAME = "kernelgen"
HALVES = (torch.bfloat16, torch.float16)

_Part = TypeVar("_Part", bound="Part")


class Left(NotImplementedError):
    """Why a module stays with PyTorch, in words that follow its name."""


class Part:
    """The module keeps its class, its parameters and its hooks."""

    def __init__(self, module: Module) -> None:
        self.module: Any = module

    def install(self) -> None:
        self.module.forward = self

    def theirs(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.module).forward(self.module, *args, **kwargs)

    def stands_for(self, module: Module) -> bool:
        """Whether nothing is lost by not calling `module`, such as a LoRA or a hook."""
        return vars(module).get("forward") is self and not (
            module._forward_hooks or module._forward_pre_hooks
        )


def bare(module: Module, kind: type[_Part]) -> _Part | None:
    """The module's part, if it is of that kind and may be fused."""
    part = vars(module).get("forward")
    return part if isinstance(part, kind) and part.stands_for(module) else None


def may_fuse(x: torch.Tensor) -> bool:
    """Fused layers alias weights and write in place, which no tracer should see."""
    return not (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or torch.is_autocast_enabled(x.device.type)
        or x.dtype not in HALVES
        or x.numel() == 0
    )


def suits(x: torch.Tensor, weight: torch.Tensor) -> bool:
    """Whether PyTorch would compute this call in the weight's own 16-bit type."""
    kind = x.device.type
    is_cast = (
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) != x.dtype
    )
    return x.dtype == weight.dtype and x.dtype in HALVES and not is_cast


def has_forward_of(module: Module, known: type[Module]) -> bool:
    """Transformers' models copy each other's classes, so their code is compared."""
    codes = (
        getattr(inspect.unwrap(kind.forward), "__code__", None)
        for kind in (type(module), known)
    )
    ours, theirs = (c and (c.co_code, c.co_names, c.co_consts) for c in codes)
    return ours == theirs


def require_own_tensors(module: Module) -> None:
    for tensor in *module.parameters(recurse=False), *module.buffers(recurse=False):
        if type(tensor) not in (torch.nn.Parameter, torch.Tensor) or tensor.is_meta:
            raise Left("has sharded, wrapped or offloaded weights")


def require_halves(weight: torch.Tensor) -> None:
    if weight.dtype not in HALVES:
        raise Left(f"has weights of type {weight.dtype}")
