"""Caches [rows, tokens, heads, width], of which a row is a sequence or a page.

Nothing here reads a tensor on the host, so a graph can capture it. An index that is
out of range therefore raises nothing, and writes nothing.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kernelgen.torch import cache_write, rope
from kernelgen.torch._attend import GRANULE, fit, fits
from kernelgen.torch._checks import as_ids
from kernelgen.torch._retry import retry

# A dense cache is cut by the first that divides its length. Each is a build.
_PAGE_SIZES = (256, 16, 1)
_MOST_PAGES = 2**31 - 1
_MOST_TOKEN_STRIDE = 2**21


class _Grid(NamedTuple):
    """Numbers the pages of a dense cache by their addresses.

    Page j of row r has the number r * per_row + j * per_page. A number between those
    is a page too, which may overlap others, but lies within the cache's span.
    """

    per_row: int
    per_page: int
    pages: int


def _gcd(a: int, b: int) -> int:
    """`math.gcd` takes none of the symbolic strides that PyTorch traces."""
    return a if b == 0 else _gcd(b, a % b)


def _cut(cache: Tensor, page_size: int) -> tuple[_Grid, Tensor]:
    rows, length, *head = cache.shape
    row_stride, *strides = cache.stride()
    pages = length // page_size
    steps = row_stride if rows > 1 else 0, strides[0] * page_size if pages > 1 else 0
    unit = _gcd(*steps) or head[0] * head[1]
    per_row, per_page = steps[0] // unit, steps[1] // unit
    count = (rows - 1) * per_row + (pages - 1) * per_page + 1 if rows * pages else 0
    view = cache.as_strided((count, page_size, *head), (unit, *strides))
    return _Grid(per_row, per_page, count), view


def _cut_both(
    k_cache: Tensor, v_cache: Tensor, page_size: int
) -> tuple[_Grid, Tensor, Tensor] | None:
    """None unless the kernels take both as they lie, with one table."""
    if not (fits(k_cache) and fits(v_cache)):
        return None
    (grid, k), (other, v) = _cut(k_cache, page_size), _cut(v_cache, page_size)
    return (grid, k, v) if grid == other and grid.pages <= _MOST_PAGES else None


def as_pages(
    k_cache: Tensor, v_cache: Tensor, rows: Tensor, firsts: Tensor | None, keys: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Views of dense caches, and a table for up to `keys` tokens of each of `rows`.

    `firsts` are where the sequences start in their rows.
    """
    size = next(size for size in _PAGE_SIZES if k_cache.shape[1] % size == 0)
    is_spread = max(k_cache.stride(1), v_cache.stride(1)) > _MOST_TOKEN_STRIDE
    if firsts is not None or is_spread:
        size = 1
    cut = _cut_both(k_cache, v_cache, size)
    if cut is None:
        grid, k_pages = _cut(k_cache.contiguous(), size)
        cut = grid, k_pages, _cut(v_cache.contiguous(), size)[1]
    grid, k_pages, v_pages = cut
    origins = rows * grid.per_row
    if firsts is not None:
        origins = origins + firsts * grid.per_page
    pages = torch.arange(-(-keys // size), dtype=torch.int32, device=rows.device)
    return k_pages, v_pages, origins.int()[:, None].add(pages, alpha=grid.per_page)


def write_dense(
    k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, rows: Tensor, places: Tensor
) -> None:
    """Token i of sequence b goes to `places[b, i]` of row `rows[b]`."""
    if places.numel() == 0 or len(k_cache) == 0:
        return
    rows = rows[:, None]
    count, length = k_cache.shape[:2]
    inside = _within(rows, count) & _within(places, length)
    cut = _cut_both(k_cache, v_cache, 1)
    # Pages between the cache's own may be other heads, or the other cache, and the
    # kernel refuses to write what overlaps.
    if cut is None or cut[0].pages != count * length:
        _scatter(
            k, v, k_cache, v_cache, torch.where(inside, rows * length + places, -1)
        )
        return
    grid, k_pages, v_pages = cut
    slots = rows * grid.per_row + places * grid.per_page
    _write(k, v, k_pages, v_pages, torch.where(inside, slots, -1))


def write_paged(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor,
    places: Tensor,
) -> None:
    """Token i of sequence b goes to `places[b, i]` of the pages `table[b]`."""
    if places.numel() == 0 or len(k_cache) == 0:
        return
    count, size = k_cache.shape[:2]
    capacity = table.shape[1] * size
    pages = table.gather(1, places.clamp(0, capacity - 1) // size).long()
    inside = _within(pages, count) & _within(places, capacity)
    slots = torch.where(inside, pages * size + places % size, -1)
    write = _write if fits(k_cache) and fits(v_cache) else _scatter
    write(k, v, k_cache, v_cache, slots)


def _within(indices: Tensor, count: int) -> Tensor:
    return (indices >= 0) & (indices < count)


def _write(
    k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor
) -> None:
    mapping = as_ids("slots", slots.flatten())

    def call(k: Tensor, v: Tensor) -> None:
        cache_write(k, v, mapping, k_cache, v_cache)

    new = fit(k.flatten(0, 1)), fit(v.flatten(0, 1))
    try:
        call(*new)
    except ValueError as error:
        retry(error, call, new)


def _scatter(
    k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, slots: Tensor
) -> None:
    """`cache_write` for any width and strides.

    PyTorch can skip no index, so a token with no slot repeats the write of one that has
    a slot. If none has, the first slot is written with what it holds.
    """
    slots = slots.flatten()
    tokens = torch.arange(len(slots), device=slots.device)
    tokens = torch.where(slots >= 0, tokens, slots.argmax())
    slots = slots[tokens]
    is_new, slots = (slots >= 0)[:, None, None], slots.clamp(min=0)
    at = slots // k_cache.shape[1], slots % k_cache.shape[1]
    for new, cache in (k, k_cache), (v, v_cache):
        cache[at] = torch.where(is_new, new.flatten(0, 1)[tokens], cache[at])


def turned(
    q: Tensor,
    k: Tensor,
    q_places: Tensor,
    k_places: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool,
) -> tuple[Tensor, Tensor]:
    """Copies of `q` and `k` [B, S, H, D], rotated for their places [B, S].

    `rope` gives a token's query and key one position. These may differ in position and
    in number, so the queries come first with keys of zeros, and then the reverse.
    """
    places = torch.cat([q_places.flatten(), k_places.flatten()]).clamp(0, len(cos) - 1)
    angles = torch.cat([cos[places], sin[places]], 1).float()
    queries, keys, width = q_places.numel(), k_places.numel(), q.shape[-1]
    wider = 0, -width % GRANULE, 0, 0
    all_q = torch.nn.functional.pad(q.flatten(0, 1), (*wider, 0, keys)).contiguous()
    all_k = torch.nn.functional.pad(k.flatten(0, 1), (*wider, queries, 0)).contiguous()
    tokens = torch.arange(queries + keys, dtype=torch.int32, device=q.device)
    rope(all_q, all_k, tokens, angles, interleaved=interleaved)
    return (
        all_q[:queries, :, :width].view(q.shape),
        all_k[queries:, :, :width].view(k.shape),
    )
