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
from .rows import LIBRARY, Align, Moe, Row
from .runtime import Bundle
from .timing import Replay, kernel_times, measure
from .work import ROUTINGS, Peers, Tensors, Work, deferred
from .works import make_work

REPLAYS = 1000
# These do not do the row's work, or are our own.
NOT_RIVALS = {"read", "copy", "empty", "dense"}

open_bundle = functools.cache(Bundle)


@dataclasses.dataclass(frozen=True)
class Sides:
    """Which are timed."""

    ours: bool
    # By name; None is all of them.
    peers: list[str] | None
    # Ours with plain weights too, where it packs them.
    unpacked: bool


@dataclasses.dataclass
class Figures:
    """Of one row. Times are in microseconds, by label or by peer."""

    row: str
    flops: int
    traffic: int
    ours: dict[str, float] = dataclasses.field(default_factory=dict)
    peers: dict[str, float] = dataclasses.field(default_factory=dict)
    launches: dict[str, int] = dataclasses.field(default_factory=dict)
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
            cells += [f"{n} {t:.1f} ({t / time:.2f}x)" for n, t in self.peers.items()]
            lines.append(" | ".join(cells))
            lines += [f"  {t:8.1f} {n}" for n, t in self.kernels.get(label, {}).items()]
        if not self.ours:
            cells = [f"{name} {time:.1f}" for name, time in self.peers.items()]
            lines.append(" | ".join(["ours -", *cells]))
        lines += [f"{name} absent: {why}" for name, why in self.absent.items()]
        return lines + [f"{n} FAILED: {why}" for n, why in self.failures.items()]


def start() -> str:
    """Names the machine. A graph cannot be captured on the default stream."""
    torch.cuda.set_stream(torch.cuda.Stream())
    versions = f"torch {torch.__version__}, Triton {triton.__version__}"
    return f"{torch.cuda.get_device_name()}, {versions}"


def our_call(
    work: Work, folder: Path, bundle: Path, pack: bool = True
) -> Callable[[], Tensors]:
    outputs = work.poisoned_outputs()
    opened = open_bundle(folder / LIBRARY, bundle)
    tensors = work.inputs_for(opened.problem) | outputs
    launch = opened.bind(tensors, pack)

    def call() -> Tensors:
        launch()
        return outputs

    return call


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
    for _ in range(2):
        if "out" in replay.result:
            replay.result["out"].fill_(torch.nan)
        replay()
        error = work.error(replay.result).item()
        if not error <= work.tolerance:
            raise RuntimeError(f"its error is {error:.3g}; {work.tolerance} is allowed")
    return replay


def run_row(row: Row, folder: Path, sides: Sides, by_kernel: bool) -> Figures:
    torch.manual_seed(0)
    work = make_work(row.shape)
    figures = Figures(row.name, work.flops, work.traffic)
    ours, peers = {}, {}
    for label, bundle in row.builds_in(folder).items() if sides.ours else ():
        try:
            ours[label] = checked(work, our_call(work, folder, bundle))
            opened = open_bundle(folder / LIBRARY, bundle)
            weights = (name for name in ("w1", "b") if name in work.inputs)
            packs = any(opened.packed_size(name.encode()).value for name in weights)
            if packs and sides.unpacked:
                plain = our_call(work, folder, bundle, pack=False)
                ours[f"{label} unpacked"] = checked(work, plain)
        except RuntimeError as error:
            figures.failures[label] = str(error)
    for name, call in peers_of(row, work, folder, sides).items():
        try:
            call()
            peers[name] = checked(work, call)
        except (ModuleNotFoundError, NotImplementedError) as error:
            figures.absent[name] = str(error)
        except Exception as error:  # Other people's code raises what it likes.
            figures.failures[name] = f"{type(error).__name__}: {error}"

    if ours or peers:
        times = measure([*ours.values(), *peers.values()])
        figures.ours = dict(zip(ours, times, strict=False))
        figures.peers = dict(zip(peers, times[len(ours) :], strict=True))
    figures.launches = {name: call.launches() for name, call in (ours | peers).items()}
    if by_kernel:
        figures.kernels = {label: kernel_times(call) for label, call in ours.items()}
    return figures


def print_means(table: list[Figures]) -> None:
    ratios = defaultdict(list)
    for figures in table:
        peers = dict(figures.peers)
        rivals = [time for name, time in peers.items() if name not in NOT_RIVALS]
        if len(rivals) > 1:
            peers["the best peer"] = min(rivals)
        for label, time in figures.ours.items():
            for name, peer in peers.items():
                ratios[figures.row.split("/")[0], label, name].append(peer / time)
    for (kind, label, name), values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(
            f"{kind}, {label} against {name}: geometric mean {mean:.2f}x, "
            f"least {min(values):.2f}x, of {len(values)}"
        )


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
            print(f"{'' if index else row.name:30}{line}", flush=True)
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
