"""The targets, and the tiles that Triton may choose from on each."""

from dataclasses import dataclass

KIB = 1024


@dataclass(frozen=True)
class Tiles:
    """Products are (M, N, K, waves); attention is (queries, keys, waves, stages)."""

    products: list[tuple[int, int, int, int]]
    attention: list[tuple[int, int, int, int]]


CDNA = Tiles(
    [(256, 256, 64, 8), (128, 256, 64, 8), (256, 256, 32, 8), (128, 128, 64, 4)],
    [(256, 64, 8, 1), (256, 64, 8, 2), (128, 64, 4, 1), (128, 64, 4, 2)],
)
RDNA = Tiles(
    [(128, 128, 32, 4), (128, 128, 64, 4), (128, 128, 64, 8), (128, 256, 32, 8)],
    [(128, 64, 8, 1), (128, 32, 8, 1), (64, 32, 4, 2), (128, 32, 4, 1)],
)
CDNA5 = Tiles(
    [(256, 256, 64, 4), (256, 256, 128, 4), (256, 256, 64, 8), (128, 128, 128, 4)],
    [(128, 64, 4, 2), (128, 128, 4, 2), (256, 64, 4, 2), (256, 128, 4, 1)],
)


@dataclass(frozen=True)
class Target:
    name: str
    tiles: Tiles
    # The most LDS for one workgroup, and what four SIMDs share.
    lds_limit: int
    lds_total: int
    has_tdm: bool = False
    # Triton then tries each tile with and without them.
    has_direct_loads: bool = False


TARGETS = [
    Target("gfx90a", CDNA, 64 * KIB, 64 * KIB),
    Target("gfx942", CDNA, 64 * KIB, 64 * KIB),
    Target("gfx950", CDNA, 160 * KIB, 160 * KIB, has_direct_loads=True),
    Target("gfx1151", RDNA, 64 * KIB, 128 * KIB),
    Target("gfx1201", RDNA, 64 * KIB, 128 * KIB),
    Target("gfx1250", CDNA5, 320 * KIB, 320 * KIB, has_tdm=True),
]
