"""Draws each row's speed beside its best peer's."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

# Each kind of row, its title, and the peers of which the best counts.
KINDS = {
    "moe": ("bf16 MoE layer / Triton or grouped_mm", ("triton", "grouped_mm")),
    "fp8": ("fp8 MoE layer / Triton", ("triton",)),
    "attention": ("Causal attention / cuDNN", ("cudnn", "flash")),
    "gemm": ("bf16 GEMM / cuBLAS", ("cublas",)),
    "int8-gemm": ("INT8 GEMM / torch._int_mm", ("int_mm",)),
}


def plot(figures: Path, picture: Path) -> None:
    report = json.loads(figures.read_text(encoding="utf-8"))
    plt.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "0"})
    figure, axes = plt.subplots(figsize=(9, 3), layout="constrained")
    for kind, (title, peers) in KINDS.items():
        ratios = {
            row["row"].replace("/", " "): min(row["peers"][name] for name in peers)
            / row["ours"]["ours"]
            for row in report["rows"]
            if row["row"].startswith(f"{kind}/")
        }
        axes.bar_label(
            axes.bar(list(ratios), list(ratios.values()), label=title), fmt="%.2f"
        )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_ylabel("Our speed over the best peer's")
    axes.set_title(f"Measured on an {report['machine']}")
    axes.legend(ncols=2, loc="upper left", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    plt.setp(axes.get_xticklabels(), rotation=35, ha="right")
    figure.savefig(picture, metadata={"Date": None})
