"""The back end for DeepSeek's latent attention.

vLLM absorbs the projections for short queries, which `mla` then serves. For long ones
it projects the keys, and merges dense attention over runs of them.
"""

import dataclasses
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention import mla_attention as common
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend

from kernelgen import serving
from kernelgen.serving import Left, dense
from kernelgen.vllm import _backend
from kernelgen.vllm._paged import ByPageSize, pages_of


class Prefill(MLAPrefillBackend):  # type: ignore[misc]
    @staticmethod
    def get_name() -> str:
        return _backend.NAME

    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        self._kernels = _dense_kernels(self, self.vllm_config)

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if output_scale is not None:
            raise NotImplementedError("kernelgen's attention gives no quantised result")
        starts = self._prefill_metadata.query_start_loc
        results = self._attend(q, k, v, out, starts, starts, causal=True)
        return results if return_softmax_lse else results[0]

    def run_prefill_context_chunk(
        self, chunk: Any, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        starts = chunk.query_start_loc, chunk.cu_seq_lens
        return self._attend(q, k, v, out, *starts, causal=False)

    def _attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        out: Tensor | None,
        starts_q: Tensor,
        starts_k: Tensor,
        causal: bool,
    ) -> tuple[Tensor, Tensor]:
        tokens, heads, _ = q.shape
        out = q.new_empty(tokens, heads, self.v_head_dim) if out is None else out
        lse = q.new_empty(heads, tokens, dtype=torch.float32)
        self._kernels[causal](
            q,
            k,
            v,
            out,
            cu_seqlens_q=dense(starts_q, torch.int32),
            cu_seqlens_k=dense(starts_k, torch.int32),
            lse=lse,
        )
        return out, lse


def _dense_kernels(layer: Any, config: Any) -> dict[bool, serving.DenseAttention]:
    return {
        causal: serving.DenseAttention(
            _backend.card_of(config),
            heads=layer.num_heads,
            head_dim=layer.qk_nope_head_dim + layer.qk_rope_head_dim,
            value_dim=layer.v_head_dim,
            dtype=config.model_config.dtype,
            scale=layer.scale,
            causal=causal,
            varlen=True,
            lse=True,
        )
        for causal in (True, False)
    }


@dataclasses.dataclass
class Decode(common.MLACommonDecodeMetadata):  # type: ignore[misc]
    query_start_loc: Tensor


class Builder(common.MLACommonMetadataBuilder):  # type: ignore[misc]
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = common.QueryLenSupport.VARLEN
    # For a key and a head, a query takes 1,536 more FLOPs absorbed, and projecting the
    # key takes 262,144. They meet at 170 queries.
    reorder_batch_threshold = 128

    def _build_decode(
        self,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        query_start_loc_device: Tensor,
        **_: Any,
    ) -> Decode:
        return Decode(
            block_table=block_table_tensor,
            seq_lens=seq_lens_device,
            dcp_tot_seq_lens=None,
            query_start_loc=query_start_loc_device,
        )


class Impl(common.MLACommonImpl):  # type: ignore[misc]
    def __init__(self, **layer: Any) -> None:
        for name in "sliding_window", "indexer", "kv_sharing_target_layer_name":
            if layer.get(name) is not None:
                raise Left(f"it is latent attention with {name}")
        widths = layer["kv_lora_rank"], layer["qk_rope_head_dim"]
        if widths != (serving.LatentAttention.LATENT, serving.LatentAttention.ROTARY):
            raise Left(f"its cache has {widths[0]} + {widths[1]} columns, not 512 + 64")
        config = get_current_vllm_config()
        if config.attention_config.mla_prefill_backend is not None:
            raise Left("a back end for its prefill was asked for")
        if config.parallel_config.prefill_context_parallel_size > 1:
            raise Left("its prefill is shared out over ranks")
        super().__init__(**layer)
        self.supports_quant_query_input = False
        cache = _backend.cache_problem(self.kv_cache_dtype)
        self._kv_dtype, self.detail = cache["kv_dtype"], _backend.describe("MLA", cache)
        self._kernels = ByPageSize(
            serving.LatentAttention,
            _backend.card_of(config),
            heads=self.num_heads,
            scale=self.scale,
            **cache,
        )
        # By the time that vLLM makes `Prefill`, the layer cannot be given back.
        _dense_kernels(self, config)

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        """`skip_scale` says only that the scale is 1."""
        if kv_cache.numel():
            cache, slots = kv_cache.view(self._kv_dtype), slot_mapping.flatten()
            kernels = self._kernels[cache.shape[1]]
            kernels.write(kv_c_normed, k_pe, slots, cache, k_scale)

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_cache: Tensor,
        attn_metadata: Any,
        layer: Any,
    ) -> tuple[Tensor, None]:
        whole = torch.cat(q, -1) if isinstance(q, tuple) else q
        out = whole.new_empty(*whole.shape[:2], self.kv_lora_rank)
        cache, pages = kv_cache.view(self._kv_dtype), pages_of(attn_metadata.decode)
        self._kernels[cache.shape[1]](whole, cache, pages, out, layer._k_scale)
        return out, None


class Backend(common.MLACommonBackend):  # type: ignore[misc]
    supported_kv_cache_dtypes: ClassVar[list[str]] = _backend.CACHE_TYPES

    @staticmethod
    def get_name() -> str:
        return f"{_backend.NAME}_MLA"

    @staticmethod
    def get_impl_cls() -> type:
        return Impl

    @staticmethod
    def get_builder_cls() -> type:
        return Builder
