"""Quantised weights in the form that their target reads best, and their way back.

Whatever moves or loads a module first gets its own tensors back. They are repacked
after the last module of their launch, or else by the next call.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from kernelgen import Bundle
from kernelgen.torch import pack
from kernelgen.torch._launch import _arch
from kernelgen.transformers._arrangements import UNDO, arrangements
from kernelgen.transformers._held import Codes, PackedCodes, Source, StandIn
from kernelgen.transformers._part import Left

_KEY = "kernelgen_weights"


class Weights:
    """Those of one launch. Until `adopt`, the modules are left as they are."""

    def __init__(self, modules: Sequence[Module], converts: bool = False) -> None:
        """With `converts`, no plan can read the codes as the modules hold them."""
        self.modules, self._converts = modules, converts
        self._is_adopted = self._may_pack = False
        self._forget()

    def read(self) -> dict[str, Tensor]:
        """All of the operator's tensors, plain, from what the modules now hold."""
        raise NotImplementedError

    def sources(self) -> dict[str, list[Source]]:
        """By the operator's names for its codes."""
        raise NotImplementedError

    def bundle(self, arch: str) -> Bundle:
        """Any with the operator's packings."""
        raise NotImplementedError

    def _forget(self) -> None:
        self.packed: dict[str, Tensor] = {}
        self.held: dict[str, Codes] = {}
        self._stand_ins: list[StandIn] = []
        self._is_settled = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy's modules get their own tensors, as packed ones cannot be copied."""
        blank = object.__new__(Weights)
        blank._forget()
        return vars(self) | vars(blank)

    def adopt(self, may_pack: bool) -> None:
        self._is_adopted, self._may_pack = True, may_pack
        for module in self.modules:
            vars(module)[_KEY] = self
            if "_apply" not in vars(module):
                module._apply = functools.partial(_apply, module)
                module.register_state_dict_post_hook(_save)
                module.register_load_state_dict_pre_hook(_restore)
                module.register_load_state_dict_post_hook(_settle)
        self.settle()

    def refresh(self) -> None:
        """Before each call."""
        # A tracer cannot look at a stand-in.
        seen = () if torch.compiler.is_compiling() else self._stand_ins
        is_current = self._is_settled and all(map(StandIn.is_in_place, seen))
        if self._is_adopted and not is_current:
            self.settle()

    def restore(self) -> None:
        for stand_in in self._stand_ins:
            stand_in.restore()
        self._forget()

    @torch.compiler.disable
    def settle(self) -> None:
        self.restore()
        first = self.modules[0]
        try:
            arch = _arch([*first.parameters(), *first.buffers()][0].device, "")
        except ValueError:
            return  # The model has yet to move to its GPU.
        with torch.inference_mode(False), torch.no_grad():
            tensors, sources = self.read(), self.sources()
            if self._may_pack:
                self._pack(self.bundle(arch), tensors, sources)
        for name, each in sources.items():
            if self._converts:
                self.held.setdefault(name, Codes(tensors[name]))
            for source in each if name in self.held else ():
                stand_in = StandIn(source.table[source.name], source, self.held[name])
                source.table[source.name] = stand_in
                self._stand_ins.append(stand_in)
        self._is_settled = True

    def _pack(
        self,
        bundle: Bundle,
        tensors: dict[str, Tensor],
        sources: dict[str, list[Source]],
    ) -> None:
        """All that the target packs or nothing, as a call needs."""
        wanted = arrangements(bundle)
        codes = wanted.keys() & sources.keys()
        if not all(wanted[name] in UNDO and sources[name] for name in codes):
            return
        packed = pack(bundle, **{name: tensors[name] for name in wanted})
        held = {n: PackedCodes(tensors[n], packed[n], wanted[n]) for n in codes}
        if all(each.is_exact for each in held.values()):
            self.packed, self.held = packed, dict(held)


def restore(model: Module) -> None:
    for module in model.modules():
        _restore(module)


def disown(model: Module) -> None:
    for module in model.modules():
        _restore(module)
        vars(module).pop(_KEY, None)


def _restore(module: Module, *_: object) -> None:
    if weights := vars(module).get(_KEY):
        weights.restore()


def _settle(module: Module, *_: object) -> None:
    weights = vars(module).get(_KEY)
    if weights and module is weights.modules[-1]:
        # Tensors that cannot be read make the next call raise.
        with contextlib.suppress(Left):
            weights.settle()


def _apply(
    module: Module, function: Callable[[Tensor], Tensor], recurse: bool = True
) -> Module:
    """`to`, `cuda` and their like come here."""
    _restore(module)
    type(module)._apply(module, function, recurse)
    _settle(module)
    return module


def _save(module: Module, state: dict[str, Tensor], prefix: str, _: object) -> None:
    """A GPU may have no room for the copies."""
    for name, held in (module._parameters | module._buffers).items():
        # With `keep_vars`, the caller wants the parameter itself.
        if isinstance(held, StandIn) and state[prefix + name] is not held:
            state[prefix + name] = held.exact().cpu()
