"""Servers' kernels for decoding over a latent cache, with their plans made first."""

from collections.abc import Callable
from importlib import import_module

import torch
import triton

from .paged_peers import Cache, Calls, flash_attention_3, writing
from .pages import Batch, Pages, starts
from .work import Tensors

Peer = Callable[[Batch], Calls]


def flash_mla(batch: Batch) -> Calls:
    """It takes only pages of 64, and plans in its first call."""
    flash = import_module("vllm.third_party.flashmla.flash_mla_interface")
    pages, lengths = Pages(batch.lengths, 64), batch.seq_lens()
    operands = (batch.q[:, None], pages.scatter(batch.k), pages.table, lengths, 512)
    plan, _ = flash.get_mla_metadata()

    def call() -> Tensors:
        out, _ = flash.flash_mla_with_kvcache(*operands, plan, None, batch.scale)
        return {"out": out[:, 0]}

    yield call


def fa3(batch: Batch) -> Calls:
    """The rotary columns are its keys, and `q_v` multiplies the values."""
    q_v, q = batch.q.split(512, dim=-1)
    for size in 16, 64:
        pages = Pages(batch.lengths, size)
        v, k = pages.scatter(batch.k).split(512, dim=-1)
        yield from flash_attention_3(batch, Cache(pages, k, v), q=q, q_v=q_v)


def sglang(batch: Batch) -> Calls:
    decode = import_module("sglang.kernels.ops.attention.decode_attention")
    metadata = import_module("sglang.kernels.ops.attention.metadata")
    pages, lengths = Pages(batch.lengths, 16), batch.seq_lens()
    cache, out = pages.scatter(batch.k).flatten(0, 1), batch.new_output()
    count, heads = batch.q.shape[:2]

    # Its back end's limit for MLA, and its kernel that shares the splits out.
    units = torch.cuda.get_device_properties().multi_processor_count
    most, splits = triton.next_power_of_2(units), torch.empty_like(lengths)
    metadata.get_num_kv_splits_triton[(1,)](
        splits, lengths, count, 1, heads, 1, most, units, MAX_NUM_SEQ=256
    )
    totals = torch.empty(count, heads, most, device="cuda")
    yield writing(
        out,
        decode.decode_attention_fwd,
        *(batch.q, cache, cache[..., :512], out, starts(batch.lengths), pages.slots),
        *(totals.new_empty(*totals.shape, 512), totals, splits, most),
        *(batch.scale, 1.0, 1.0),
        has_mla=True,
        use_pdl=True,
    )


MLA: dict[str, Peer] = {"flashmla": flash_mla, "fa3": fa3, "sglang": sglang}
