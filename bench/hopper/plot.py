"""Draws our speed beside the best peer's: a dot for each row, a bar for each group."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

from .rows import BASELINES


def plot(figures: Path, picture: Path) -> None:
    report = json.loads(figures.read_text(encoding="utf-8"))
    ratios = defaultdict(list)
    for row in report["rows"]:
        rivals = [t for name, t in row["peers"].items() if name not in BASELINES]
        if rivals and "ours" in row["ours"]:
            ratios[row["group"]].append(min(rivals) / row["ours"]["ours"])
    plt.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "0"})
    size = (9, 0.8 + 0.2 * len(ratios))
    figure, axes = plt.subplots(figsize=size, layout="constrained")
    for group, values in ratios.items():
        mean = statistics.geometric_mean(values)
        label = f"{group}: {mean:.2f}"
        axes.barh(label, mean, color="lightsteelblue")
        axes.scatter(values, len(values) * [label], s=6, color="black")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Our speed over the best peer's: each row, and the geometric mean")
    axes.set_title(f"Measured on an {report['machine']}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, metadata={"Date": None})
