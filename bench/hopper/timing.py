"""One method for both sides: device events around a graph replay, the L2 cold."""

import contextlib
import ctypes
import functools
import statistics
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from .triton_glue import read

FLUSH_MICROSECONDS = 90
# What PyTorch runs between replays.
RESTORING = ("Memcpy", "void at::")

Result = TypeVar("Result")
Call = TypeVar("Call", bound=Callable[[], object])


class Replay(Generic[Result]):
    """A captured call. Its result is filled in by each replay."""

    def __init__(self, call: Callable[[], Result]) -> None:
        # The call owns memory that the graph uses.
        self.call = call
        # Comes before each timed replay.
        self.restore: Callable[[], None] = lambda: None
        self.graph = torch.cuda.CUDAGraph(keep_graph=True)
        self.graph.capture_begin()
        try:
            self.result = call()
        finally:
            self.graph.capture_end()

    def __call__(self) -> None:
        self.graph.replay()

    def launches(self) -> int:
        """The graph's nodes: its kernels, fills and copies."""
        graph, count = ctypes.c_void_p(self.graph.raw_cuda_graph()), ctypes.c_size_t()
        driver = ctypes.CDLL("libcuda.so.1")
        if status := driver.cuGraphGetNodes(graph, None, ctypes.byref(count)):
            raise RuntimeError(f"cuGraphGetNodes gave {status}")
        return count.value


def settle(error: Exception) -> str:
    """Describes a peer's failure, and takes any error that it left with CUDA."""
    with contextlib.suppress(RuntimeError):
        torch.ones(1, device="cuda")
    place = traceback.extract_tb(error.__traceback__)[-1]
    cause = str(error).strip().partition("\n")[0]
    return (
        f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {cause}"
    )


@functools.cache
def ballast() -> torch.Tensor:
    return torch.ones(64 << 20, dtype=torch.int32, device="cuda")


def flush_cache() -> None:
    """Reads, as a write would leave dirty lines for the next kernel to evict."""
    read(ballast())


def medians(calls: Sequence[Replay[Any]], rounds: int) -> list[float]:
    """In microseconds. The calls take turns, so that they share the clock's drift."""
    events = [
        [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in calls]
        for _ in range(rounds)
    ]
    # The host gets ahead during this, so that no timing waits for it.
    for _ in range(8):
        flush_cache()
    for turn in events:
        for call, (start, end) in zip(calls, turn, strict=True):
            call.restore()
            flush_cache()
            start.record()
            call()
            end.record()
    torch.cuda.synchronize()
    return [
        1e3 * statistics.median(start.elapsed_time(end) for start, end in samples)
        for samples in zip(*events, strict=True)
    ]


def measure(calls: Sequence[Replay[Any]]) -> list[float]:
    """Warms up, then spends about 20 ms on each call."""
    mean = statistics.mean(medians(calls, 2))
    return medians(calls, min(max(int(2e4 / (mean + FLUSH_MICROSECONDS)), 7), 101))


def fastest(candidates: Iterable[Call]) -> Call:
    calls = list(candidates)
    if len(calls) == 1:
        return calls[0]
    for call in calls:
        call()
    times = medians([Replay(call) for call in calls], 5)
    return calls[times.index(min(times))]


def kernel_times(replay: Replay[Any]) -> dict[str, float]:
    """The median of each kernel, less any time in which the one before still ran."""
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        medians([replay], 5)
    samples = defaultdict(list)
    events = [
        e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA
    ]
    busy_until = 0.0
    for event in sorted(events, key=lambda event: event.time_range.end):
        span = event.time_range
        if event.name != "read_words" and not event.name.startswith(RESTORING):
            samples[event.name].append(span.end - max(span.start, busy_until))
        busy_until = span.end
    return {name: statistics.median(times) for name, times in samples.items()}
