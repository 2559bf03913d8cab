"""Attention over a server's caches, and over dense keys.

Servers call attention outside their traced graphs, and have its output ready. So these
launch their kernels directly, which saves a fill and a copy.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgen.serving._card import Card
from kernelgen.serving._rows import dense


class Pages(NamedTuple):
    """A batch, as docs/serving.md has it: int32 tensors that start on 16 bytes."""

    block_table: Tensor
    seq_lens: Tensor
    cu_seqlens_q: Tensor


def _rows(x: Tensor) -> Tensor:
    """A slice of a joined projection is read where it lies."""
    *strides, last = x.stride()
    is_fit = last == 1 and not (x.data_ptr() % 16 or any(each % 8 for each in strides))
    return x if is_fit else dense(x)


def _scales(cache: Tensor, **scales: Tensor | None) -> dict[str, Tensor | None]:
    """Servers hold scales for every cache, often with no axes."""
    if cache.itemsize > 1:
        return {}
    return {name: None if x is None else x.view(1) for name, x in scales.items()}


class _Cached:
    def __init__(self, card: Card, **cache: Any) -> None:
        card.require("attention")
        self._write = card.kernel("cache-write", **cache)

    def write(
        self,
        k: Tensor,
        v: Tensor,
        slots: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
    ) -> None:
        """Rows beyond the slots are a graph's padding, and so is a slot of -1."""
        tokens = min(len(slots), len(k))
        self._write.launch(
            k=_rows(k[:tokens]),
            v=_rows(v[:tokens]),
            slot_mapping=dense(slots[:tokens], torch.int32),
            k_cache=k_cache,
            v_cache=v_cache,
            **_scales(k_cache, k_scale=k_scale, v_scale=v_scale),
        )


class PagedAttention(_Cached):
    """Caches are views, [pages, tokens, heads, width].

    `mask` is the other options of `paged-attention`, such as `window` or `sinks`.
    """

    def __init__(
        self,
        card: Card,
        *,
        heads: int,
        kv_heads: int,
        head_dim: int,
        page_size: int,
        dtype: torch.dtype,
        scale: float,
        value_dim: int | None = None,
        kv_dtype: torch.dtype | None = None,
        softcap: float | None = None,
        **mask: Any,
    ) -> None:
        cache = {
            "kv_heads": kv_heads,
            "head_dim": head_dim,
            "value_dim": value_dim or head_dim,
            "page_size": page_size,
            "dtype": dtype,
            "kv_dtype": kv_dtype or dtype,
        }
        super().__init__(card, **cache)
        self._numbers = {"scale": float(scale)}
        if softcap:
            self._numbers["softcap"] = float(softcap)
        self._attend = card.kernel(
            "paged-attention", heads=heads, **cache, **self._numbers, **mask
        )

    def __call__(
        self,
        q: Tensor,
        k_cache: Tensor,
        v_cache: Tensor,
        pages: Pages,
        out: Tensor,
        *,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
        **tensors: Tensor | None,
    ) -> None:
        """`tensors` are any `sinks`, `alibi_slopes` and `lse`.

        Rows of `out` that lie in no sequence keep what they held.
        """
        self._attend.launch(
            q=_rows(q),
            k_cache=k_cache,
            v_cache=v_cache,
            out=out,
            **pages._asdict(),
            **_scales(k_cache, k_scale=k_scale, v_scale=v_scale),
            **self._numbers,
            **{name: x for name, x in tensors.items() if x is not None},
        )


class LatentAttention:
    """DeepSeek's, with the projections absorbed. The cache is [pages, tokens, 576]."""

    LATENT, ROTARY = 512, 64

    def __init__(
        self,
        card: Card,
        *,
        heads: int,
        page_size: int,
        dtype: torch.dtype,
        scale: float,
        kv_dtype: torch.dtype | None = None,
    ) -> None:
        cache = {"page_size": page_size, "dtype": dtype, "kv_dtype": kv_dtype or dtype}
        self._halves = _Cached(
            card, kv_heads=1, head_dim=self.LATENT, value_dim=self.ROTARY, **cache
        )
        self._scale = float(scale)
        self._attend = card.kernel("mla", heads=heads, scale=self._scale, **cache)

    def write(
        self,
        latent: Tensor,
        k: Tensor,
        slots: Tensor,
        cache: Tensor,
        scale: Tensor | None = None,
    ) -> None:
        """`latent` is [tokens, 512], and `k` the 64 columns that have turned."""
        halves = cache[:, :, None].split([self.LATENT, self.ROTARY], -1)
        rows = latent.reshape(-1, 1, self.LATENT), k.reshape(-1, 1, self.ROTARY)
        self._halves.write(*rows, slots, *halves, k_scale=scale, v_scale=scale)  # type: ignore[misc]

    def __call__(
        self,
        q: Tensor,
        cache: Tensor,
        pages: Pages,
        out: Tensor,
        scale: Tensor | None = None,
    ) -> None:
        self._attend.launch(
            q=_rows(q),
            kv_cache=cache,
            out=out,
            scale=self._scale,
            **pages._asdict(),
            **_scales(cache, kv_scale=scale),
        )


class DenseAttention:
    """`problem` is the other options of `attention`, such as `causal` or `varlen`."""

    def __init__(self, card: Card, *, scale: float, **problem: Any) -> None:
        card.require("attention")
        self._scale = float(scale)
        self._attend = card.kernel("attention", scale=self._scale, **problem)

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, out: Tensor, **tensors: Tensor | None
    ) -> None:
        """`tensors` are any starts of sequences, `sinks`, `alibi_slopes` and `lse`."""
        self._attend.launch(
            q=_rows(q),
            k=_rows(k),
            v=_rows(v),
            out=out,
            scale=self._scale,
            **{name: x for name, x in tensors.items() if x is not None},
        )
