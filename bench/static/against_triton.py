"""Our kernels beside the best of Triton's."""

from static.builds import (
    ATTENTION,
    GEMM,
    HIDDEN,
    INT8_GEMM,
    INTER,
    LAYER,
    Kernel,
    Rows,
    build,
    estimate,
    largest,
    named,
    overhead,
    spills,
    waves,
)
from static.triton_builds import (
    Request,
    attentions,
    build_triton,
    gluon_gemms,
    products,
    softmaxes,
)


def contests(arch: str) -> dict[str, tuple[list[Kernel], list[Request]]]:
    sizes = {"HIDDEN": HIDDEN, "INTER": INTER}
    layer = build(LAYER, arch)
    return {
        "GEMM": (build(GEMM, arch), products("gemm", arch) + gluon_gemms(arch)),
        "INT8 GEMM": (build(INT8_GEMM, arch), products("gemm_int8", arch, widening=2)),
        "Stage 1": (
            named(layer, "stage1"),
            products("moe_stage1", arch, TOPK=8, **sizes),
        ),
        "Stage 2": (named(layer, "stage2"), products("moe_stage2", arch, **sizes)),
        "Attention": (build(ATTENTION, arch), attentions(arch)),
    }


def triton(arches: list[str]) -> Rows:
    """Hot loops against Triton's best in each column"""
    yield [
        *("Target", "Kernel", "Our tile/waves", "Overhead", "Triton's", "Lower"),
        *("Estimate", "Triton's", "No worse", "Occupancy", "Triton's"),
    ]
    for arch in arches:
        for name, (kernels, requests) in contests(arch).items():
            ours = largest([kernel for kernel in kernels if kernel["tile"]])
            peers = [peer for peer in build_triton(requests) if peer["estimated"]]
            least, quickest = min(map(overhead, peers)), min(peers, key=estimate)
            yield [
                *(arch, name, f"{ours['tile']}/{waves(ours)}"),
                *(overhead(ours), least, overhead(ours) < least),
                *(estimate(ours), estimate(quickest)),
                estimate(ours) <= estimate(quickest),
                *(ours["occupancy"], quickest["occupancy"]),
            ]


def softmax(arches: list[str]) -> Rows:
    """Softmax of 4,096 aligned bf16 columns: instructions for a row, in all waves"""
    yield ["Target", "Ours", "Triton's", "Fewer"]

    def total(kernel: Kernel) -> int:
        return int(kernel["instructions"]) * waves(kernel)

    for arch in arches:
        ours = total(build("softmax --cols 4096", arch)[0])
        peers = build_triton(softmaxes(arch, 4096))
        least = min(total(peer) for peer in peers if not spills(peer))
        yield [arch, ours, least, ours < least]
