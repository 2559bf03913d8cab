"""Our hot loops beside those of AITER's hand-written binaries."""

from dataclasses import dataclass
from pathlib import Path

from static.builds import (
    ATTENTION,
    GEMM,
    INT8_GEMM,
    MOE,
    Rows,
    build,
    estimate,
    inspect,
    largest,
    named,
    overhead,
    waves,
)
from static.decode import aiter_files

# Deep enough that both stages keep a loop at the longest steps of K.
LAYER = f"{MOE} --hidden 4096 --inter 4096"


@dataclass(frozen=True)
class Pair:
    label: str
    # Our command, and a part of the kernel's name. Its largest tile is taken.
    command: str
    kernel: str
    # Under hsa/ARCH at commit e4048607a5: the largest tile of that type.
    binary: str
    # Whether the loop must do vector arithmetic.
    computes: bool = False


def stages(weights: str, binary: str) -> list[Pair]:
    command = f"{LAYER} --weights {weights}"
    return [Pair(f"{weights} stage {n}", command, f"stage{n}", binary) for n in (1, 2)]


def int8(tile: str) -> Pair:
    binary = f"i8gemm/I8gemm_bf16_perTokenI8_BpreShuffle_{tile}"
    return Pair("INT8 GEMM", INT8_GEMM, "gemm", binary)


def attention(binary: str) -> Pair:
    return Pair("Attention", ATTENTION, "attention", binary, computes=True)


# AITER's tile counts the gate's columns alone, so this is our 160x256.
FP8_MOE = "fmoe_2stages/fmoe_stage1_bf16_pertokenFp8_g1u1_160x128_pf3"
BF16_GEMM = "bf16gemm/bf16gemm_bf16_tn_256x256"
PAIRS = {
    "gfx942": [
        Pair(
            "bf16 GEMM",
            f"{GEMM} --tile 128x64x64",
            "gemm",
            "bf16gemm/bf16gemm_fp32bf16_tn_128x64_bshuffle_splitk",
        ),
        int8("112x256"),
        *stages("fp8", FP8_MOE),
        attention("fmha_v3_fwd/MI300/fwd_hd128_bf16_causal_rtne"),
    ],
    "gfx950": [
        Pair("bf16 GEMM", GEMM, "gemm", BF16_GEMM),
        *(Pair(f"bf16 stage {n}", LAYER, f"stage{n}", BF16_GEMM) for n in (1, 2)),
        int8("160x128"),
        *stages("fp8", FP8_MOE),
        *stages("mxfp4_a4", "f4gemm/f4gemm_bf16_per1x32Fp4_BpreShuffle_256x256"),
        attention("fmha_v3_fwd/fwd_hd128_bf16_causal"),
    ],
    "gfx1250": [
        *stages(
            "mxfp8", "mxfp8fp4gemm/f8gemm_bf16_mxfp8fp8_ABpreShuffle_256x256_4x4_ps"
        ),
        *stages(
            "mxfp4_a8", "mxfp8fp4gemm/f8gemm_bf16_mxfp8fp4_ABpreShuffle_256x256_4x4_ps"
        ),
        *stages("mxfp4_a4", "f4gemm/f4gemm_bf16_mxfp4_ABpreShuffle_256x256_4x4_ps"),
        attention("fmha_fwd_bf16/fmha_bf16_pertokenBf16_hd128_128x256_mask"),
    ],
}


def file_of(pair: Pair, arch: str, checkout: Path) -> Path:
    return checkout / "hsa" / arch / f"{pair.binary}.co"


def missing_binaries(checkout: Path) -> list[Path]:
    files = [file_of(pair, arch, checkout) for arch in PAIRS for pair in PAIRS[arch]]
    files += aiter_files(checkout).values()
    return [file for file in files if not file.is_file()]


def aiter(arches: list[str], checkout: Path) -> Rows:
    """Hot loops against AITER's"""
    yield [
        *("Target", "Kernel", "Our tile/waves", "Overhead", "AITER's", "≤ 1.1 times"),
        *("No VALU", "Estimate", "AITER's"),
    ]
    for arch in arches:
        for pair in PAIRS.get(arch, []):
            ours = largest(named(build(pair.command, arch), pair.kernel))
            peer = inspect(file_of(pair, arch, checkout))
            yield [
                *(arch, pair.label, f"{ours['tile']}/{waves(ours)}"),
                *(overhead(ours), overhead(peer)),
                overhead(ours) <= 1.1 * overhead(peer),
                "" if pair.computes else ours["hot_loop"]["valu"] == 0,
                *(estimate(ours), estimate(peer)),
            ]
