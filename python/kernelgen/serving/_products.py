"""Linear layers, experts and routers.

The weights stay in the server's own module, so that whatever it does to its modules,
such as counting their memory or loading them again, reaches ours too.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

import kernelgen.torch as kg
from kernelgen.serving._card import Card, Kernel, Left, type_name
from kernelgen.serving._rows import dense


class _Weighted:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._bundle = kernel, kernel.path
        self._attributes: dict[str, str] = {}

    def keep(
        self,
        module: Module,
        tensors: Mapping[str, Tensor],
        replacing: Iterable[str] = (),
    ) -> None:
        """Packs the operator's `tensors`, and leaves them in the module.

        They were made from its parameters `replacing`. Those that the kernel reads as
        they are stay, and the others are emptied. If it raises, nothing has changed.
        """
        self._check(tensors)
        packed = kg.pack(self._kernel.bundle, **tensors)
        theirs = {name: getattr(module, name) for name in replacing}
        self._attributes = {}
        for name, tensor in packed.items():
            own = next((n for n, x in theirs.items() if _is_same(x, tensor)), None)
            self._attributes[name] = own or f"kernelgen_{name}"
            if own is None:
                module.register_buffer(self._attributes[name], tensor)
        for name in theirs.keys() - self._attributes.values():
            # Servers read a weight's type and device. Another module may share it.
            empty = Parameter(theirs[name].data.new_empty(0), requires_grad=False)
            setattr(module, name, empty)

    def _check(self, tensors: Mapping[str, Tensor]) -> None:
        """A launch would refuse the same, but by then the server's weights are gone."""
        bundle = self._kernel.bundle
        specs = {spec.name: spec for spec in bundle.tensors}
        for name, tensor in tensors.items():
            if name not in specs:
                raise Left(f"the kernel has no place for '{name}'")
            found = type_name(tensor.dtype), tuple(map(str, tensor.shape))
            if found != (wanted := (specs[name].dtype, specs[name].shape)):
                raise Left(f"'{name}' is {found}, and the kernel takes {wanted}")

    def _held(self, module: Module) -> dict[str, Any]:
        return {name: getattr(module, own) for name, own in self._attributes.items()}


def _is_same(a: Tensor, b: Tensor) -> bool:
    return bool(a.dtype == b.dtype and a.device == b.device and a.is_set_to(b))


class Linear(_Weighted):
    """`keep` takes the weights of `kernelgen.torch.linear`."""

    def __init__(
        self,
        card: Card,
        *,
        n: int,
        k: int,
        dtype: torch.dtype,
        weights: str = "plain",
        zero_points: bool = False,
        permuted: bool = False,
    ) -> None:
        card.require("linear")
        super().__init__(
            card.kernel(
                "gemm",
                n=n,
                k=k,
                dtype=dtype,
                weights=weights,
                zero_points=zero_points,
                permuted=permuted or None,
            )
        )
        self.dtype, self._weights, self._n = dtype, weights, n

    def __call__(self, module: Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """Over the last axis of `x`."""
        out = kg.linear(
            dense(x.reshape(-1, x.shape[-1])),
            bias=None if bias is None else dense(bias, self.dtype),
            weights=self._weights,
            bundle=self._bundle,
            **self._held(module),
        )
        return out.view(*x.shape[:-1], self._n)


class Experts(_Weighted):
    """`keep` takes the weights of `kernelgen.torch.moe`, and `variant` is its keywords.

    With `local_experts`, the weights hold that many, and calls bring an `expert_map`.
    """

    def __init__(
        self,
        card: Card,
        *,
        hidden: int,
        inter: int,
        experts: int,
        topk: int,
        dtype: torch.dtype,
        zero_points: bool = False,
        biases: bool = False,
        local_experts: int | None = None,
        **variant: Any,
    ) -> None:
        card.require("experts")
        super().__init__(
            card.kernel(
                "moe",
                hidden=hidden,
                inter=inter,
                experts=experts,
                topk=topk,
                dtype=dtype,
                zero_points=zero_points,
                biases=biases,
                local_experts=local_experts,
                **variant,
            )
        )
        self._variant = variant

    def __call__(
        self,
        module: Module,
        x: Tensor,
        topk_ids: Tensor,
        topk_weights: Tensor,
        expert_map: Tensor | None = None,
    ) -> Tensor:
        return kg.moe(
            dense(x),
            topk_ids=dense(topk_ids, torch.int32),
            topk_weights=dense(topk_weights, torch.float32),
            expert_map=None if expert_map is None else dense(expert_map, torch.int32),
            bundle=self._bundle,
            **self._variant,
            **self._held(module),
        )


class Router:
    """`rule` is the keywords of `kernelgen.torch.route`."""

    def __init__(
        self,
        card: Card,
        *,
        experts: int,
        biased: bool = False,
        route_scale: float = 1.0,
        **rule: Any,
    ) -> None:
        card.require("experts")
        self._bundle = card.kernel(
            "route", experts=experts, router_bias=biased, **rule
        ).path
        self._rule = rule | {"route_scale": float(route_scale)}

    def __call__(
        self, logits: Tensor, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The ids, and their weights."""
        routing: tuple[Tensor, Tensor] = kg.route(
            dense(logits, torch.float32),
            None if bias is None else dense(bias, torch.float32),
            bundle=self._bundle,
            **self._rule,
        )
        return routing
