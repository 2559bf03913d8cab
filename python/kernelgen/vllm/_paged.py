"""What the attention back end does in a step. It imports nothing of vLLM."""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor

from kernelgen import serving
from kernelgen.serving import Card, Pages, dense


@dataclasses.dataclass
class Batch:
    """Views of vLLM's own buffers, which it refills before each replay of a graph."""

    block_table: Tensor
    seq_lens: Tensor
    query_start_loc: Tensor
    slot_mapping: Tensor | None = None

    @classmethod
    def of(cls, common: Any) -> "Batch":
        """From a CommonAttentionMetadata."""
        if common.causal is not True:
            raise NotImplementedError(
                "kernelgen took this model's attention as causal, and a batch is not; "
                f"set {serving.VARIABLE}=-attention"
            )
        count = common.num_reqs
        return cls(
            common.block_table_tensor[:count],
            common.seq_lens[:count],
            common.query_start_loc[: count + 1],
            common.slot_mapping,
        )


def pages_of(batch: Any) -> Pages:
    """Made in the step, so that a graph captures any copy."""
    starts = dense(batch.query_start_loc, torch.int32)
    return Pages(batch.block_table, dense(batch.seq_lens, torch.int32), starts)


class ByPageSize(dict[int, Any]):
    """The kernels for the expected page are checked while vLLM can still take over.

    Some layouts of the cache keep vLLM from dividing its blocks into such pages.
    """

    def __init__(self, kind: type, card: Card, page_size: int, **problem: Any) -> None:
        self._make = functools.partial(kind, card, **problem)
        self[page_size] = self._make(page_size=page_size)

    def __missing__(self, page_size: int) -> Any:
        try:
            return self.setdefault(page_size, self._make(page_size=page_size))
        except serving.Left as reason:
            raise RuntimeError(
                f"vLLM has made pages of {page_size} tokens, which kernelgen cannot "
                f"serve ({reason}); set {serving.VARIABLE}=-attention"
            ) from None


class Paged:
    """`problem` is that of `serving.PagedAttention`, but for what the tensors say."""

    def __init__(
        self,
        card: Card,
        *,
        sinks: Tensor | None = None,
        alibi_slopes: Any = None,
        **problem: Any,
    ) -> None:
        self._kernels = ByPageSize(
            serving.PagedAttention,
            card,
            sinks=sinks is not None,
            alibi=alibi_slopes is not None,
            **problem,
        )
        self._kv_dtype = problem["kv_dtype"]
        self._given = {"sinks": sinks, "alibi_slopes": alibi_slopes}
        self._per_head = {
            name: torch.empty(problem["heads"], dtype=torch.float32, device=card.device)
            for name, given in self._given.items()
            if given is not None
        }

    def process_weights_after_loading(self, *_: Any) -> None:
        """In place, since weights may be loaded again under a captured graph."""
        for name, widened in self._per_head.items():
            widened.copy_(torch.as_tensor(self._given[name]).detach())

    def _split(self, kv_cache: Tensor) -> tuple[Any, Tensor, Tensor]:
        """vLLM's cache is [blocks, heads, tokens, 2 * width], and its fp8 is bytes."""
        k_cache, v_cache = kv_cache.view(self._kv_dtype).transpose(1, 2).chunk(2, -1)
        return self._kernels[k_cache.shape[1]], k_cache, v_cache

    def do_kv_cache_update(
        self,
        layer: Any,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
    ) -> None:
        if kv_cache.numel():
            kernels, *caches = self._split(kv_cache)
            scales = layer._k_scale, layer._v_scale
            kernels.write(key, value, slot_mapping, *caches, *scales)

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Batch | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError("kernelgen's attention gives no quantised result")
        # vLLM measures its memory before there is a cache.
        if attn_metadata is None:
            return output.zero_()
        kernels, *caches = self._split(kv_cache)
        pages, tensors = pages_of(attn_metadata), dict(self._per_head)
        if (slopes := tensors.get("alibi_slopes")) is not None:
            tensors["alibi_slopes"] = slopes.repeat(len(pages.seq_lens), 1)
        scales = {"k_scale": layer._k_scale, "v_scale": layer._v_scale}
        kernels(query, *caches, pages, output, **scales, **tensors)
        return output
