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
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hopper.rows import LIBRARY, Row, select

BUILD = Path(__file__).resolve().parent.parent / "build"
KERNEL_GEN = os.environ.get("KERNEL_GEN", str(BUILD / "bin/kernel-gen"))


def with_flags(options: str, flags: str) -> list[str]:
    """A flag replaces the row's option of the same name."""
    added = shlex.split(flags)
    names = {word.partition("=")[0] for word in added}
    kept = [o for o in re.split(" (?=--)", options) if o.split()[0] not in names]
    return [*shlex.split(" ".join(kept)), *added]


def build_bundle(output: Path, options: list[str]) -> bool:
    command = [KERNEL_GEN, *options, "--arch", "sm_90a", "-o", str(output)]
    print(shlex.join(command) + "\n", end="", flush=True)
    return subprocess.call(command, stdout=subprocess.DEVNULL) == 0


def build(rows: list[Row], folder: Path, label: str, flags: str) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(KERNEL_GEN).resolve().parents[1] / "lib" / LIBRARY, folder)
    jobs = {folder / label / row.bundle: with_flags(row.options, flags) for row in rows}
    for dense in (row.dense for row in rows if row.dense):
        jobs[folder / dense.bundle] = dense.options.split()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return all(list(pool.map(build_bundle, jobs, jobs.values())))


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
    steps["run"].add_argument("--no-ours", action="store_true")
    steps["run"].add_argument(
        "--unpacked", action="store_true", help="also time ours on plain weights"
    )
    peers = steps["run"].add_mutually_exclusive_group()
    peers.add_argument("--no-peers", dest="peers", action="store_const", const=[])
    peers.add_argument(
        "--peers", type=lambda names: names.split(","), help="only these: read,fa3"
    )
    steps["run"].add_argument(
        "--peer-folder", type=Path, help="holds the packages of the servers' kernels"
    )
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
    if options.peer_folder:
        if not options.peer_folder.is_dir():
            sys.exit(f"{options.peer_folder} is not a folder")
        sys.path.insert(0, str(options.peer_folder.resolve()))
    sides = contest.Sides(not options.no_ours, options.peers, options.unpacked)
    return contest.run(rows, options.folder, sides, options.kernels, options.json)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
