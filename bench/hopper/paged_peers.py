"""Servers' kernels for attention over pages, called as their servers call them.

Each yields the calls that it may choose from. What a server works out once for all
layers, such as a plan, is done here, outside them.
"""

import functools
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .pages import Batch, Pages, integers, starts
from .work import Tensors

Call = Callable[[], Tensors]
Calls = Iterator[Call]


class Cache(NamedTuple):
    pages: Pages
    # [pages, tokens, heads, width], whatever the order in memory.
    k: Tensor
    v: Tensor


Peer = Callable[[Batch, Cache], Calls]


def writing(
    result: Tensor, function: Callable[..., object], /, *operands: Any, **options: Any
) -> Callable[[], Tensors]:
    """A call of a function that writes `result`."""

    def call() -> Tensors:
        function(*operands, **options)
        return {"out": result}

    return call


@functools.cache
def scratch(user: str, size: int = 256 << 20) -> Tensor:
    return torch.zeros(size, dtype=torch.uint8, device="cuda")


def vllm_arguments(batch: Batch, cache: Cache) -> dict[str, Any]:
    """With an fp8 cache, vLLM has quantised the queries in an earlier kernel."""
    ones = torch.ones(len(batch.lengths), cache.k.shape[2], device="cuda")
    return {
        "q": batch.q.to(cache.k.dtype),
        "k": cache.k,
        "v": cache.v,
        "out": batch.new_output(),
        "cu_seqlens_q": batch.cu_seqlens_q(),
        "max_seqlen_q": batch.queries,
        "seqused_k": batch.seq_lens(),
        "max_seqlen_k": max(batch.lengths),
        "softmax_scale": batch.scale,
        "causal": True,
        "block_table": cache.pages.table,
        "q_descale": ones if batch.fp8 else None,
        "k_descale": ones * batch.k_scale if batch.fp8 else None,
        "v_descale": ones if batch.fp8 else None,
    }


def flash_attention_3(batch: Batch, cache: Cache, **changes: Tensor) -> Calls:
    flash = import_module("vllm.vllm_flash_attn")
    arguments = vllm_arguments(batch, cache) | changes
    # Its own choice, and the limit that vLLM sets in a graph.
    for splits in 0, 32:
        metadata = flash.get_scheduler_metadata(
            *(len(batch.lengths), batch.queries, max(batch.lengths)),
            *(batch.q.shape[1], *cache.k.shape[2:], arguments["seqused_k"]),
            qkv_dtype=cache.k.dtype,
            headdim_v=cache.v.shape[-1],
            cu_seqlens_q=arguments["cu_seqlens_q"],
            page_size=cache.pages.size,
            causal=True,
            num_splits=splits,
        )
        plan = {"scheduler_metadata": metadata, "num_splits": splits, "fa_version": 3}
        yield writing(
            arguments["out"], flash.flash_attn_varlen_func, **arguments, **plan
        )


def dense_flash_attention_3(q: Tensor, k: Tensor, v: Tensor) -> Call:
    """Causal, on [batch, tokens, heads, width]. vLLM builds only the packed form."""
    flash = import_module("vllm.vllm_flash_attn")
    out = torch.empty_like(q, dtype=torch.bfloat16)
    batch, length, heads, _ = q.shape
    bounds = starts(batch * [length])
    metadata = flash.get_scheduler_metadata(
        *(batch, length, length, heads, *k.shape[2:], integers(batch * [length])),
        qkv_dtype=q.dtype,
        cu_seqlens_q=bounds,
        causal=True,
        num_splits=1,
    )
    return writing(
        *(out, flash.flash_attn_varlen_func, *(x.flatten(0, 1) for x in (q, k, v))),
        out=out.flatten(0, 1),
        cu_seqlens_q=bounds,
        cu_seqlens_k=bounds,
        max_seqlen_q=length,
        max_seqlen_k=length,
        causal=True,
        scheduler_metadata=metadata,
        num_splits=1,
        fa_version=3,
    )


def vllm_triton(batch: Batch, cache: Cache) -> Calls:
    unified = import_module("vllm.v1.attention.ops.triton_unified_attention")
    arguments = vllm_arguments(batch, cache)
    # Its back end splits the keys in 16 while that leaves under 128 workgroups.
    most_split, segments = 128 // cache.k.shape[2], 16
    heads, width = batch.q.shape[1:]
    totals = torch.empty(most_split, heads, segments, device="cuda")
    modes = unified.KVQuantMode
    yield writing(
        arguments["out"],
        unified.unified_attention,
        **arguments,
        window_size=(-1, -1),
        softcap=0,
        seq_threshold_3D=most_split,
        num_par_softmax_segments=segments,
        softmax_segm_output=totals.new_empty(*totals.shape, width),
        softmax_segm_max=torch.empty_like(totals),
        softmax_segm_expsum=totals,
        kv_quant_mode=modes.FP8_PER_TENSOR if batch.fp8 else modes.NONE,
    )


