"""vLLM's batches for linear attention, as our kernels take them.

Nothing here reads a tensor on the host, so a graph can capture all of it. vLLM pads
with its block 0, which no layer may write. So our slot 0 is its block 1.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgen.serving import Slots, dense


class Drafts:
    """Sequences that verify draft tokens, of which the last step accepted only some.

    Each token's state has a block of its own. But all their windows overlap in the
    first block: the one after token `t` starts at row `t`. Prefix caching copies from
    such a row on, so we keep that layout, and convolve from a copy of the window.
    """

    def __init__(self, metadata: Any, tokens: int, window: int) -> None:
        starts = dense(metadata.spec_query_start_loc, torch.int32)
        count, device = len(starts) - 1, starts.device
        table = metadata.spec_state_indices_tensor[:count].clamp(min=0)
        last = (metadata.num_accepted_tokens[:count].long() - 1).clamp(min=0)
        runs = (table[:, 0] > 0) & (starts.diff() > 0)
        numbers = torch.arange(count, dtype=torch.int32, device=device)
        resumed = torch.zeros_like(numbers)
        self.of_copies = Slots(starts, numbers.where(runs, -1), resumed)
        self.of_states = Slots(starts, table[numbers, last].where(runs, 0) - 1, resumed)

        token = torch.arange(tokens, dtype=torch.int32, device=device)
        owner = torch.searchsorted(starts[1:], token, right=True).clamp(max=count - 1)
        is_real = runs[owner] & (token < starts[-1])
        place = (token - starts[owner]).where(is_real, 0).long()
        self.token_slots = table[owner, place].where(is_real, 0) - 1

        # PyTorch cannot skip a row, so padding writes back what block 0 holds.
        self._blocks = table[:, 0].where(runs, 0).long()
        rows = last.where(runs, -1)[:, None] + torch.arange(window, device=device)
        self._rows = rows.clamp(min=0)
        self._is_real = is_real[:, None]
        self._places = self._blocks[owner].where(is_real, 0), place + (window - 1)

    def advance(self, windows: Tensor, qkv: Tensor) -> Tensor:
        """Adds the tokens to vLLM's windows, and gives those that precede them."""
        before = windows[self._blocks[:, None], self._rows]
        kept = before.shape[1] - 1
        windows[self._blocks, :kept] = before[:, 1:]
        windows[self._places] = qkv.where(self._is_real, windows[0, kept])
        return before


class Group(NamedTuple):
    """Sequences that one launch takes."""

    rows: Tensor | None
    """Their tokens, if the batch has others too."""
    slots: Slots | Drafts


def _groups(metadata: Any, window: int) -> list[Group]:
    if getattr(metadata, "checkpoint", None) is not None:
        raise NotImplementedError(
            "vLLM wants a state from the middle of a prompt, which kernelgen does not "
            "keep; set KERNELGEN_SERVE=-recurrence"
        )
    if metadata.spec_sequence_masks is None:
        return [Group(None, _plain(metadata))]
    if not (metadata.num_prefills or metadata.num_decodes):
        return [Group(None, Drafts(metadata, metadata.num_actual_tokens, window))]
    rows = metadata.spec_token_indx.long()
    return [
        Group(rows, Drafts(metadata, len(rows), window)),
        Group(metadata.non_spec_token_indx.long(), _plain(metadata)),
    ]


def _plain(metadata: Any) -> Slots:
    starts = dense(metadata.non_spec_query_start_loc, torch.int32)
    blocks = metadata.non_spec_state_indices_tensor[: len(starts) - 1]
    slots = dense(blocks - 1, torch.int32)
    if (resumes := metadata.has_initial_state) is None:
        return Slots(starts, slots, torch.zeros_like(slots))
    return Slots(starts, slots, dense(~resumes[: len(slots)], torch.int32))


class Batches:
    """Converts each batch once in a pass, for all the layers that share it.

    A pass ends when a layer comes again. The metadata cannot tell: a warm-up and a
    capture may share it, and the graph must hold the conversion.
    """

    def __init__(self) -> None:
        self._served: set[str] = set()
        self._known: dict[tuple[int, int], tuple[Any, list[Group]]] = {}

    def groups(self, layer: str, metadata: Any, window: int) -> list[Group]:
        if layer in self._served:
            self._served, self._known = set(), {}
        self._served.add(layer)
        if (key := (id(metadata), window)) not in self._known:
            # While it is held, nothing else can have its id.
            self._known[key] = metadata, _groups(metadata, window)
        return self._known[key][1]
