"""Room to grow for the layers of a `DynamicCache`, so that a step copies no keys.

A layer keeps its class, and its `keys` and `values` become views of the room. Whatever
replaces them, as a beam search does, makes the next step move them to a new room.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from kernelgen.transformers._step import Step

_PAGE = 256


class Indices(NamedTuple):
    slot_mapping: Tensor
    block_table: Tensor
    seq_lens: Tensor
    cu_seqlens_q: Tensor


class Room:
    def __init__(self, layer: Any, new: Tensor, length: int) -> None:
        batch, _, heads, width = new.shape
        self.capacity = -(-(length + length // 4) // _PAGE) * _PAGE
        self._held = [new.new_empty(batch, self.capacity, heads, width) for _ in "kv"]
        self.pages = [x.view(-1, _PAGE, heads, width) for x in self._held]
        self._shown: list[Tensor] = []
        if past := layer.get_seq_length():
            for held, old in zip(self._held, (layer.keys, layer.values), strict=True):
                held[:, :past] = old.transpose(1, 2)

    def serves(self, layer: Any, new: Tensor, length: int) -> bool:
        (keys, values), held = self._shown, self._held[0]
        is_shown = layer.keys is keys and layer.values is values
        is_alike = (len(new), new.dtype) == (len(held), held.dtype)
        return is_shown and is_alike and length <= self.capacity

    def show(self, layer: Any, length: int) -> None:
        self._shown = [x[:, :length].transpose(1, 2) for x in self._held]
        layer.keys, layer.values = self._shown


def growing_layer(cache: Any, index: int) -> Any:
    """The cache's layer, if its `update` would do no more than append."""
    if type(cache) is not DynamicCache or cache.offloading:
        return None
    while cache.layer_class_to_replicate and len(cache.layers) <= index:
        cache.layers.append(cache.layer_class_to_replicate())
    return cache.layers[index] if type(cache.layers[index]) is DynamicLayer else None


def grow(layer: Any, new: Tensor, step: Step) -> tuple[list[Tensor], Indices]:
    """Lengthens the layer by the keys `new` [B, S, H, D], which `rope` must write."""
    batch, count = new.shape[:2]
    past = layer.get_seq_length()
    if past and len(layer.keys) != batch:
        raise ValueError(f"the cache has {len(layer.keys)} sequences, and not {batch}")
    if not layer.is_initialized:
        layer.lazy_initialization(new.transpose(1, 2), new.transpose(1, 2))
    room = vars(layer).get("kernelgen_room")
    if room is None or not room.serves(layer, new, past + count):
        room = layer.kernelgen_room = Room(layer, new, past + count)
    room.show(layer, past + count)
    sizes = batch, room.capacity, past, count, new.device
    return room.pages, step.once(sizes, lambda: _indices(*sizes))


def _indices(
    batch: int, capacity: int, past: int, count: int, device: torch.device
) -> Indices:
    def numbers(*bounds: int) -> Tensor:
        return torch.arange(*bounds, dtype=torch.int32, device=device)

    slots = numbers(0, batch * capacity, capacity)[:, None] + numbers(
        past, past + count
    )
    return Indices(
        slots.flatten(),
        numbers(batch * capacity // _PAGE).view(batch, -1),
        slots.new_full((batch,), past + count),
        numbers(0, (batch + 1) * count, count),
    )