def flashinfer(batch: Batch, cache: Cache, tensor_cores: bool) -> Calls:
    make = import_module("flashinfer").BatchDecodeWithPagedKVCacheWrapper
    pages, out = cache.pages, batch.new_output()
    in_last_page = integers([(n - 1) % pages.size + 1 for n in batch.lengths])
    # On tensor cores it splits no sequence of a large batch, unless it is told to.
    for pages_in_split in (None, 2048 // pages.size) if tensor_cores else (None,):
        wrapper = make(scratch("flashinfer"), use_tensor_cores=tensor_cores)
        wrapper.plan(
            *(starts(pages.counts), pages.order, in_last_page),
            *(batch.q.shape[1], *cache.k.shape[2:], pages.size),
            q_data_type=batch.q.dtype,
            kv_data_type=cache.k.dtype,
            sm_scale=batch.scale * batch.k_scale,
            fixed_split_size=pages_in_split,
        )
        yield writing(out, wrapper.run, batch.q, (cache.k, cache.v), out=out)


def xqa(batch: Batch, cache: Cache) -> Calls:
    out = batch.new_output()
    yield writing(
        out,
        import_module("flashinfer.decode").xqa_batch_decode_with_kv_cache,
        *(batch.q, (cache.k, cache.v), scratch("xqa"), cache.pages.table),
        *(batch.seq_lens(), max(batch.lengths), batch.scale * batch.k_scale),
        out=out,
    )


@functools.cache
def cudnn_handle() -> object:
    frontend = import_module("cudnn")
    handle = frontend.create_handle()
    frontend.set_stream(handle, torch.cuda.current_stream().cuda_stream)
    return handle


class Layout(NamedTuple):
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@functools.cache
def cudnn_graph(
    layouts: tuple[Layout, ...], scale: float, keys: int
) -> tuple[Any, ...]:
    """The graph, its operands by name, its result and its other outputs."""
    frontend = import_module("cudnn")
    types = frontend.data_type
    graph = frontend.pygraph(
        io_data_type=types.BFLOAT16,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        handle=cudnn_handle(),
    )
    nodes = {
        name: graph.tensor(dim=shape, stride=strides, data_type=dtype)
        for name, shape, strides, dtype in layouts
    }
    result, *others = (graph.sdpa_fp8 if "scale_o" in nodes else graph.sdpa)(
        **nodes,
        attn_scale=scale,
        use_padding_mask=True,
        generate_stats=False,
        paged_attention_max_seq_len_kv=keys,
    )
    _, heads, _, width = shape = layouts[0].shape
    result.set_output(True).set_dim(shape)
    result.set_stride([heads * width, width, heads * width, 1])
    for largest in others[1:]:
        largest.set_output(True).set_data_type(types.FLOAT)
        largest.set_dim(4 * [1]).set_stride(4 * [1])
    try:
        graph.build([frontend.heur_mode.A])
    except frontend.cudnnGraphNotSupportedError as error:
        raise NotImplementedError(str(error).splitlines()[0]) from error
    return graph, nodes, result, others[1:]


def cudnn(batch: Batch, cache: Cache) -> Calls:
    # Everything is [batch or pages, heads, tokens, width].
    table, lengths = cache.pages.table[:, None, :, None], batch.seq_lens()
    q, out = batch.q.to(cache.k.dtype), batch.new_output()
    operands = {
        "q": q[:, None].transpose(1, 2),
        "k": cache.k.transpose(1, 2),
        "v": cache.v.transpose(1, 2),
        "seq_len_q": torch.ones_like(lengths).view(-1, 1, 1, 1),
        "seq_len_kv": lengths.view(-1, 1, 1, 1),
        "paged_attention_k_table": table,
        "paged_attention_v_table": table,
    }
    if batch.fp8:
        factors = ("descale_q", "descale_k", "descale_v", "scale_o")
        one = torch.ones(1, 1, 1, 1, device="cuda")
        operands |= dict.fromkeys(factors, one)
        operands |= {"scale_s": one * 256, "descale_s": one / 256}
    graph, nodes, result, peaks = cudnn_graph(
        tuple(
            Layout(n, tuple(x.shape), x.stride(), x.dtype) for n, x in operands.items()
        ),
        batch.scale * batch.k_scale,
        table.shape[2] * cache.pages.size,
    )
    bound = {nodes[name]: x for name, x in operands.items()}
    # It needs only addresses here. A step moves q after this.
    bound |= {nodes["q"]: q, result: out}
    bound |= {largest: torch.empty(1, device="cuda") for largest in peaks}
    workspace = scratch("cudnn", max(graph.get_workspace_size(), 1))
    yield writing(out, graph.execute, bound, workspace, handle=cudnn_handle())


PREFILL: dict[str, Peer] = {"fa3": flash_attention_3}
DECODE: dict[str, Peer] = {
    "fa3": flash_attention_3,
    "flashinfer": functools.partial(flashinfer, tensor_cores=True),
    "flashinfer-simt": functools.partial(flashinfer, tensor_cores=False),
    "xqa": xqa,
    "cudnn": cudnn,
    "vllm": vllm_triton,
}
