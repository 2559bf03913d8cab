"""What the layers of one forward pass share: the angles, and the cache's indices."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from kernelgen.transformers._part import NAME, Part, may_fuse

_T = TypeVar("_T")
# These kinds of rope give a position the same angles, however long the sequence is.
_FIXED = ("default", "linear", "llama3", "yarn")
_FEWEST_ROWS, _MOST_ROWS = 2**10, 2**20


class Step:
    """Stands for the cosines and sines, which are computed only if they are read."""

    def __init__(self, rotary: "Rotary", x: Tensor, position_ids: Tensor) -> None:
        self._rotary, self._x, self._position_ids = rotary, x, position_ids
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        made: _T = self._made[key]
        return made

    def __iter__(self) -> Iterator[Tensor]:
        theirs = self._rotary.theirs
        yield from self.once("theirs", lambda: theirs(self._x, self._position_ids))

    def angles(self, device: torch.device) -> tuple[Tensor, ...]:
        """The `positions` and `cos_sin` of `rope`."""

        def make() -> tuple[Tensor, ...]:
            positions = self._position_ids.expand(self._x.shape[:2]).flatten()
            return tuple(x.to(device) for x in self._rotary.angles(positions))

        return self.once(device, make)


class Rotary(Part):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._table = torch.empty(0)
        self._frequencies = torch.empty(0)
        self._scaling: object = None

    def __call__(self, x: Tensor, position_ids: Tensor) -> Any:
        is_ours = self.module.config._attn_implementation == NAME
        if is_ours and may_fuse(x) and self.stands_for(self.module):
            return Step(self, x, position_ids)
        return self.theirs(x, position_ids)

    def angles(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """A table that is kept serves if the host can see that it is long enough."""
        is_captured = positions.is_cuda and torch.cuda.is_current_stream_capturing()
        is_fixed = self.module.rope_type in _FIXED
        if is_fixed and not (is_captured or positions.is_floating_point()):
            least, most = torch.stack(positions.aminmax()).tolist()
            if least >= 0 and most < _MOST_ROWS:
                return positions.int().contiguous(), self._kept(most, positions.device)
        rows = torch.arange(len(positions), dtype=torch.int32, device=positions.device)
        return rows, self._cos_sin(positions)

    def _kept(self, most: int, device: torch.device) -> Tensor:
        # A step waits for the device anyway, and an edit in place leaves no mark.
        frequencies, scaling = self.module.inv_freq, self.module.attention_scaling
        is_same = self._frequencies.device == frequencies.device and (
            self._frequencies.equal(frequencies) and self._scaling == scaling
        )
        if most >= len(self._table) or self._table.device != device or not is_same:
            rows = max(_FEWEST_ROWS, 1 << most.bit_length())
            self._table = self._cos_sin(torch.arange(rows, device=device))
            self._frequencies, self._scaling = frequencies.clone(), scaling
        return self._table

    def _cos_sin(self, positions: Tensor) -> Tensor:
        like = positions.new_empty(0, dtype=torch.float32)
        halves = self.theirs(like, positions[None])
        return torch.cat([x[0, :, : len(self.module.inv_freq)] for x in halves], 1)
