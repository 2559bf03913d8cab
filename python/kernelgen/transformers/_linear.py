"""Linear layers, alone or joined, on the very memory of the modules' parameters.

Only codes that must be converted or packed are held elsewhere, and then only there.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

import kernelgen
from kernelgen.torch import Checkpoint, linear, rms_norm_quantised
from kernelgen.torch._layouts import as_stored
from kernelgen.torch._retry import retry
from kernelgen.transformers._held import Source
from kernelgen.transformers._norm import Norm
from kernelgen.transformers._part import (
    HALVES,
    Left,
    Part,
    require_halves,
    require_own_tensors,
    suits,
)
from kernelgen.transformers._schemes import linear_scheme
from kernelgen.transformers._weights import Weights

FEW_ROWS = 16
"""The weights' bytes bound a product of so many, whatever its activations are."""
# These read the same weights beside 16-bit activations, which saves a launch.
_FOR_FEW_ROWS = {
    **dict.fromkeys(["fp8", "fp8_static"], "fp8_a16"),
    **dict.fromkeys(["fp8_block", "fp8_block_ue8m0"], "fp8_block_a16"),
    "int8": "int8_a16",
}
# The parameters that may already be a tensor of `linear`, but for their type.
_CANDIDATES = {
    "b": ("weight_packed", "weight"),
    "b_scale": ("weight_scale", "weight_scale_inv"),
    "bias": ("bias",),
}
_View = tuple[str, torch.dtype | None]
"""A parameter's name, and the type to see it as."""


class Quantised(NamedTuple):
    """A norm's result, as only the product that asked for it can read it."""

    codes: Tensor
    scales: Tensor
    shape: torch.Size


