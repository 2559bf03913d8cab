#!/usr/bin/env python3
"""Times our kernels beside their peers on an H100, in one run.

  bench/h100.py build DIR    where the compiler is: bundles and the library
  bench/h100.py run DIR      where the GPU is, with PyTorch and Triton
  bench/h100.py replay DIR   there too: 1,000 graph replays, routing changing
  bench/h100.py method DIR   there too: `kernel-gen bench` against do_bench
  bench/h100.py plot FILE SVG   anywhere: draws what `run --json FILE` wrote

ROWS are patterns such as 'moe/*/16' or 'gemm'; `list` shows the names. To compare
schedules, build again under another --label: `run` times every label in DIR.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from hopper.rows import LIBRARY, Row, select

BUILD = Path(__file__).resolve().parent.parent / "build"
KERNEL_GEN = os.environ.get("KERNEL_GEN", str(BUILD / "bin/kernel-gen"))


def build(rows: list[Row], folder: Path, label: str, flags: str) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(BUILD / "lib" / LIBRARY, folder)
    built = True
    for bundle, options in {row.bundle: row.options for row in rows}.items():
        output = folder / label / bundle
        command = [KERNEL_GEN, *shlex.split(f"{options} {flags}")]
        command += ["--arch", "sm_90a", "-o", str(output)]
        print(shlex.join(command), flush=True)
        built &= subprocess.call(command, stdout=subprocess.DEVNULL) == 0
    return built


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    names = ("list", "build", "run", "replay", "method")
    steps = {name: commands.add_parser(name) for name in names}
    for name, step in steps.items():
        if name != "list":
            step.add_argument("folder", type=Path, metavar="DIR")
        step.add_argument("rows", nargs="*", metavar="ROWS", help="default: all")
    steps["build"].add_argument("--label", default="ours", help="names this build")
    steps["build"].add_argument(
        "--flags", default="", help="for kernel-gen: --flags='--tile 128x128x64'"
    )
    steps["run"].add_argument("--no-peers", action="store_true")
    steps["run"].add_argument(
        "--kernels", action="store_true", help="also time each of our kernels"
    )
    steps["run"].add_argument("--json", type=Path, help="write the figures here too")
    plot = commands.add_parser("plot")
    plot.add_argument("figures", type=Path, metavar="FILE")
    plot.add_argument("picture", type=Path, metavar="SVG")
    return parser.parse_args()


def main() -> bool:
    options = parse_arguments()
    if options.command == "plot":
        from hopper.plot import plot

        plot(options.figures, options.picture)
        return True
    rows = select(options.rows)
    if options.command == "list":
        print(*(f"{row.name:34}{row.options}" for row in rows), sep="\n")
        return True
    if options.command == "build":
        return build(rows, options.folder, options.label, options.flags)

    # Only these steps need PyTorch.
    from hopper import contest, method

    if options.command == "method":
        return method.run(rows, options.folder, KERNEL_GEN)
    if options.command == "replay":
        return contest.replay(rows, options.folder)
    return contest.run(
        rows, options.folder, not options.no_peers, options.kernels, options.json
    )


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
