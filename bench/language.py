"""The kernels in examples/kernels, against our C++ ones, cuDNN and Triton.

bench/language.py loops        counts the hot loops on AMD targets
bench/language.py cold         times a fresh interpreter's build of a GEMM
bench/language.py build DIR    builds for an H100
bench/language.py time DIR     there: checks each result, and then times it
"""

import argparse
import importlib
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from static.builds import ARCHES, KERNEL_GEN, ROOT, inspect

EXAMPLES = ROOT / "examples/kernels"
LIBRARY = "libkernelgen_rt.so"

GEMM = {"n": 4096, "k": 4096}
HEADS = {"heads": 32, "kv_heads": 8}
# Batch, side, channels, filters, the filter's side, and stride.
LAYERS = {
    "ResNet-50 conv2, 3x3": (64, 56, 64, 64, 3, 1),
    "ResNet-50 conv3, 3x3 by 2": (64, 56, 128, 128, 3, 2),
    "ResNet-50 conv4, 1x1": (64, 14, 1024, 256, 1, 1),
    "VAE decoder, 512 at 128": (1, 128, 512, 512, 3, 1),
    "VAE decoder, 128 at 512": (1, 512, 128, 128, 3, 1),
}


def example(module: str, name: str) -> Any:
    sys.path.insert(0, str(EXAMPLES))
    return getattr(importlib.import_module(module), name)


def pairs(arch: str) -> Iterator[tuple[str, Any, Any]]:
    """Each kernel in C++ at its largest schedule, and in Python at the same."""
    import kernelgen

    def schedule_of(bundle: kernelgen.Bundle) -> str:
        manifest = json.loads((bundle.path / "manifest.json").read_text())
        return str(manifest["targets"][0]["kernels"][0]["schedule"])

    ours = kernelgen.compile("gemm", arch=arch, m=4096, out_act="silu", **GEMM)
    # A kernel in Python takes no cluster.
    schedule = schedule_of(ours).partition(",cluster")[0]
    ours = kernelgen.compile(
        "gemm", arch=arch, schedule=schedule, out_act="silu", **GEMM
    )
    kernel = example("gemm", "linear_silu")
    yield "GEMM", ours, kernel.compile(arch=arch, schedule=schedule, **GEMM)
    for causal in False, True:
        problem: dict[str, Any] = {"arch": arch, "causal": causal, **HEADS}
        ours = kernelgen.compile(
            "attention", head_dim=128, seqlen=4096, exp2="fast", **problem
        )
        kernel = example("flash_attention", "attention")
        python = kernel.compile(width=128, schedule=schedule_of(ours), **problem)
        yield "Causal attention" if causal else "Attention", ours, python


def loops() -> None:
    print("| Target | Kernel | C++: products + others | Python |")
    for arch in ARCHES:
        for name, *bundles in pairs(arch):
            cells = [arch, name]
            for bundle in bundles:
                loop = inspect(next(bundle.path.glob("*/*.hsaco")))["hot_loop"]
                cells.append(
                    f"{loop['matrix']} + {loop['instructions'] - loop['matrix']}"
                )
            print("|", " | ".join(cells), "|", flush=True)


def cold() -> None:
    from static.build_costs import cost_of
    from static.triton_builds import products, triton_command

    print("| Target | Tile | CPU s | Triton's | Ratio |")
    for arch in "gfx942", "gfx950", "gfx1201":
        request = products("gemm", arch)[0]
        tile = "x".join(map(str, request["constants"].values()))
        with tempfile.TemporaryDirectory() as folder:
            code = (
                f"import sys; sys.path.insert(0, {str(EXAMPLES)!r}); import gemm;"
                f"gemm.linear_silu.compile(arch={arch!r}, tile={tile!r}, **{GEMM},"
                f"output={folder + '/ours'!r})"
            )
            ours = cost_of([sys.executable, "-c", code], 5).cpu_seconds
            command = triton_command({Path(folder, "peer"): request})
            peer = cost_of(command, 5).cpu_seconds
        print(f"| {arch} | {tile} | {ours:.2f} | {peer:.2f} | {peer / ours:.1f} |")