class Linear(Part):
    def __init__(self, module: Module, dtype: torch.dtype, may_pack: bool) -> None:
        super().__init__(module)
        self.scheme = linear_scheme(module)
        require_own_tensors(module)
        if self.module.in_features % 8 or not self.module.in_features:
            raise Left("has inputs that are no multiple of 8")
        self.is_plain, self.dtype = self.scheme.weights == "plain", dtype
        self._has_bias = getattr(module, "bias", None) is not None
        self.quantises = self.scheme.weights in _FOR_FEW_ROWS
        self.shared: dict[str, _View] = {}
        """The tensors of `linear` that are views of a parameter."""
        if self.is_plain:
            require_halves(self.module.weight)
            self.shared["b"] = "weight", None
            if self.module.bias is not None:
                self.shared["bias"] = "bias", None
        else:
            self._find_shared()
        if not (may_pack or "b" in self.shared):
            raise Left("has codes in another layout, which pack=False keeps")
        self.alone = Product([self])
        self.owner = self.alone
        """The product that holds its codes."""

    def _find_shared(self) -> None:
        if self.dtype not in HALVES:
            raise Left(f"is in a model of type {self.dtype}")
        tensors = _read([self], gated=False)
        for ours, names in _CANDIDATES.items():
            for name in names:
                held = self.module._parameters.get(name)
                if ours in tensors and _is_same(tensors[ours], held, ours == "b"):
                    self.shared[ours] = name, tensors[ours].dtype

    def joins(self, ours: str, own: _View) -> bool:
        """Whether it holds that tensor so, and another's would follow on 16 bytes."""
        is_alike = self.shared.get(ours) == own
        return is_alike and getattr(self.module, own[0]).nbytes % 16 == 0

    def takes(self, x: Tensor) -> bool:
        if (getattr(self.module, "bias", None) is not None) == self._has_bias:
            return not self.is_plain or suits(x, self.module.weight)
        if self.is_plain:
            return False
        raise RuntimeError("a quantised layer gained or lost a bias; call `use` again")

    def __call__(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.takes(input):
            return self.alone(input, residual)
        out: Tensor = self.theirs(input)
        return out if residual is None else residual + out


class Product(Weights):
    """Layers with one input, in one launch. `act` makes them a gate and an up."""

    def __init__(self, layers: Sequence[Linear], act: str | None = None) -> None:
        first = layers[0]
        super().__init__([x.module for x in layers], converts="b" not in first.shared)
        self.layers, self._act = layers, act
        if any(layer.scheme != first.scheme for layer in layers):
            raise Left("has projections that differ in their formats")
        self._shared = {
            ours: own
            for ours, own in first.shared.items()
            if len(layers) == 1 or all(layer.joins(ours, own) for layer in layers)
        }
        if first.is_plain:
            can_join = all(layer.shared == self._shared for layer in layers)
        else:
            can_join = all(("b" in x.shared) == ("b" in self._shared) for x in layers)
            can_join &= len(layers) == 1 or all(x.owner is x.alone for x in layers)
        if not can_join:
            raise Left("has projections that cannot lie end to end")
        self._derived: dict[str, Tensor] = {}
        if not first.is_plain:
            self._derive()
        for layer in layers:
            layer.owner = self

    def _derive(self) -> dict[str, Tensor]:
        """Scales and zero points may need another form. They are small."""
        tensors = _read(self.layers, self._act is not None)
        own = tensors.keys() - self._shared.keys() - {"b"}
        self._derived = {name: tensors[name] for name in own}
        self._form = tensors["b"].shape, tensors["b"].dtype, tensors["b"].device
        return tensors

    def read(self) -> dict[str, Tensor]:
        for layer in self.layers:
            if layer.alone is not self:
                layer.alone._derive()
        return self._derive() | self._views()

    def sources(self) -> dict[str, list[Source]]:
        found = []
        for layer in self.layers:
            table = layer.module._parameters | layer.module._buffers
            name = next(x for x in ("qweight", *_CANDIDATES["b"]) if x in table)
            layout = self._derived.get("b_order"), name, table[name].shape[1]
            take = functools.partial(
                _take, self._span(layer), layout if self._converts else None
            )
            found.append(Source(layer.module, name, take))
        return {"b": found}

    def bundle(self, arch: str) -> kernelgen.Bundle:
        first = self.layers[0]
        return kernelgen.compile(
            "gemm",
            arch=arch,
            m=1,
            n=self._span(self.layers[-1]).stop,
            k=first.module.in_features,
            dtype="bf16" if first.dtype == torch.bfloat16 else "fp16",
            weights=first.scheme.weights,
            zero_points=first.scheme.zero_points,
        )

    def _span(self, layer: Linear) -> slice:
        before = self.layers[: self.layers.index(layer)]
        start = sum([each.module.out_features for each in before])
        return slice(start, start + layer.module.out_features)

    def lay_out(self) -> None:
        self._views()

    def _views(self) -> dict[str, Tensor]:
        views, held = {}, self.layers[0].owner.held
        for ours, (name, dtype) in self._shared.items():
            if ours not in held:
                joined = _joined([getattr(module, name) for module in self.modules])
                is_alike = dtype in (None, joined.dtype)
                views[ours] = joined if is_alike else joined.view(dtype)
        return views

    def _keywords(self, rows: int) -> dict[str, Any]:
        first, keywords = self.layers[0], self._views() | self._derived
        owner, weights = first.owner, first.scheme.weights
        if owner.held:
            plain: Any = owner.held["b"].plain
            keywords["b"] = plain if owner is self else plain[owner._span(first)]
        elif self._converts:
            # Only a rehearsal, or a call that has no target, comes before `settle`.
            shape, dtype, device = self._form
            keywords["b"] = torch.empty(shape, dtype=dtype, device=device)
        if first.quantises and rows <= FEW_ROWS and keywords["b"] is not None:
            keywords.pop("b_input_scale", None)
            return keywords | {"weights": _FOR_FEW_ROWS[weights]}
        return keywords | self.packed | {"weights": weights}

    def quantised(self, norm: Norm, x: Tensor) -> Quantised | None:
        """The norm of `x`, if its launch can quantise that for this product."""
        first, weight = self.layers[0], norm.module.weight
        is_alike = x.dtype == weight.dtype == first.dtype
        if not (first.quantises and is_alike and x.shape[:-1].numel() > FEW_ROWS):
            return None
        self.refresh()
        found = rms_norm_quantised(
            _rows(x),
            weight,
            input_scale=self._derived.get("b_input_scale"),
            weights=first.scheme.weights,
            **norm.options,
        )
        return Quantised(found[0], found[1], x.shape)

    def __call__(self, x: Tensor | Quantised, residual: Tensor | None = None) -> Tensor:
        first = self.layers[0]
        owner = first.owner
        owner.refresh()
        if owner is not self and owner.held and owner.held["b"].plain is None:
            out = owner._for_one(first, x)
            return out.contiguous() if residual is None else residual + out
        if isinstance(x, Quantised):
            rows, keywords = x.codes, {"a_scales": x.scales, "out_dtype": first.dtype}
        else:
            rows, keywords = _rows(x if first.is_plain else x.to(first.dtype)), {}
        keywords |= self._keywords(rows.shape[0])
        keywords |= {"act": self._act, "gated": bool(self._act)}
        out = _multiply(rows, None if residual is None else _rows(residual), keywords)
        return out.view(*x.shape[:-1], out.shape[1])

    def _for_one(self, layer: Linear, x: Tensor) -> Tensor:
        """Panels cannot be sliced, so all the layers' rows are multiplied."""
        rows = _rows(x.to(layer.dtype))
        keywords, own = self._keywords(rows.shape[0]), layer.alone._derived
        if "b_global_scale" in own:
            keywords["b_global_scale"] = own["b_global_scale"]
        out = _multiply(rows, None, keywords)[:, self._span(layer)]
        return out.reshape(*x.shape[:-1], out.shape[1])


def _multiply(a: Tensor, residual: Tensor | None, keywords: dict[str, Any]) -> Tensor:
    def call(a: Tensor, residual: Tensor | None) -> Tensor:
        return linear(a, residual=residual, **keywords)

    try:
        return call(a, residual)
    except ValueError as error:
        return retry(error, call, (a, residual))


def _take(
    rows: slice, layout: tuple[Tensor | None, str, int] | None, codes: Tensor
) -> Tensor:
    return codes[rows] if layout is None else as_stored(codes[rows], *layout)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1]).contiguous()


def _read(layers: Sequence[Linear], gated: bool) -> dict[str, Tensor]:
    names = [f"{index}" for index in range(len(layers))]
    state = {
        f"{name}.{own}": tensor
        for name, layer in zip(names, layers, strict=True)
        for own, tensor in layer.module.state_dict().items()
    }
    weights, zero_points, gptq_format = layers[0].scheme
    checkpoint = Checkpoint(state, dtype=layers[0].dtype, gptq_format=gptq_format)
    try:
        return checkpoint.linear(
            *names, weights=weights, zero_points=zero_points, gated=gated
        )
    except ValueError as error:
        said = str(error).replace("'0' and the modules with it", "its projections")
        raise Left(f"cannot be read: {said}".replace("'0.", "'")) from None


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
