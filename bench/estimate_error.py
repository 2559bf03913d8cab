#!/usr/bin/env python3
"""Compares the timing model's estimates with published times of others' kernels.

Errors are reported only on rows that take no part in the fit.
"""

import argparse
import os
import subprocess
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from published_times import (
    Launch,
    Row,
    attention_rows,
    triton_rows,
    tuned_rows,
    without_repeats,
)
from static.builds import ROOT

Floats = NDArray[np.float64]

PROGRAM = os.environ.get("ESTIMATE_ROWS", str(ROOT / "build/bin/estimate-rows"))
# The fields of Calibration, in order, with the range in which each makes sense.
CONSTANTS = {
    "launchSeconds": (1e-6, 1e-5),
    "memoryCycles": (200.0, 2000.0),
    "pathShare": (0.3, 1.0),
    # Left free it goes to 1, which no memory sustains.
    "memoryShare": (0.4, 0.85),
    "throttle": (0.01, 1.0),
    "contention": (0.1, 1.0),
}
FITTED_FAMILIES = "bf16 GEMM", "bf16 GEMM, split K", "MXFP4 GEMM", "Attention"


def ask(lines: list[str]) -> list[str]:
    return subprocess.check_output(
        PROGRAM, input="".join(lines), text=True
    ).splitlines()


def estimate(launches: Sequence[Launch], constants: list[float]) -> Floats:
    lines = [
        f'"{each.file}" {each.added_lds} {each.tiles} {each.padded_flops} '
        f"{each.fetched_bytes} {each.distinct_bytes} {' '.join(map(str, constants))}\n"
        for each in launches
    ]
    return np.array(ask(lines)[1:], float)


def ratios(rows: list[Row], constants: list[float]) -> Floats:
    published = np.array([row.seconds for row in rows])
    return np.asarray(estimate([row.launch for row in rows], constants) / published)


def is_fitted(row: Row) -> bool:
    """A third of the shapes of four families, each shape with all its sizes."""
    return row.family in FITTED_FAMILIES and zlib.crc32(b"%r" % (row.shape,)) % 3 == 0


def by_family(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    families = defaultdict(list)
    for row in rows:
        families[row.family, row.arch].append(row)
    return dict(sorted(families.items()))


def spread(rows: list[Row], count: int) -> list[Row]:
    return [rows[index * len(rows) // count] for index in range(count)]


def fit(rows: list[Row]) -> list[float]:
    """Descends one constant at a time. Each family has the same weight."""
    sample = [row for family in by_family(rows).values() for row in spread(family, 40)]

    def loss(constants: list[float]) -> float:
        return float(np.mean(np.log(ratios(sample, constants)) ** 2))

    best = [(low + high) / 2 for low, high in CONSTANTS.values()]
    least = loss(best)
    for step in 1.5, 1.5, 1.2, 1.2, 1.2, 1.07, 1.07, 1.07:
        for index, (low, high) in enumerate(CONSTANTS.values()):
            for factor in step, 1 / step:
                trial = best.copy()
                trial[index] = float(f"{min(max(best[index] * factor, low), high):.2g}")
                if (found := loss(trial)) < least:
                    best, least = trial, found
                    break
    return best


def share_in_order(published: Floats, estimated: Floats) -> str:
    """Of the pairs whose published figures are more than 10% apart."""
    apart = published[:, None] > 1.1 * published
    agree = estimated[:, None] > estimated
    return f"{agree[apart].mean():.0%}" if apart.any() else "-"


def error_cells(rows: list[Row], ratio: Floats) -> list[str]:
    error = abs(ratio - 1)
    seconds = np.array([row.seconds for row in rows])
    rates = np.array([row.flops for row in rows]) / seconds
    return [
        str(len(rows)),
        *(f"{share:.0%}" for share in np.quantile(error, [0.5, 0.9, 1])),
        f"{np.mean(error <= 0.25):.1%}",
        f"{np.median(ratio) - 1:+.0%}",
        share_in_order(seconds, seconds * ratio),
        share_in_order(rates, rates / ratio),
    ]


def choice_cells(rows: list[Row], constants: list[float]) -> list[str]:
    """Where the binary that AITER's tuner chose comes in the estimated order."""
    sample = spread(rows, min(len(rows), 50))
    launches = [each for row in sample for each in (row.launch, *row.rivals)]
    seconds = dict(zip(launches, estimate(launches, constants), strict=True))
    # A tie counts against the estimate.
    ahead = np.array(
        [sum(seconds[x] <= seconds[row.launch] for x in row.rivals) for row in sample]
    )
    return [
        str(len(sample)),
        f"{np.median([len(row.rivals) + 1 for row in sample]):.0f}",
        *(f"{np.mean(ahead < places):.0%}" for places in (1, 3)),
    ]


def print_table(headings: str, rows: list[list[str]]) -> None:
    names = headings.split(", ")
    print("\n| " + " | ".join(names) + " |\n" + "|---" * len(names) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |")


def report(rows: list[Row], constants: list[float]) -> None:
    families = by_family(rows)
    found = {key: ratios(family, constants) for key, family in families.items()}
    everything = [row for family in families.values() for row in family]
    every_ratio = np.concatenate([*found.values()])
    bound = np.array([row.is_memory_bound() for row in everything])
    print_table(
        "Kernels, Target, Rows, Median error, 90th percentile, Worst, Within 25%, "
        "Bias, Times in order, Rates in order",
        [[*key, *error_cells(families[key], found[key])] for key in families]
        + [
            [
                "Bound by memory",
                "",
                *error_cells([*compress(everything, bound)], every_ratio[bound]),
            ]
        ]
        + [["All", "", *error_cells(everything, every_ratio)]],
    )
    print_table(
        "Kernels, Target, Rows, Binaries, First, Among the first three",
        [
            [*key, *choice_cells(family, constants)]
            for key, family in families.items()
            if family[0].rivals
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of ROCm/aiter")
    parser.add_argument("--fit", action="store_true", help="fit the constants anew")
    options = parser.parse_args()
    if not (options.checkout / "aiter/configs").is_dir():
        parser.error(f"{options.checkout} has no folder aiter/configs")

    read = [*tuned_rows(options.checkout), *attention_rows(options.checkout)]
    distinct = list(dict.fromkeys(read))
    rows = without_repeats(distinct)
    fitted = [row for row in rows if is_fitted(row)]
    print(
        f"{len(distinct)} distinct rows; {len(distinct) - len(rows)} repeat a time; "
        f"{len(fitted)} are set aside for the fit"
    )
    constants = fit(fitted) if options.fit else [*map(float, ask([])[0].split())]
    print(dict(zip(CONSTANTS, constants, strict=True)))
    with tempfile.TemporaryDirectory() as folder:
        others = [row for row in rows if not is_fitted(row)]
        report([*others, *triton_rows(Path(folder))], constants)


if __name__ == "__main__":
    main()
