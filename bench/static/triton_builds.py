"""The configurations that Triton may choose from on each target, and their builds.

Triton runs only in child processes: a child's peak memory starts at its parent's. It
keeps what it builds in its own cache, so only the first sweep is slow.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from static.builds import ROOT, Kernel, inspect

# The arguments of triton_baselines.compile_kernel.
Request = dict[str, Any]

# M, N, K in 16-bit elements, waves, and further options.
SMALL_ATOM, IN_REGISTERS = {"atom": 16}, {"async_copy": False}
CDNA3: list[tuple[int, int, int, int, Request]] = [
    (256, 256, 64, 8, {}),
    (256, 256, 64, 8, SMALL_ATOM),
    (256, 256, 32, 8, {}),
    (128, 256, 64, 8, SMALL_ATOM),
    (128, 128, 64, 4, {}),
    (128, 128, 64, 4, SMALL_ATOM),
]
CDNA4 = [
    *CDNA3,
    (256, 256, 64, 8, IN_REGISTERS),
    (256, 256, 32, 8, {"stages": 4}),
    (256, 256, 64, 4, {}),
]
RDNA: list[tuple[int, int, int, int, Request]] = [
    (128, 128, 32, 4, {}),
    (128, 128, 64, 4, {}),
    (128, 128, 32, 8, {}),
    (128, 128, 64, 8, {}),
    (128, 256, 32, 8, {}),
    (256, 128, 32, 8, {}),
]
CDNA5: list[tuple[int, int, int, int, Request]] = [
    (256, 256, 64, 4, {}),
    (256, 256, 64, 8, {}),
    (256, 256, 128, 8, {}),
    (128, 128, 128, 4, {}),
    (128, 128, 64, 4, {"stages": 3}),
]
PRODUCTS = {"gfx90a": CDNA3, "gfx942": CDNA3, "gfx950": CDNA4, "gfx1250": CDNA5}

# Queries, keys, waves and stages.
CDNA_ATTENTION = [(256, 64, 8, 1), (256, 64, 8, 2), (128, 64, 4, 1), (128, 64, 4, 2)]
CDNA_ATTENTION += [(256, 32, 8, 2), (128, 32, 4, 2)]
RDNA_ATTENTION = [(128, 64, 8, 1), (128, 32, 8, 1), (64, 32, 4, 2), (128, 32, 4, 1)]
RDNA_ATTENTION += [(128, 16, 8, 1), (64, 16, 4, 1)]
CDNA5_ATTENTION = [(128, 64, 4, 2), (128, 128, 4, 2), (256, 64, 4, 2), (256, 64, 8, 2)]


def products(kernel: str, arch: str, widening: int = 1, **fixed: int) -> list[Request]:
    """A narrower type takes `widening` times the K."""
    return [
        {"kernel": kernel, "arch": arch, "warps": waves, **options}
        | {"constants": fixed | {"BM": m, "BN": n, "BK": k * widening}}
        for m, n, k, waves, options in PRODUCTS.get(arch, RDNA)
    ]


def gluon_gemms(arch: str) -> list[Request]:
    """Gluon is Triton's lower-level language, in which we use the TDM by hand."""
    return [
        {"kernel": "gemm_tdm", "arch": arch, "warps": 4}
        | {"constants": {"BM": side, "BN": side, "BK": k}}
        for side, k in ((256, 64), (256, 128), (128, 128))
        if arch == "gfx1250"
    ]


def attentions(arch: str) -> list[Request]:
    tiles = CDNA_ATTENTION if arch.startswith("gfx9") else RDNA_ATTENTION
    return [
        {"kernel": "attention", "arch": arch, "warps": waves, "stages": stages}
        | {"constants": {"D": 128, "BM": m, "BN": n}}
        for m, n, waves, stages in (CDNA5_ATTENTION if arch == "gfx1250" else tiles)
    ]


def softmaxes(arch: str, columns: int) -> list[Request]:
    return [
        {"kernel": "softmax", "arch": arch, "warps": n, "constants": {"BN": columns}}
        for n in (1, 2, 4, 8)
    ]


def triton_command(requests: dict[Path, Request]) -> list[str]:
    """It writes each code object to its file, and prints the LDS that each adds."""
    command = [sys.executable, str(ROOT / "bench/triton_baselines.py")]
    for file, request in requests.items():
        command += [json.dumps(request), str(file)]
    return command


def build_triton(requests: list[Request]) -> list[Kernel]:
    """Those that can be launched."""
    with tempfile.TemporaryDirectory() as folder:
        files = {Path(folder, f"{i}.hsaco"): each for i, each in enumerate(requests)}
        # Triton warns a great deal, even when all is well.
        done = subprocess.run(
            triton_command(files), capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        added = map(int, done.stdout.split())
        kernels = [inspect(*each) for each in zip(files, added, strict=True)]
    # On RDNA two workgroups' worth of LDS would fit a unit, but no one may have it.
    is_rdna = requests[0]["arch"] not in PRODUCTS
    return [
        kernel
        for kernel in kernels
        if kernel["occupancy"] and not (is_rdna and kernel["lds_bytes"] > 64 << 10)
    ]
