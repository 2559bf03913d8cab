"""Chooses a part for each module of a model, or notes why it has none."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.nn import Module
from transformers import PreTrainedModel

from kernelgen.transformers import _decoder, _experts, _weights
from kernelgen.transformers._linear import Linear
from kernelgen.transformers._norm import Norm, may_be_norm
from kernelgen.transformers._part import NAME, Left, Part
from kernelgen.transformers._quantised_experts import (
    Fp8Experts,
    Mxfp4Experts,
    Mxfp4Mlp,
    QuantisedExperts,
)
from kernelgen.transformers._recurrent import Recurrence, family_of
from kernelgen.transformers._router import Router, is_router
from kernelgen.transformers._schemes import (
    is_awq_or_gptq,
    is_compressed,
    is_integration,
    keep_compressed,
)
from kernelgen.transformers._step import Rotary

KINDS = ("experts", "linear", "norm", "recurrence", "rope", "routing")


@dataclasses.dataclass(frozen=True)
class Report:
    """What `use` did, by the modules' names."""

    taken: dict[str, str]
    """What kernelgen runs for each."""
    left: dict[str, str]
    """Why PyTorch runs each, or some of it."""

    def __str__(self) -> str:
        counts = collections.Counter(self.taken.values())
        taken = "".join(f", {kind} ({count})" for kind, count in counts.items())
        lines = [f"kernelgen runs attention{taken}. It leaves to PyTorch:"]
        by_reason = collections.defaultdict(list)
        for name, reason in self.left.items():
            by_reason[reason].append(name)
        for reason, (first, *others) in by_reason.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(f"  {first}{more}: {reason}")
        return "\n".join(lines)


