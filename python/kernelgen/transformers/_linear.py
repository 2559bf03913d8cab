"""Linear layers, alone or joined, on the very memory of the modules' parameters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from kernelgen.torch import Checkpoint, linear
from kernelgen.torch._retry import retry
from kernelgen.transformers._part import (
    HALVES,
    Left,
    Part,
    require_halves,
    require_own_tensors,
    suits,
)
from kernelgen.transformers._schemes import linear_scheme

# The parameters that may already be a tensor of `linear`, but for their type.
_CANDIDATES = {
    "b": ("weight_packed", "weight"),
    "b_scale": ("weight_scale", "weight_scale_inv"),
    "bias": ("bias",),
}
_View = tuple[str, torch.dtype | None]
"""A parameter's name, and the type to see it as."""


class Linear(Part):
    def __init__(self, module: Module, dtype: torch.dtype) -> None:
        super().__init__(module)
        self.scheme = linear_scheme(module)
        require_own_tensors(module)
        if self.module.in_features % 8 or not self.module.in_features:
            raise Left("has inputs that are no multiple of 8")
        self.is_plain, self.dtype = self.scheme.weights == "plain", dtype
        self.shared: dict[str, _View] = {}
        """The tensors of `linear` that are views of a parameter."""
        if self.is_plain:
            require_halves(self.module.weight)
            self.shared["b"] = "weight", None
            if self.module.bias is not None:
                self.shared["bias"] = "bias", None
        else:
            self._find_shared()
        self.products: list[Product] = []
        self._alone = Product([self])

    def _find_shared(self) -> None:
        if self.dtype not in HALVES:
            raise Left(f"is in a model of type {self.dtype}")
        tensors = _read([self], gated=False)
        for ours, names in _CANDIDATES.items():
            for name in names:
                held = self.module._parameters.get(name)
                if ours in tensors and _is_same(tensors[ours], held, ours == "b"):
                    self.shared[ours] = name, tensors[ours].dtype
        if "b" not in self.shared:
            raise Left("has codes that the kernel would need a second copy of")

    def install(self) -> None:
        super().install()
        hooks = self.module._load_state_dict_post_hooks.values()
        if not self.is_plain and _read_again not in hooks:
            self.module.register_load_state_dict_post_hook(_read_again)

    def joins(self, ours: str, own: _View) -> bool:
        """Whether it holds that tensor so, and another's would follow on 16 bytes."""
        is_alike = self.shared.get(ours) == own
        return is_alike and getattr(self.module, own[0]).nbytes % 16 == 0

    def takes(self, x: Tensor) -> bool:
        return not self.is_plain or suits(x, self.module.weight)

    def __call__(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.takes(input):
            return self._alone(input, residual)
        out: Tensor = self.theirs(input)
        return out if residual is None else residual + out


class Product:
    """Layers with one input, in one launch. `act` makes them a gate and an up."""

    def __init__(self, layers: Sequence[Linear], act: str | None = None) -> None:
        self.layers, self._act = layers, act
        first = layers[0]
        if any(layer.scheme != first.scheme for layer in layers):
            raise Left("has projections that differ in their formats")
        self._shared = {
            ours: own
            for ours, own in first.shared.items()
            if len(layers) == 1 or all(layer.joins(ours, own) for layer in layers)
        }
        is_whole = all(layer.shared == self._shared for layer in layers)
        if not (is_whole if first.is_plain else "b" in self._shared):
            raise Left("has projections that cannot lie end to end")
        self.read()
        for layer in layers:
            layer.products.append(self)

    def read(self) -> None:
        """Scales and zero points may need another form. They are small."""
        first = self.layers[0]
        tensors = {} if first.is_plain else _read(self.layers, self._act is not None)
        self._derived = {n: x for n, x in tensors.items() if n not in self._shared}

    def lay_out(self) -> None:
        self._tensors()

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for ours, (name, dtype) in self._shared.items():
            joined = _joined([getattr(layer.module, name) for layer in self.layers])
            tensors[ours] = (
                joined if dtype in (None, joined.dtype) else joined.view(dtype)
            )
        device = tensors["b"].device
        if any(x.device != device for x in self._derived.values()):
            self._derived = {name: x.to(device) for name, x in self._derived.items()}
        return tensors | self._derived

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        first = self.layers[0]
        options: dict[str, Any] = self._tensors()
        options |= {"weights": first.scheme.weights, "act": self._act}

        def call(a: Tensor, residual: Tensor | None) -> Tensor:
            return linear(a, residual=residual, gated=bool(self._act), **options)

        rows = _rows(x if first.is_plain else x.to(first.dtype))
        tensors = rows, None if residual is None else _rows(residual)
        try:
            out = call(*tensors)
        except ValueError as error:
            out = retry(error, call, tensors)
        return out.view(*x.shape[:-1], out.shape[1])


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1]).contiguous()


def _read(layers: Sequence[Linear], gated: bool) -> dict[str, Tensor]:
    names = [f"{index}" for index in range(len(layers))]
    state = {
        f"{name}.{own}": tensor
        for name, layer in zip(names, layers, strict=True)
        for own, tensor in layer.module.state_dict().items()
    }
    checkpoint = Checkpoint(state, dtype=layers[0].dtype)
    try:
        return checkpoint.linear(*names, **layers[0].scheme._asdict(), gated=gated)
    except ValueError as error:
        raise Left(f"cannot be read: {error}".replace("'0.", "'")) from None


def _read_again(module: Module, _: object) -> None:
    if isinstance(part := vars(module).get("forward"), Linear):
        for product in part.products:
            product.read()


def _is_same(ours: Tensor, held: Tensor | None, may_differ_in_type: bool) -> bool:
    if held is None or held.dim() != ours.dim() or not held.is_contiguous():
        return False
    is_alike = may_differ_in_type or held.dtype == ours.dtype
    data = ours.view(torch.uint8), held.detach().view(torch.uint8)
    return bool(is_alike and torch.equal(*data))


def _joined(parameters: list[Tensor]) -> Tensor:
    """The parameters' rows as one tensor, of which each parameter is a slice.

    Nothing else holds that tensor, so a model that moves leaves no copy behind. Its
    parameters then lie apart, and are joined again here.
    """
    first = parameters[0]
    if len(parameters) == 1:
        return first.contiguous()
    if not _are_adjacent(parameters):
        with torch.inference_mode(first.is_inference()):
            whole = torch.cat([each.detach() for each in parameters])
            slices = whole.split([len(each) for each in parameters])
            for parameter, rows in zip(parameters, slices, strict=True):
                parameter.data = rows
    shape = sum(map(len, parameters)), *first.shape[1:]
    return first.detach().as_strided(shape, first.stride())


def _are_adjacent(parameters: list[Tensor]) -> bool:
    end = parameters[0].data_ptr()
    for each in parameters:
        if each.data_ptr() != end or not each.is_contiguous():
            return False
        end += each.nbytes
    storage = parameters[0].untyped_storage()
    return bool(end <= storage.data_ptr() + storage.nbytes())