def build(folder: Path, schedules: list[str]) -> None:
    for name, *bundles in pairs("sm_90a"):
        for label, bundle in zip(("c++", "python"), bundles, strict=True):
            shutil.copytree(bundle.path, folder / name / label, dirs_exist_ok=True)
    kernel = example("convolution", "conv2d")
    for name, (_, _, channels, filters, side, stride) in LAYERS.items():
        layer = {"channels": channels, "filters": filters, "r": side, "s": side}
        layer |= {"stride": stride, "pad": side // 2}
        (folder / name).mkdir(exist_ok=True)
        for schedule in [None, *schedules]:
            output = folder / name / (schedule or "default")
            try:
                kernel.compile(arch="sm_90a", output=output, schedule=schedule, **layer)
            except ValueError as error:
                print(f"{name}, {schedule}: {error}")
    shutil.copy(Path(KERNEL_GEN).parents[1] / "lib" / LIBRARY, folder)


def time(folder: Path) -> None:
    import torch
    import torch.nn.functional as F
    from hopper.runtime import Bundle
    from hopper.timing import Replay, measure

    def noise(*shape: int, scale: float = 1) -> Any:
        return (torch.randn(shape, device="cuda") * scale).bfloat16()

    def race(
        name: str, inputs: dict[str, Any], expected: Any, **calls: Callable[[], Any]
    ) -> dict[str, float]:
        for path in sorted((folder / name).iterdir()):
            out = torch.full_like(expected, torch.nan, dtype=torch.bfloat16)
            call = Bundle(folder / LIBRARY, path).bind(inputs | {"out": out}, False)
            call()
            errors = (out - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(1e-3)
            if errors.max() < 1e-2:
                calls[path.name] = call
            else:
                print(f"{name}, {path.name}: WRONG by {errors.max():.1e}")
        for each in calls.values():
            each()
        times = dict(
            zip(calls, measure(list(map(Replay, calls.values()))), strict=True)
        )
        print(name, {side: round(x, 1) for side, x in times.items()}, flush=True)
        return times

    def convolve(name: str) -> tuple[float, float]:
        batch, side, channels, filters, r, stride = LAYERS[name]
        x, bias = noise(batch, side, side, channels), noise(filters)
        weight = noise(filters, r, r, channels, scale=(r * r * channels) ** -0.5)
        images, taps = x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
        form = [stride] * 2, [r // 2] * 2, [1, 1], 1
        exact = F.conv2d(images.float(), taps.float(), bias.float(), *form).relu()
        times = race(
            name,
            {"x": x, "weight": weight, "bias": bias},
            exact.permute(0, 2, 3, 1).contiguous(),
            cudnn_alone=lambda: F.conv2d(images, taps, None, *form),
            cudnn_fused=lambda: torch.cudnn_convolution_relu(images, taps, bias, *form),
        )
        best = min(x for side, x in times.items() if "cudnn" not in side)
        return times["cudnn_fused"] / times["default"], times["cudnn_fused"] / best

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(torch.cuda.get_device_name(), "cuDNN", torch.backends.cudnn.version())
    with torch.cuda.stream(torch.cuda.Stream()):
        a, b, bias = noise(4096, 4096), noise(4096, 4096, scale=1 / 64), noise(4096)
        exact = F.silu(a.float() @ b.float().T + bias)
        race("GEMM", {"a": a, "b": b, "bias": bias}, exact)
        qkv = {n: noise(2, 4096, h, 128) for n, h in (("q", 32), ("k", 8), ("v", 8))}
        wide = [x.transpose(1, 2).float() for x in qkv.values()]
        for name in "Attention", "Causal attention":
            exact = F.scaled_dot_product_attention(
                *wide, is_causal="Causal" in name, enable_gqa=True
            )
            race(name, qkv, exact.transpose(1, 2).contiguous())
        ratios = list(map(convolve, LAYERS))
    usual, best = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"Against cuDNN's fused call: {usual:.2f}, or {best:.2f} at our best")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["loops", "cold", "build", "time"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("language"))
    parser.add_argument(
        "--schedule", action="append", default=[], help="also build the convolution so"
    )
    given = parser.parse_args()
    if given.command == "build":
        build(given.folder, given.schedule)
    elif given.command == "time":
        time(given.folder)
    else:
        {"loops": loops, "cold": cold}[given.command]()


if __name__ == "__main__":
    main()
