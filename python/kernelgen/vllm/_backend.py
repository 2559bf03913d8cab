"""The attention back end over pages, as the classes that vLLM asks for."""

import functools
from typing import Any, ClassVar

import torch
from vllm.config import get_current_vllm_config
from vllm.platforms import current_platform
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
)
from vllm.v1.attention.backends.registry import register_backend

from kernelgen import serving
from kernelgen.serving import Card, Left
from kernelgen.vllm._paged import Batch, Paged

NAME = "KERNELGEN"
CACHE_TYPES = ["auto", "float16", "bfloat16", "fp8", "fp8_e4m3"]


def card_of(config: Any) -> Card:
    card = serving.card(config.device_config.device)
    assert card is not None
    return card


def cache_problem(kv_cache_dtype: str) -> dict[str, Any]:
    """What vLLM's layer has at hand as it makes its back end, and does not pass on."""
    dtype = torch.get_default_dtype()
    if kv_cache_dtype.startswith("fp8"):
        kv_dtype = current_platform.fp8_dtype()
    else:
        kv_dtype = dtype if kv_cache_dtype == "auto" else getattr(torch, kv_cache_dtype)
    page_size = get_current_vllm_config().cache_config.block_size
    return {"dtype": dtype, "kv_dtype": kv_dtype, "page_size": page_size}


def describe(kind: str, cache: dict[str, Any]) -> str:
    kv_dtype = serving.type_name(cache["kv_dtype"])
    return f"{kind}, {kv_dtype} pages of {cache['page_size']}"


def for_current_pages(backend: type) -> Any:
    """vLLM may yet enlarge its blocks. It then divides them into the checked pages."""
    return _with_pages(backend, get_current_vllm_config().cache_config.block_size)


@functools.cache
def _with_pages(backend: type, size: int) -> type:
    sizes = staticmethod(lambda kv_cache_spec=None: [size])
    members = {
        "get_supported_kernel_block_sizes": sizes,
        "__module__": backend.__module__,
    }
    return type(f"{backend.__name__}{size}", (backend,), members)


def _shares_with_ours(target: str) -> bool:
    layers = get_current_vllm_config().compilation_config.static_forward_context
    return isinstance(getattr(layers.get(target), "impl", None), Impl)


def require_same_cache(layer: Any) -> None:
    """Some back ends of vLLM lay out a page in a way of their own."""
    target = getattr(layer, "kv_sharing_target_layer_name", None)
    if target and _shares_with_ours(target) and not isinstance(layer.impl, Impl):
        raise RuntimeError(
            f"kernelgen cannot run {layer.layer_name}, which reads the cache that it "
            f"writes for {target}; set {serving.VARIABLE}=-attention"
        )


@functools.cache
def _batch_type() -> type[Batch]:
    """On ROCm, vLLM 0.32 lets a draft model run only on metadata of listed types."""
    if not current_platform.is_rocm():
        return Batch
    from vllm.v1.attention.backends.triton_attn import TritonAttentionMetadata

    return type("Batch", (Batch, TritonAttentionMetadata), {})


class Builder(AttentionMetadataBuilder):  # type: ignore[misc]
    """The kernel reads the lengths itself, so there is nothing to plan or to update."""

    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: Any,
        fast_build: bool = False,
    ) -> Batch:
        return _batch_type().of(common_attn_metadata)

    def update_draft_decode_metadata(self, metadata: Batch) -> None:
        pass


class Impl(Paged, AttentionImpl):  # type: ignore[misc]
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        attn_type: str,
        kv_sharing_target_layer_name: str | None,
        sinks: torch.Tensor | None = None,
        **others: Any,
    ) -> None:
        if unknown := [name for name, value in others.items() if value is not None]:
            raise Left(f"it has {', '.join(unknown)}")
        target = kv_sharing_target_layer_name
        if target and not _shares_with_ours(target):
            raise Left("it reads the cache of a layer that vLLM runs")
        cache = cache_problem(kv_cache_dtype)
        super().__init__(
            card_of(get_current_vllm_config()),
            heads=num_heads,
            kv_heads=num_kv_heads,
            head_dim=head_size,
            scale=scale,
            window=sliding_window,
            softcap=logits_soft_cap,
            sinks=sinks,
            alibi_slopes=alibi_slopes,
            **cache,
        )
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads
        self.head_size, self.scale = head_size, scale
        self.kv_cache_dtype, self.attn_type = kv_cache_dtype, attn_type
        window = f"window of {sliding_window}" if sliding_window else "full"
        self.detail = describe(window, cache)


class Backend(AttentionBackend):  # type: ignore[misc]
    supported_kv_cache_dtypes: ClassVar[list[str]] = CACHE_TYPES
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_name() -> str:
        return NAME

    @staticmethod
    def get_impl_cls() -> type:
        return Impl

    @staticmethod
    def get_builder_cls() -> type:
        return Builder

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True


register_backend(NAME, f"{__name__}.Backend")
