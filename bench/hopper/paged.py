"""Attention over a paged cache: random inputs, the answer in f32, and the peers."""

from collections.abc import Callable
from typing import Any

import torch

from . import mla_peers, paged_peers
from .pages import Batch, Pages
from .rows import Mla, Paged
from .timing import fastest
from .work import Peers, Tensors, Work, bare_read, deferred, normal

# The page sizes that a peer chooses from, and whether heads come before tokens.
LAYOUTS = ((16, False), (64, True))


class CacheWork(Work):
    def __init__(self, batch: Batch, cache_bytes: int) -> None:
        self.batch = batch
        self.inputs = {
            "q": batch.q,
            "seq_lens": batch.seq_lens(),
            "cu_seqlens_q": batch.cu_seqlens_q(),
        }
        self.expected = {"out": batch.answer()}
        self.traffic = cache_bytes + batch.q.nbytes + batch.new_output().nbytes
        new = batch.queries
        pairs = sum(new * length - new * (new - 1) // 2 for length in batch.lengths)
        self.flops = 2 * pairs * (batch.q[0].numel() + self.expected["out"][0].numel())

    def peers(self) -> Peers:
        return {"read": deferred(bare_read, self.traffic)}


class PagedWork(CacheWork):
    def __init__(self, shape: Paged) -> None:
        q = normal(len(shape.lengths) * shape.queries, shape.heads, shape.width)
        k, v = (normal(sum(shape.lengths), shape.kv_heads, shape.width) for _ in "kv")
        k_scale = 0.25 if shape.fp8 else 1
        if shape.fp8:
            # Some peers take fp8 queries. These lose nothing by it.
            q = q.to(torch.float8_e4m3fn).bfloat16()
            k, v = (x.to(torch.float8_e4m3fn) for x in (k / k_scale, v))
            # They also round the softmax's weights to fp8.
            self.tolerance = 5e-2
        batch = Batch(shape.lengths, q, k, v, shape.width**-0.5, k_scale)
        super().__init__(batch, k.nbytes + v.nbytes)
        if shape.fp8:
            one = torch.ones(1, device="cuda")
            self.inputs |= {"k_scale": k_scale * one, "v_scale": one}
        self.caches: dict[tuple[int, bool], paged_peers.Cache] = {}

    def cache(self, page_size: int, by_head: bool = False) -> paged_peers.Cache:
        if (page_size, by_head) not in self.caches:
            pages = Pages(self.batch.lengths, page_size)
            k, v = (pages.scatter(x, by_head) for x in (self.batch.k, self.batch.v))
            self.caches[page_size, by_head] = paged_peers.Cache(pages, k, v)
        return self.caches[page_size, by_head]

    def inputs_for(self, problem: dict[str, Any]) -> Tensors:
        pages, k, v = self.cache(problem["page_size"])
        return self.inputs | {"k_cache": k, "v_cache": v, "block_table": pages.table}

    def without_pages(self, out: torch.Tensor) -> Tensors:
        """For `attention`. The sequences must be of one length."""
        batch = self.batch
        tensors = {"q": batch.q, "k": batch.k, "v": batch.v, "out": out}
        sequences = (len(batch.lengths), -1)
        return {name: x.unflatten(0, sequences) for name, x in tensors.items()}

    def peers(self) -> Peers:
        def at_its_best(peer: paged_peers.Peer) -> Callable[[], Tensors]:
            caches = [self.cache(*layout) for layout in LAYOUTS]
            return fastest(call for c in caches for call in peer(self.batch, c))

        decodes = self.batch.queries == 1
        chosen = paged_peers.DECODE if decodes else paged_peers.PREFILL
        rivals = {name: deferred(at_its_best, peer) for name, peer in chosen.items()}
        return super().peers() | rivals


class MlaWork(CacheWork):
    def __init__(self, shape: Mla) -> None:
        q = normal(len(shape.lengths), shape.heads, 576)
        latent = normal(sum(shape.lengths), 1, 576)
        batch = Batch(shape.lengths, q, latent, latent[..., :512], shape.scale)
        super().__init__(batch, latent.nbytes)

    def inputs_for(self, problem: dict[str, Any]) -> Tensors:
        pages = Pages(self.batch.lengths, problem["page_size"])
        cache = pages.scatter(self.batch.k[:, 0])
        return self.inputs | {"kv_cache": cache, "block_table": pages.table}

    def peers(self) -> Peers:
        def at_its_best(peer: mla_peers.Peer) -> Callable[[], Tensors]:
            return fastest(peer(self.batch))

        rivals = {n: deferred(at_its_best, peer) for n, peer in mla_peers.MLA.items()}
        return super().peers() | rivals
