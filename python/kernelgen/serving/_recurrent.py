"""Linear attention over a server's states: the convolution, and then the delta rule.

As with attention, servers call it outside their traced graphs.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgen.serving._attention import _rows
from kernelgen.serving._card import Card
from kernelgen.serving._rows import dense


class Slots(NamedTuple):
    """A batch, as docs/hybrid.md has it: int32 tensors that start on 16 bytes."""

    cu_seqlens: Tensor
    state_indices: Tensor
    fresh: Tensor


class Recurrence:
    """It takes a layer's raw products, and ends with the gated norm.

    `gates` is the other options of `delta-rule`, such as `channel_decay`.
    """

    def __init__(
        self,
        card: Card,
        *,
        k_heads: int,
        v_heads: int,
        k_dim: int,
        v_dim: int,
        taps: int,
        dtype: torch.dtype,
        eps: float,
        drafts: bool = False,
        **gates: Any,
    ) -> None:
        card.require("recurrence")
        self.state_shape = v_heads, k_dim, v_dim
        self._widths = [k_heads * k_dim, k_heads * k_dim, v_heads * v_dim]
        self._numbers = {"scale": k_dim**-0.5, "eps": float(eps)}
        if bound := gates.pop("decay_bound", None):
            self._numbers["decay_bound"] = float(bound)
        self._decays = (v_heads, k_dim) if gates.get("channel_decay") else (v_heads,)
        self._conv = card.kernel(
            "causal-conv",
            channels=sum(self._widths),
            taps=taps,
            dtype=dtype,
            fresh=True,
        )
        rule = {"k_heads": k_heads, "v_heads": v_heads, "k_dim": k_dim, "v_dim": v_dim}
        rule |= {"l2norm": True, "raw_gates": True, "norm": True}
        rule |= {"dtype": dtype, **gates, **self._numbers}
        self._rule = card.kernel("delta-rule", fresh=True, **rule)
        if drafts:
            self._draft_rule = card.kernel("delta-rule", keep_states=True, **rule)

    def convolve(
        self, qkv: Tensor, taps: Tensor, windows: Tensor, slots: Slots
    ) -> Tensor:
        """`qkv` is [tokens, channels], and `taps` is [taps, channels]."""
        out = qkv.new_empty(qkv.shape)
        self._conv.launch(
            x=_rows(qkv),
            weight=dense(taps, qkv.dtype),
            state=windows,
            out=out,
            **slots._asdict(),
        )
        return out

    def __call__(
        self,
        convolved: Tensor,
        g: Tensor,
        beta: Tensor,
        z: Tensor,
        states: Tensor,
        slots: Slots,
        out: Tensor,
        *,
        a_log: Tensor,
        dt_bias: Tensor,
        norm_weight: Tensor,
        token_slots: Tensor | None = None,
    ) -> None:
        """Each token has one row in every tensor. With `token_slots`, none is fresh."""
        _, k_dim, v_dim = self.state_shape
        q, k, v = convolved.split(self._widths, 1)
        kernel, batch = self._rule, slots._asdict()
        if token_slots is not None:
            kernel, batch["token_slots"] = self._draft_rule, token_slots
            del batch["fresh"]
        kernel.launch(
            q=q.unflatten(1, (-1, k_dim)),
            k=k.unflatten(1, (-1, k_dim)),
            v=v.unflatten(1, (-1, v_dim)),
            g=_rows(g).unflatten(1, self._decays),
            beta=_rows(beta),
            z=_rows(z).unflatten(1, (-1, v_dim)),
            a_log=dense(a_log.flatten(), torch.float32),
            dt_bias=dense(dt_bias, torch.float32),
            norm_weight=dense(norm_weight, out.dtype),
            state=states,
            out=out.unflatten(1, (-1, v_dim)),
            **batch,
            **self._numbers,
        )
