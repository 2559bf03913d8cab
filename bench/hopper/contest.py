"""Checks each side against the answer, times those that are right, and reports."""

import dataclasses
import functools
import json
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from .paged import PagedWork
from .rows import BASELINES, LIBRARY, Align, Moe, Row
from .runtime import Bundle
from .timing import Replay, kernel_times, measure, settle
from .work import ROUTINGS, Peers, Tensors, Work, deferred
from .works import make_work

REPLAYS = 1000

open_bundle = functools.cache(Bundle)


def bandwidth() -> float:
    """The memory's peak, in TB/s."""
    card = torch.cuda.get_device_properties()
    return float(2 * card.memory_clock_rate * card.memory_bus_width / 8e9)


@dataclasses.dataclass(frozen=True)
class Sides:
    """Which are timed."""

    ours: bool
    # By name; None is all of them.
    peers: list[str] | None
    # Ours with weights that are not packed, too.
    unpacked: bool


@dataclasses.dataclass
class Figures:
    """Of one row. Times are in microseconds, by label or by peer."""

    row: str
    group: str
    flops: int
    traffic: int
    ours: dict[str, float] = dataclasses.field(default_factory=dict)
    peers: dict[str, float] = dataclasses.field(default_factory=dict)
    launches: dict[str, int] = dataclasses.field(default_factory=dict)
    errors: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    kernels: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)
    # Peers that are not installed, or have no kernel for this row.
    absent: dict[str, str] = dataclasses.field(default_factory=dict)

    def lines(self) -> list[str]:
        lines = []
        for label, time in self.ours.items():
            cells = [f"{label} {time:.1f} in {self.launches[label]}"]
            if self.flops:
                cells[0] += f", {self.flops / time / 1e6:.0f} TFLOP/s"
            if self.traffic:
                cells[0] += f", {self.traffic / time / 1e6:.2f} TB/s"
            if self.row.startswith("step/"):
                share = self.traffic / time / 1e6 / bandwidth()
                cells[0] += f", {share:.0%} of {bandwidth():.2f}"
            cells += [f"{n} {t:.1f} ({t / time:.2f}x)" for n, t in self.peers.items()]
            lines.append(" | ".join(cells))
            lines += [f"  {t:8.1f} {n}" for n, t in self.kernels.get(label, {}).items()]
        if not self.ours:
            cells = [f"{name} {time:.1f}" for name, time in self.peers.items()]
            lines.append(" | ".join(["ours -", *cells]))
        lines += ["; ".join(self.notes)] if self.notes else []
        lines += [f"{name} absent: {why}" for name, why in self.absent.items()]
        return lines + [f"{n} FAILED: {why}" for n, why in self.failures.items()]


def start() -> str:
    """Names the machine. A graph cannot be captured on the default stream."""
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    versions = f"torch {torch.__version__}, Triton {triton.__version__}"
    return f"{torch.cuda.get_device_name()}, {versions}"


def our_call(
    work: Work, folder: Path, bundle: Path, pack: bool = True
) -> Callable[[], Tensors]:
    return work.our_call(bundle, functools.partial(open_bundle, folder / LIBRARY), pack)


def dense_call(work: PagedWork, folder: Path, row: Row) -> Callable[[], Tensors]:
    outputs = work.poisoned_outputs()
    tensors = work.without_pages(outputs["out"])
    launch = open_bundle(folder / LIBRARY, folder / row.bundle).bind(tensors, False)

    def call() -> Tensors:
        launch()
        return outputs

    return call


def peers_of(row: Row, work: Work, folder: Path, sides: Sides) -> Peers:
    if sides.peers == []:
        return {}
    peers = work.peers()
    if row.dense and isinstance(work, PagedWork):
        peers["dense"] = deferred(dense_call, work, folder, row.dense)
    return {name: peers[name] for name in sides.peers or peers if name in peers}


def checked(work: Work, call: Callable[[], Tensors | None]) -> Replay[Any]:
    """The second replay starts, as the timed ones do, from what another has left."""
    replay = Replay(call)
    if replay.result is None:
        return replay
    replay.restore = functools.partial(work.restore, replay.result)
    for _ in range(2):
        if "out" in replay.result:
            replay.result["out"].fill_(torch.nan)
        replay.restore()
        replay()
        error = work.error(replay.result).item()
        if not error <= work.tolerance:
            raise RuntimeError(f"its error is {error:.3g}; {work.tolerance} is allowed")
    return replay


def mean_errors(work: Work, outputs: Tensors) -> dict[str, float]:
    """Of each output in floating point, as a share of its root mean square."""
    return {
        name: float((outputs[name] - expected).norm() / expected.norm())
        for name, expected in work.expected.items()
        if expected.is_floating_point()
    }


