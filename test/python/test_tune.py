"""kernelgen.tune on the mock HIP, whose times follow from the launches alone."""

import os
import signal
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import kernelgen
import pytest

from .conftest import BUILD

MOCK_HIP = BUILD / "test/drivers/Hip"
BEST = "tile=128x64x32"
PROBLEM = {"arch": "gfx1103", "n": 64, "k": 32}
SEARCH = PROBLEM | {
    "size": [16, 128, 256],
    "schedule": [BEST, "tile=16x32x32", "tile=3x3x3"],
    "warmup": 0,
    "iters": 1,
}


@pytest.fixture(scope="module", autouse=True)
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file Ray asks the clouds' metadata servers where it runs, even if
    # usage statistics are off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On Linux too, this keeps Ray to loopback, and from probing for its address.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("LD_LIBRARY_PATH", str(MOCK_HIP))
        patch.setenv("KERNELGEN_MOCK_GPU", "gfx1103")
        yield


@pytest.fixture
def cluster():
    import ray
    from ray._private import ray_constants

    assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"
    ray.init(
        "local",
        num_cpus=2,
        num_gpus=2,
        include_dashboard=False,
        object_store_memory=100 << 20,
    )
    yield
    ray.shutdown()


def results(database):
    with closing(sqlite3.connect(database)) as connection:
        return set(connection.execute("SELECT * FROM results"))


def wait_for(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def timers(trace):
    """Each `tune time` that has this trace, as its worker's and its own process."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"kernel-gen\0tune\0time" in (process / "cmdline").read_bytes() and (
                bytes(trace) in (process / "environ").read_bytes()
            ):
                parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
                found[int(process.name)] = int(parent)
    return {parent: child for child, parent in found.items() if parent not in found}


def test_ray_finds_what_one_process_finds_though_a_worker_is_killed(cluster, tmp_path):
    # It is one test, because a cluster takes seconds to start.
    winners = kernelgen.tune("gemm", tuning_db=tmp_path / "alone.db", **SEARCH)
    assert [winner["size"] for winner in winners] == SEARCH["size"]
    assert [winner["schedule"] for winner in winners] == ["", *2 * [BEST]]

    def spread(name, ray):
        database = tmp_path / name
        assert kernelgen.tune("gemm", tuning_db=database, ray=ray, **SEARCH) == winners
        assert results(database) == results(tmp_path / "alone.db")

    spread("spread.db", True)
    tuned = kernelgen.compile("gemm", tuning_db=tmp_path / "spread.db", **PROBLEM)
    assert '"at256_' in (tuned.path / "manifest.json").read_text()

    # The mock's trace is a pipe, so each search stalls until that has a reader.
    trace = tmp_path / "trace"
    os.mkfifo(trace)
    stalling = {"runtime_env": {"env_vars": {"KERNELGEN_MOCK_TRACE": str(trace)}}}
    search = ThreadPoolExecutor(1).submit(spread, "killed.db", stalling)
    try:
        wait_for(lambda: len(timers(trace)) == 2 or search.done())
        worker, orphan = timers(trace).popitem()
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: orphan not in timers(trace).values())
    finally:
        with (
            trace.open("r+b", buffering=0) as pipe,
            subprocess.Popen(["cat"], stdin=pipe, stdout=subprocess.DEVNULL) as reader,
        ):
            try:
                search.result(timeout=300)
            finally:
                reader.kill()


def test_wrong_arguments_are_named(tmp_path):
    search = SEARCH | {"tuning_db": tmp_path / "tuning.db"}
    with pytest.raises(ValueError, match="kernel is 'merge'"):
        kernelgen.tune("merge", **search)
    with pytest.raises(ValueError, match="--top is 0"):
        kernelgen.tune("gemm", top=0, **search)
    with pytest.raises(ValueError, match=r"ray.init\(\) has not been called"):
        kernelgen.tune("gemm", ray=True, **search)
    with pytest.raises(ValueError, match="restart is not possible with ray"):
        kernelgen.tune("gemm", ray=True, restart=True, **search)
