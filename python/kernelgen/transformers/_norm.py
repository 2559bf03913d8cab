"""RMS norms. Each family has a class of its own, so they are known by a probe."""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from kernelgen.torch import rms_norm
from kernelgen.torch._retry import retry
from kernelgen.transformers._part import (
    Left,
    Part,
    require_halves,
    require_own_tensors,
    suits,
)

_EPS = ("variance_epsilon", "eps")


def may_be_norm(module: Module) -> bool:
    weight = module._parameters.get("weight")
    has_eps = any(hasattr(module, name) for name in _EPS)
    return has_eps and weight is not None and weight.dim() == 1


class Norm(Part):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        require_own_tensors(module)
        require_halves(self.module.weight)
        self._eps = next(name for name in _EPS if hasattr(module, name))
        eps = getattr(module, self._eps)
        held = [*module.parameters(), *module.buffers(), *module.children()]
        arguments = inspect.signature(type(module).forward).parameters
        if len(held) != 1 or len(arguments) != 2 or not isinstance(eps, float):
            raise Left("is no plain RMS norm")
        self._unit_offset = self._probe(eps)

    @property
    def options(self) -> dict[str, Any]:
        eps = getattr(self.module, self._eps)
        return {"eps": float(eps), "unit_offset": self._unit_offset}

    def _probe(self, eps: float) -> bool:
        """Whether its factor is 1 + weight. The rows' sizes show what eps does."""
        held, seeded = self.module.weight, torch.Generator().manual_seed(0)
        noise = torch.randn(7, len(held), generator=seeded, dtype=torch.float32)
        sizes = torch.tensor([[1.0], [300.0], [eps**0.5 or 0.01]], dtype=torch.float32)
        weight, x = noise[0], (noise[1:].view(2, 3, -1) + 1) * sizes
        normed = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
        try:
            self.module._parameters["weight"] = weight.to(held.dtype)
            keeps_type = self.theirs(x.to(held.dtype)).dtype == held.dtype
            self.module._parameters["weight"] = weight
            found = self.theirs(x)
        except Exception as error:
            raise Left(f"is no plain RMS norm: {error}") from None
        finally:
            self.module._parameters["weight"] = held
        for offset in False, True:
            wanted = normed * (weight + offset)
            is_alike = keeps_type and found.shape == wanted.shape
            if is_alike and found.float().allclose(wanted, rtol=1e-4, atol=1e-5):
                return offset
        raise Left("does not compute what an RMS norm does")

    def __call__(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        (x,) = (*args, *kwargs.values())
        weight = self.module.weight
        if not suits(x, weight) or x.shape[-1:] != weight.shape:
            return self.theirs(x)

        def call(rows: Tensor) -> Tensor:
            return rms_norm(rows, weight, **self.options)

        rows = x.reshape(-1, len(weight)).contiguous()
        try:
            return call(rows).view(x.shape)
        except ValueError as error:
            return retry(error, call, (rows,)).view(x.shape)
