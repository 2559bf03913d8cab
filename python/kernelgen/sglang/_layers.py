"""SGLang's attention layers and batches, in the terms of our kernels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.model_executor.forward_mode import ForwardMode
from torch import Tensor

from kernelgen import serving
from kernelgen.serving import Card, Left, Pages, dense

LATENT, ROTARY = serving.LatentAttention.LATENT, serving.LatentAttention.ROTARY

# What a layer has unless it computes something that our kernels do not.
_USUAL = {
    "attn_type": AttentionType.DECODER,
    "is_cross_attention": False,
    "logit_capping_method": "tanh",
    "out_dtype": None,
    "pos_encoding_mode": "NONE",
    "window_anchor_at_start": False,
    "xai_temperature_len": -1,
}


class Step(NamedTuple):
    """A batch, for the layers of one pool. Windowed layers may have their own pool."""

    pages: Pages
    slots: Tensor


def steps_of(
    runner: Any, batch: Any, pools: Iterable[str], longest: int | None
) -> dict[str, Step]:
    """It reads no tensor on the host. Without `longest`, tables have their full width.

    SGLang lists each token's slot, so a page is that of its first token.
    """
    lengths, size = dense(batch.seq_lens, torch.int32), runner.page_size
    if batch.forward_mode.is_decode():
        starts = torch.arange(
            len(lengths) + 1, dtype=torch.int32, device=lengths.device
        )
    else:
        ends = batch.extend_seq_lens.cumsum(0, dtype=torch.int32)
        starts = torch.nn.functional.pad(ends, (1, 0))
    tokens = runner.req_to_token_pool.req_to_token[:, :longest:size]
    firsts = tokens.index_select(0, batch.req_pool_indices)
    steps = {}
    for pool in pools:
        table = dense(runner.runner_ids.ids_in(pool, firsts), torch.int32)
        slots = runner.runner_ids.ids_in(pool, batch.out_cache_loc)
        pages = Pages(table // size if size > 1 else table, lengths, starts)
        steps[pool] = Step(pages, dense(slots, torch.int32))
    return steps


def make_layer(card: Card, runner: Any, layer: RadixAttention, parent: Any) -> "Layer":
    if type(layer) is not RadixAttention:
        raise Left(f"{type(layer).__name__} may compute something else")
    for name, usual in _USUAL.items():
        if (found := getattr(layer, name)) != usual:
            raise Left(f"its {name} is {found}")
    try:
        held = runner.token_to_kv_pool.layer_router.layer(layer.layer_id)
    except KeyError:
        raise Left("it has no place in the cache") from None
    if runner.runner_ids.space(held.route.sub_pool) is None:
        raise Left("its cache does not lie in pages")
    if type(held.view) is MLATokenToKVPool:
        return _Latent(card, runner, layer, held)
    if type(held.view) is not MHATokenToKVPool or held.view.is_quantized_kv_cache:
        raise Left(f"its cache is a {type(held.view).__name__} of {held.view.dtype}")
    if held.view.kv_cache_layout != "nhd":
        raise Left(f"its cache has the layout {held.view.kv_cache_layout}")
    sinks = isinstance(getattr(parent, "sinks", None), Tensor)
    return _Paged(card, runner, layer, held, sinks)


class Layer:
    modes: tuple[ForwardMode, ...]
    detail: str

    def __init__(self, runner: Any, layer: RadixAttention, held: Any) -> None:
        self.pool: str = held.route.sub_pool
        self._layer, self._dtype, self._page = layer, runner.dtype, runner.page_size
        self._problem = {
            "heads": layer.tp_q_head_num,
            "page_size": runner.page_size,
            "dtype": runner.dtype,
            "scale": layer.scaling,
        }

    def objection(self, q: Tensor, given: dict[str, Any]) -> str | None:
        """Why SGLang must serve this call."""
        if q.dtype != self._dtype:
            return f"the queries are {q.dtype}"
        return None if self._takes(set(given)) else f"a call brings {sorted(given)}"

    def __call__(
        self,
        pools: Any,
        steps: dict[str, Step],
        q: Tensor,
        new: tuple[Any, Any] | None,
        **given: Tensor,
    ) -> Tensor:
        """`new` is the keys and values to write first."""
        layer = self._layer
        out = q.new_empty(len(q), layer.tp_q_head_num, layer.v_head_dim)
        q = q.unflatten(1, (layer.tp_q_head_num, -1)) if q.dim() == 2 else q
        self._run(pools.read(layer.layer_id), steps[self.pool], q, new, out, **given)
        return out.flatten(1)

    def _paged(self, cache: Tensor) -> Tensor:
        pages = len(cache) // self._page
        return cache[: pages * self._page].unflatten(0, (pages, self._page))

    def _takes(self, keywords: set[str]) -> bool:
        raise NotImplementedError

    def _run(
        self, held: Any, step: Step, q: Tensor, new: Any, out: Tensor, **given: Tensor
    ) -> None:
        raise NotImplementedError


class _Paged(Layer):
    modes = (ForwardMode.DECODE, ForwardMode.EXTEND, ForwardMode.MIXED)

    def __init__(
        self, card: Card, runner: Any, layer: RadixAttention, held: Any, sinks: bool
    ) -> None:
        super().__init__(runner, layer, held)
        k_cache, v_cache = held.kv()
        heads = layer.tp_k_head_num
        wanted = [(heads, layer.qk_head_dim), (heads, layer.v_head_dim)]
        if (found := [tuple(x.shape[1:]) for x in (k_cache, v_cache)]) != wanted:
            raise Left(f"its heads are {wanted}, and its cache's {found}")
        # SGLang's window leaves out the query's own key, and is -1 for none.
        window = layer.sliding_window_size + 1
        self._kernels = serving.PagedAttention(
            card,
            kv_heads=heads,
            head_dim=layer.qk_head_dim,
            value_dim=layer.v_head_dim,
            kv_dtype=k_cache.dtype,
            softcap=layer.logit_cap,
            window=window or None,
            sinks=sinks,
            **self._problem,
        )
        self._keywords = {"sinks"} if sinks else set()
        # A scale is a parameter, a number from a file, or None.
        self._scales = {
            name: torch.as_tensor(
                1 if x is None else x, dtype=torch.float32, device=card.device
            ).data
            for name, x in {"k_scale": layer.k_scale, "v_scale": layer.v_scale}.items()
        }
        self.detail = f"paged, {serving.type_name(k_cache.dtype)}"
        self.detail += f", window of {window}" if window else ""

    def _takes(self, keywords: set[str]) -> bool:
        return keywords == self._keywords

    def _run(
        self, held: Any, step: Step, q: Tensor, new: Any, out: Tensor, **given: Tensor
    ) -> None:
        k_cache, v_cache = map(self._paged, held.kv())
        scales = self._scales
        if new:
            self._kernels.write(new[0], new[1], step.slots, k_cache, v_cache, **scales)
        sinks = {name: dense(x.data, torch.float32) for name, x in given.items()}
        self._kernels(q, k_cache, v_cache, step.pages, out, **scales, **sinks)


class _Latent(Layer):
    """SGLang's prefill writes the same cache, and its back ends scale fp8 unalike."""

    modes = (ForwardMode.DECODE,)
    detail = "latent, in decode"

    def __init__(
        self, card: Card, runner: Any, layer: RadixAttention, held: Any
    ) -> None:
        super().__init__(runner, layer, held)
        shape = layer.tp_k_head_num, layer.qk_head_dim, layer.v_head_dim
        if shape != (1, LATENT + ROTARY, LATENT):
            raise Left(f"it is not the absorbed form, with a latent of {LATENT}")
        if layer.logit_cap or layer.sliding_window_size >= 0:
            raise Left("latent attention has no soft cap or window here")
        if (dtype := held.key().dtype) != runner.dtype:
            raise Left(f"its latent cache is {dtype}")
        self._kernels = serving.LatentAttention(card, **self._problem)

    def _takes(self, keywords: set[str]) -> bool:
        return keywords in (set(), {"q_rope", "k_rope"})

    def _run(
        self, held: Any, step: Step, q: Tensor, new: Any, out: Tensor, **given: Tensor
    ) -> None:
        cache = self._paged(held.key()[:, 0])
        if given:
            q = torch.cat([q, given["q_rope"].view(*q.shape[:2], ROTARY)], -1)
        if new:
            k = new[0]
            latent, turned = k[..., :LATENT], given.get("k_rope", k[..., LATENT:])
            self._kernels.write(latent, turned, step.slots, cache)
        self._kernels(q, cache, step.pages, out)
