"""Whether any kernel spills."""

from static.builds import GEMM, MOE, QWEN, Rows, build, spills

BUNDLES = [
    *(f"moe {QWEN} --tp {ranks}" for ranks in (1, 8)),
    f"{MOE} --hidden 2880 --inter 360 --dtype fp16 --act gelu",
    GEMM,
    *(f"attention --heads 8 --causal --head-dim {n}" for n in (64, 128, 192, 256)),
    *(f"softmax --cols {n}" for n in (1000, 131072)),
]


def spilling(arches: list[str]) -> Rows:
    """Spills and scratch, over every variant of a few bundles"""
    yield ["Target", "Kernels", "Spills and scratch", "None"]
    for arch in arches:
        kernels = [kernel for each in BUNDLES for kernel in build(each, arch)]
        count = sum(map(spills, kernels))
        yield [arch, len(kernels), count, count == 0]
