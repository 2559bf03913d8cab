"""Norms and rotary positions."""

import torch
from torch import Tensor

import kernelgen.torch as kg
from kernelgen.serving._card import Card


def dense(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """With no gaps, and on the 16 bytes that kernels need. It seldom has to copy."""
    x = x.to(dtype or x.dtype).contiguous()
    return x.clone() if not torch.compiler.is_compiling() and x.data_ptr() % 16 else x


class Norm:
    """An RMS norm. With `residuals`, calls may also bring one."""

    def __init__(
        self,
        card: Card,
        *,
        cols: int,
        dtype: torch.dtype,
        eps: float,
        unit_offset: bool = False,
        residuals: bool = True,
    ) -> None:
        card.require("norm")
        problem = {"cols": cols, "dtype": dtype, "unit_offset": unit_offset}
        self._bundles = [
            card.kernel("rms-norm", residual=residual, **problem).path
            for residual in (False, True)[: 1 + residuals]
        ]
        self._eps, self._unit_offset = float(eps), unit_offset

    def __call__(
        self, x: Tensor, weight: Tensor, residual: Tensor | None = None
    ) -> Tensor:
        """Over the last axis. `x` is added to `residual` in place."""
        cols = x.shape[-1]
        out: Tensor = kg.rms_norm(
            x.reshape(-1, cols),
            weight,
            None if residual is None else residual.view(-1, cols),
            eps=self._eps,
            unit_offset=self._unit_offset,
            bundle=self._bundles[residual is not None],
        )
        return out.view(x.shape)


class Rope:
    def __init__(
        self,
        card: Card,
        *,
        heads: int,
        kv_heads: int,
        head_dim: int,
        rotary_dim: int,
        dtype: torch.dtype,
        interleaved: bool = False,
    ) -> None:
        card.require("rope")
        self._bundle = card.kernel(
            "rope",
            heads=heads,
            kv_heads=kv_heads,
            head_dim=head_dim,
            rotary_dim=rotary_dim,
            dtype=dtype,
            interleaved=interleaved,
        ).path
        self._interleaved = interleaved

    def __call__(
        self, q: Tensor, k: Tensor, positions: Tensor, cos_sin: Tensor
    ) -> None:
        """Turns `q` and `k`, [tokens, heads, width], in place. `cos_sin` is f32."""
        positions = dense(positions, torch.int32)
        kg.rope(
            q, k, positions, cos_sin, interleaved=self._interleaved, bundle=self._bundle
        )