def run_row(row: Row, folder: Path, sides: Sides, by_kernel: bool) -> Figures:
    torch.manual_seed(0)
    work = make_work(row.shape)
    figures = Figures(row.name, row.group, work.flops, work.traffic)

    def enter(name: str, call: Callable[[], Tensors | None]) -> Replay[Any]:
        replay = checked(work, call)
        figures.launches[name] = replay.launches()
        if replay.result:
            figures.errors[name] = mean_errors(work, replay.result)
        return replay

    ours, peers = {}, {}
    for label, bundle in row.builds_in(folder).items() if sides.ours else ():
        try:
            ours[label] = enter(label, our_call(work, folder, bundle))
            if sides.unpacked:
                name = f"{label} unpacked"
                ours[name] = enter(name, our_call(work, folder, bundle, pack=False))
        except RuntimeError as error:
            figures.failures[label] = str(error)
    for name, call in peers_of(row, work, folder, sides).items():
        try:
            call()
            peers[name] = enter(name, call)
        except (ModuleNotFoundError, NotImplementedError) as error:
            figures.absent[name] = str(error)
        except Exception as error:  # Other people's code raises what it likes.
            figures.failures[name] = settle(error)
    figures.notes = list(work.notes)

    if ours or peers:
        times = measure([*ours.values(), *peers.values()])
        figures.ours = dict(zip(ours, times, strict=False))
        figures.peers = dict(zip(peers, times[len(ours) :], strict=True))
    if by_kernel:
        figures.kernels = {label: kernel_times(call) for label, call in ours.items()}
    return figures


def print_means(table: list[Figures]) -> None:
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for figures in table:
        rivals = [t for name, t in figures.peers.items() if name not in BASELINES]
        peers = ({"the best peer": min(rivals)} if rivals else {}) | figures.peers
        for label, time in figures.ours.items():
            for name, peer in peers.items():
                ratios[f"{figures.group}, {label}"][name].append(peer / time)
    print("Our speed over theirs, as a geometric mean (and the least, of how many):")
    for title, by_peer in ratios.items():
        cells = (
            f"{name} {statistics.geometric_mean(r):.2f}x ({min(r):.2f}x of {len(r)})"
            for name, r in by_peer.items()
        )
        print(f"{title}:", " | ".join(cells))


def run(
    rows: list[Row], folder: Path, sides: Sides, by_kernel: bool, output: Path | None
) -> bool:
    machine = start()
    one = torch.zeros(1, device="cuda")
    one.zero_()
    (floor,) = measure([Replay(one.zero_)])
    print(f"{machine}. Microseconds; a graph of one tiny kernel takes {floor:.1f}.")
    print("'in N' counts our launches.")
    table = []
    for row in rows:
        table.append(run_row(row, folder, sides, by_kernel))
        for index, line in enumerate(table[-1].lines()):
            print(f"{'' if index else row.name:34}{line}", flush=True)
        if output:
            report = {"version": 1, "machine": machine, "floor": floor}
            report["rows"] = [dataclasses.asdict(figures) for figures in table]
            output.write_text(json.dumps(report, indent=1) + "\n")
        torch.cuda.empty_cache()
    print_means(table)
    met = {name for f in table for name in (*f.peers, *f.absent, *f.failures)}
    if unknown := [name for name in sides.peers or [] if name not in met]:
        sys.exit(f"none of these rows has a peer named '{unknown[0]}'")
    return all((f.ours or not sides.ours) and not f.failures for f in table)


def worst_replay(shape: Moe | Align, folder: Path, bundle: Path) -> float:
    """Captures the very first call, and checks every replay of it."""
    work = make_work(shape)
    # No logits drop a pick.
    routings = ROUTINGS[:-1] if "router_logits" in work.inputs else ROUTINGS
    cases = [make_work(dataclasses.replace(shape, routing=r)) for r in 2 * routings]
    graph = Replay(our_call(work, folder, bundle))
    errors = []
    for case in random.Random(0).choices(cases, k=REPLAYS):
        for name, tensor in case.inputs.items():
            if tensor is not work.inputs[name]:
                work.inputs[name].copy_(tensor)
        for tensor in graph.result.values():
            tensor.fill_(-99)
        graph()
        errors.append(case.error(graph.result) / case.tolerance)
    return float(torch.stack(errors).max())


def forms(shape: Moe | Align) -> list[Moe | Align]:
    if isinstance(shape, Align):
        return [shape]
    return [dataclasses.replace(shape, from_logits=given) for given in (True, False)]


def replay(rows: list[Row], folder: Path) -> bool:
    print(f"{start()}. The worst error in {REPLAYS} replays, of what is allowed:")
    torch.manual_seed(0)
    passed = []
    for row in rows:
        if isinstance(row.shape, Moe | Align):
            for label, bundle in row.builds_in(folder).items():
                error = max(worst_replay(s, folder, bundle) for s in forms(row.shape))
                passed.append(error <= 1)
                verdict = "ok" if passed[-1] else "FAILED"
                print(f"{row.name:30}{label} {error:.2g} {verdict}", flush=True)
    if not passed:
        sys.exit(f"{folder} has no moe or align bundle for these rows")
    return all(passed)