class Plan:
    """Making one changes nothing."""

    def __init__(
        self, model: PreTrainedModel, leave: Collection[str], may_pack: bool
    ) -> None:
        self._model, self._leave, self._may_pack = model, leave, may_pack
        self._parts: dict[Module, Part] = {}
        self._taken: dict[Module, str] = {}
        self._left: dict[Module, str] = {}
        for choose in self._choose_leaf, self._choose_block:
            for module in model.modules():
                with self._noting(module):
                    choose(module)
        self._experts = self._choose_experts()

    @contextlib.contextmanager
    def _noting(self, module: Module) -> Iterator[None]:
        try:
            yield
        except Left as reason:
            self._left[module] = str(reason)

    def _require(self, kind: str, module: Module) -> None:
        if kind in self._leave:
            raise Left(f"is left by leave={kind!r}")
        own = vars(module).get("forward")
        # compressed-tensors' own does no more than its scheme says.
        is_known = isinstance(own, Part) or hasattr(module, "quantization_scheme")
        if own is not None and not is_known:
            raise Left("has a forward that another library replaced")

    def _take(self, part: Part, what: str) -> None:
        self._parts[part.module], self._taken[part.module] = part, what
        self._left.pop(part.module, None)

    def _choose_leaf(self, module: Module) -> None:
        if isinstance(module, torch.nn.Linear) or is_awq_or_gptq(module):
            # Once it is ours, the forward that quantises its input is gone.
            if not (is_compressed(module) and isinstance(module.forward, Part)):
                self._require("linear", module)
            layer = Linear(module, self._model.dtype, self._may_pack)
            self._take(layer, f"{layer.scheme.weights} linear".removeprefix("plain "))
        elif may_be_norm(module):
            self._require("norm", module)
            self._take(Norm(module), "norm")
        elif is_router(module):
            self._require("routing", module)
            self._take(router := Router(module), "routing")
            if router.is_f32:
                raise Left("multiplies in f32 before kernelgen routes")
        elif any(name.endswith("inv_freq") for name in module._buffers):
            raise Left("and its rope are of a family that kernelgen does not know")

    def _choose_block(self, module: Any) -> None:
        if _decoder.is_gated_mlp(module):
            self._require("linear", module)
            self._take(_decoder.Mlp(module, self._parts), "gated MLP")
        elif family := family_of(module):
            self._require("recurrence", module)
            self._take(layer := Recurrence(module, family), "linear attention")
            for absorbed in layer.absorbed:
                self._left.pop(absorbed, None)
        elif _decoder.is_known(module, "Model"):
            with self._noting(module.rotary_emb):
                self._choose_decoder(module)

    def _choose_decoder(self, decoder: Any) -> None:
        """All of it or none, since only our layers know what `Rotary` gives."""
        modules = [(decoder.rotary_emb, "RotaryEmbedding")]
        for layer in decoder.layers:
            attention = getattr(layer, "self_attn", None)
            modules += (layer, "DecoderLayer"), (attention, "Attention")
        for module, ending in modules:
            if not _decoder.is_known(module, ending):
                raise Left(f"serves a {type(module).__name__}, which is unknown")
            self._require("rope", module)
        blocks = [_decoder.Attention(layer.self_attn) for layer in decoder.layers]
        self._take(Rotary(decoder.rotary_emb), "table of angles")
        for layer, block in zip(decoder.layers, blocks, strict=True):
            self._take(_decoder.Layer(layer), "residual")
            self._take(block, "rope")
            with self._noting(block.module):
                block.join(self._parts)

    def _choose_experts(self) -> bool:
        """Whether to switch the interface, which serves all of the model's or none."""
        plain, layers = [], _experts.layers(self._model)
        for module in layers:
            with self._noting(module):
                self._require("experts", module)
                if kind := _quantised_experts(module):
                    experts = kind(module, self._model.dtype)
                    self._take(experts, f"{experts.options['weights']} experts")
                    continue
                _experts.check_experts(module)
                plain.append(module)
        for module in self._model.modules():
            is_mxfp4 = is_integration(module, "mxfp4.Mxfp4GptOssMLP")
            if is_mxfp4 and module.experts in self._parts:
                self._parts[module] = Mxfp4Mlp(module)
        served = (x for x in layers if hasattr(x, "is_concatenated"))
        is_whole = bool(plain) and all(module in plain for module in served)
        for module in plain:
            if is_whole:
                self._taken[module] = "experts"
            else:
                self._left[module] = "shares its interface with experts that differ"
        return is_whole

    def install(self) -> None:
        model = self._model
        for module in model.modules():
            if isinstance(vars(module).get("forward"), Part):
                del module.forward
        keep_compressed(model, set(self._parts))
        for part in self._parts.values():
            part.install()
        model.set_attn_implementation(NAME)
        if self._experts:
            model.set_experts_implementation(NAME)
        elif model.config._experts_implementation == NAME:
            model.set_experts_implementation("eager")

    def quantises(self) -> bool:
        """Whether any product has a format for few rows, and another for more."""
        return any(isinstance(x, Linear) and x.quantises for x in self._parts.values())

    def lay_out(self) -> None:
        _weights.disown(self._model)
        for part in self._parts.values():
            if isinstance(part, QuantisedExperts):
                part.adopt(self._may_pack)
        layers = (x for x in self._parts.values() if isinstance(x, Linear))
        for product in dict.fromkeys(x.owner for x in layers if not x.is_plain):
            product.adopt(self._may_pack)
        if self._experts:
            _experts.lay_out_experts(self._model)

    def report(self) -> Report:
        taken, left = {}, {}
        fused = {
            part.module.act_fn
            for part in self._parts.values()
            if isinstance(part, _decoder.Mlp)
        }
        for part in self._parts.values():
            if isinstance(part, Recurrence):
                fused.update(part.absorbed)
        for module, what in self._taken.items():
            if what.endswith("experts"):
                fused.update(module.children())
        for name, module in self._model.named_modules():
            reason = self._left.get(module)
            if module in self._taken:
                taken[name] = self._taken[module]
            elif module not in fused and _computes(module):
                reason = reason or "has no kernel here"
            if reason:
                left[name] = f"{type(module).__name__} {reason}"
        return Report(taken, left)


def _quantised_experts(module: Module) -> type[Fp8Experts | Mxfp4Experts] | None:
    if is_integration(module, "finegrained_fp8.FP8Experts"):
        return Fp8Experts
    return Mxfp4Experts if is_integration(module, "mxfp4.Mxfp4GptOssExperts") else None


def _computes(module: Module) -> bool:
    idle = torch.nn.Dropout | torch.nn.Identity | torch.nn.ModuleList
    return not (module._modules or isinstance(module, idle))
