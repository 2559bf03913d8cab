"""Codes that are held in a kernel's form, in place of a module's own tensors."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from kernelgen.transformers._arrangements import FNUZ, UNDO

_MINUS_ZERO = 0x80
# An index takes 8 bytes.
_CODES_FOR_EACH_INDEX = 64


class Codes:
    """A matrix or a stack of them, in the layout of docs/formats.md."""

    def __init__(self, plain: Tensor) -> None:
        self.plain: Tensor | None = plain
        """What plans for plain weights can read, if anything."""

    def exact(self) -> Tensor:
        return self.plain


class PackedCodes(Codes):
    def __init__(self, plain: Tensor, packed: Tensor, arrangement: str) -> None:
        self._shape, self._dtype = plain.shape, plain.dtype
        self._packed, self._undo = packed, UNDO[arrangement]
        self.plain = None
        if arrangement == FNUZ:
            self.plain = packed.view(plain.dtype).view(plain.shape)
        self._minus_zeros: list[Tensor] = []
        self.is_exact = all(map(self._note_losses, _matrices(plain), self._undone()))

    def _undone(self) -> Iterator[Tensor]:
        """A matrix at a time, as there may be little room."""
        rows, cols = self._shape[-2:]
        for data in self._packed.view(self._shape[:-2].numel(), -1):
            yield self._undo(data, rows)[:, :cols]

    def _note_losses(self, plain: Tensor, undone: Tensor) -> bool:
        """Whether packing lost no more than the signs of a few zeros."""
        lost = (plain != undone).flatten().nonzero().flatten()
        self._minus_zeros.append(lost)
        are_few = len(lost) <= plain.numel() // _CODES_FOR_EACH_INDEX
        return are_few and bool((plain.flatten()[lost] == _MINUS_ZERO).all())

    def exact(self) -> Tensor:
        codes = self._packed.new_empty(self._shape, dtype=self._dtype)
        each = zip(_matrices(codes), self._undone(), self._minus_zeros, strict=True)
        for matrix, undone, lost in each:
            matrix.copy_(undone).view(-1)[lost] = _MINUS_ZERO
        return codes


def _matrices(codes: Tensor) -> Tensor:
    return codes.view(torch.uint8).view(-1, *codes.shape[-2:])


class Source(NamedTuple):
    """A parameter or a buffer from which codes were made."""

    module: Module
    name: str
    take: Callable[[Tensor], Tensor]
    """Makes it again from all of them, in any type with the same bytes."""

    @property
    def table(self) -> Any:
        is_parameter = self.name in self.module._parameters
        return self.module._parameters if is_parameter else self.module._buffers


class StandIn(Tensor):  # type: ignore[misc]
    """Has the shape, type and device of a source, and no memory.

    Reading or writing it raises: a copy would take a write and lose it.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl
    _source: Source
    _codes: Codes
    _had_gradient: bool

    def __new__(cls, like: Tensor, source: Source, codes: Codes) -> "StandIn":
        self: StandIn = Tensor._make_wrapper_subclass(
            cls, like.shape, dtype=like.dtype, device=like.device
        )
        self._source, self._codes, self._had_gradient = (
            source,
            codes,
            like.requires_grad,
        )
        self._is_param = isinstance(like, Parameter)
        return self

    def is_in_place(self) -> bool:
        return self._source.table.get(self._source.name) is self

    def exact(self) -> Tensor:
        """In memory of its own."""
        taken = self._source.take(self._codes.exact()).view(self.dtype)
        is_own = taken.nbytes == taken.untyped_storage().nbytes()
        return taken if is_own and taken.is_contiguous() else taken.clone()

    def restore(self) -> None:
        if self.is_in_place():
            self._source.table[self._source.name] = self._original()

    def _original(self) -> Tensor:
        with torch.inference_mode(False):
            data = self.exact()
            return Parameter(data, self._had_gradient) if self._is_param else data

    def __deepcopy__(self, memo: object) -> Tensor:
        return self._original()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._original().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"StandIn({self.dtype} {list(self.shape)}, packed by kernelgen)"

    def _refuse(self, *_: object) -> NoReturn:
        raise RuntimeError(
            f"kernelgen holds '{self._source.name}' of this "
            f"{type(self._source.module).__name__} packed. Use state_dict() and "
            "load_state_dict(), or call kernelgen.transformers.use(model, pack=False)"
        )

    data = property(_refuse, _refuse)

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Tensor:
        # `state_dict` detaches a tensor before any hook sees it.
        if operator is torch.ops.aten.detach.default:
            return cls(args[0], args[0]._source, args[0]._codes)
        given = torch.utils._pytree.tree_leaves((args, kwargs))
        next(x for x in given if isinstance(x, StandIn))._refuse()
