"""Undoes `pack`, for the arrangements that it gives a matrix's codes.

These follow `buildPacking` in lib/Kit/QuantisedMatrix.cpp. Nothing relies on that: the
codes stay plain unless undoing their packing is seen to give them back.
"""

import json
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kernelgen import Bundle

FNUZ = "e4m3fnuz"
"""Each code keeps its place and its bits, but for -0 and NaN."""
_PANEL_BYTES = 128


def arrangements(bundle: Bundle) -> dict[str, str]:
    """By the names of the tensors that the bundle's one target packs."""
    (target,) = json.loads((bundle.path / "manifest.json").read_bytes())["targets"]
    return {x["tensor"]: x["arrangement"] for x in target.get("packings", [])}


def _from_panels(data: Tensor, rows: int) -> Tensor:
    return data.view(-1, rows, _PANEL_BYTES).transpose(0, 1).reshape(rows, -1)


def _from_dealt(
    magnitudes: tuple[int, ...], signs: tuple[int, ...], data: Tensor, rows: int
) -> Tensor:
    """Of 16 bytes, the one at 4i + w gave a nibble to each half of word w."""
    words = _from_panels(data, rows).view(torch.int32).view(-1, 4)
    pairs = (
        words >> magnitude & 0x7_0007 | words >> (sign - 3) & 0x8_0008
        for magnitude, sign in zip(magnitudes, signs, strict=True)
    )
    quarters = [(pair & 15 | pair >> 12 & 0xF0).to(torch.uint8) for pair in pairs]
    return torch.cat(quarters, 1).view(rows, -1)


UNDO: dict[str, Callable[[Tensor, int], Tensor]] = {
    FNUZ: lambda data, rows: data.view(rows, -1),
    "in_panels": _from_panels,
    "i4_dealt_in_panels": partial(_from_dealt, (0, 4, 8, 12), (3, 7, 11, 15)),
    "e2m1_dealt_in_panels": partial(_from_dealt, (6, 3, 0, 9), (15, 12, 14, 13)),
}
"""From a packed matrix's bytes and its number of rows, to rows that may be padded."""
