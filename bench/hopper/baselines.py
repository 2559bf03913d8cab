"""A MoE layer of our own Triton kernels around torch._grouped_mm.

No server runs this, so it is a baseline and not a peer. It is given the ids.
"""

from collections.abc import Callable

import torch
import triton

from .rows import Moe
from .triton_align import Alignment
from .triton_glue import activate, combine, gather
from .work import Tensors

BLOCK = 1024


def grouped_mm(moe: Moe, inputs: Tensors) -> Callable[[], Tensors]:
    x, shares = inputs["x"], inputs["topk_weights"]
    w1, w2 = inputs["w1"].mT, inputs["w2"].mT
    aligned = Alignment(inputs["topk_ids"], moe.experts, 1)
    ends, picks = aligned.ends[: moe.experts], aligned.routed
    rows, hidden = x.new_empty(picks, moe.hidden), x.new_empty(picks, moe.inter)
    out, count = torch.empty_like(x), hidden.numel()

    def layer() -> Tensors:
        aligned.in_two_kernels()
        gather[(picks,)](x, aligned.slots, rows, moe.hidden, moe.topk)
        up = torch._grouped_mm(rows, w1, ends)
        activate[(triton.cdiv(count, BLOCK),)](up, hidden, count, moe.inter, BLOCK)
        down = torch._grouped_mm(hidden, w2, ends)
        combine[(moe.hidden // BLOCK, moe.tokens)](
            down, aligned.places, shares, out, moe.hidden, moe.topk, BLOCK
        )
        return {"out": out}

    return layer
