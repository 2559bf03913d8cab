"""kernelgen.compile and its cache."""

import json
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kernelgen
import numpy as np
import pytest
from kernelgen import _command

from .conftest import BUILD, ROOT, run_python

ALIGN = {"arch": "gfx942", "experts": 4, "block": 4}


class Compiler:
    """A script in front of the real program, which counts the builds."""

    def __init__(self, folder):
        self.real = _command.PROGRAM
        self.path = folder / "compiler"
        self.log = folder / "builds"
        self.log.touch()
        self.write()
        self.code = f"""
import kernelgen, pathlib
kernelgen._command.PROGRAM = pathlib.Path({str(self.path)!r})
print(kernelgen.compile("align", **{ALIGN}).path)
"""

    def write(self, first=""):
        self.path.write_text(
            f'#!/bin/sh\necho >>{self.log}\n{first}\nexec {self.real} "$@"\n'
        )
        self.path.chmod(0o755)

    @property
    def builds(self):
        return len(self.log.read_text())


@pytest.fixture(autouse=True)
def compiler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELGEN_CACHE", str(tmp_path / "cache"))
    compiler = Compiler(tmp_path)
    monkeypatch.setattr(_command, "PROGRAM", compiler.path)
    return compiler


def align(**changes):
    return kernelgen.compile("align", **ALIGN | changes)


def test_only_a_change_that_matters_builds_again(compiler):
    first = align()
    assert align(arch=["gfx942"], block="4", verify=False, emit=None).path == first.path
    assert align(experts=np.int64(4)).path == first.path
    assert compiler.builds == 1
    assert align(block=8).problem["block"] == 8
    assert compiler.builds == 2
    compiler.write("# Another release.")
    align()
    align()
    assert compiler.builds == 3


def test_files_count_by_their_contents(compiler):
    def experts(model):
        bundle = kernelgen.compile("route", arch="gfx942", model=model)
        return bundle.tensors[0].shape[-1]

    config = json.loads((ROOT / "examples/qwen3-30b-a3b.json").read_text())
    Path("config.json").write_text(json.dumps(config))
    assert experts(ROOT / "examples/qwen3-30b-a3b.json") == "128"
    assert experts("config.json") == experts(Path.cwd()) == "128"
    assert compiler.builds == 2
    Path("config.json").write_text(json.dumps(config | {"num_experts": 16}))
    assert experts("config.json") == "16"

    compiler.write("echo >>config.json")
    with pytest.raises(kernelgen.Error, match="a file changed"):
        experts("config.json")


def test_the_files_beside_a_model_count_too(compiler):
    def route():
        kernelgen.compile("route", arch="gfx942", model="config.json")
        return compiler.builds

    shutil.copy(ROOT / "examples/qwen3-30b-a3b.json", "config.json")
    builds = [route()]
    # The reader's own list says which they are.
    source = (ROOT / "lib/Model/QuantizationConfig.cpp").read_text()
    for name in re.findall(r'"(\w+_config\.json)"', source):
        Path(name).write_text("{}")
        builds.append(route())
    Path("hf_quant_config.json").write_text("{ }")
    assert [*builds, route(), route()] == [1, 2, 3, 4, 5, 6, 6]


@pytest.mark.parametrize("causal", [None, False])
def test_a_models_attention_is_causal_unless_told_otherwise(compiler, causal):
    model = ROOT / "examples/qwen3-30b-a3b.json"
    bundle = kernelgen.compile(
        "attention", arch="gfx1201", model=model, tile="16x16x128", causal=causal
    )
    assert bundle.problem["causal"] == (causal is None)


def test_ptxas_counts_for_nvidia_alone(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    align()
    assert not list(align(arch="sm_90a").path.rglob("*.cubin"))
    for release in ("old", "new"):
        Path("ptxas").write_text(f'#!/bin/sh\necho {release} >"$6"\n')
        Path("ptxas").chmod(0o755)
        cubin = next(align(arch="sm_90a").path.rglob("*.cubin"))
        assert cubin.read_text() == f"{release}\n"
    align()
    assert compiler.builds == 4


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.hsaco", Path.unlink),
        ("*.hsaco", lambda file: file.write_bytes(file.read_bytes()[:99])),
        ("by-*", lambda file: file.write_bytes(b"\xff")),
        # It would still be a valid manifest.
        ("manifest.json", lambda f: f.write_text(f.read_text().replace("4", "5", 1))),
    ],
)
def test_a_damaged_entry_is_rebuilt(compiler, pattern, damage):
    problem = align().problem
    damage(next(Path("cache").rglob(pattern)))
    assert align().problem == align().problem == problem
    assert compiler.builds == 2


def test_processes_share_one_build_and_threads_do_not_clash(compiler):
    compiler.write("sleep 1")
    with ThreadPoolExecutor(4) as pool:
        assert (
            len(set(pool.map(lambda _: run_python(compiler.code).stdout, range(4))))
            == 1
        )
        assert compiler.builds == 1
        assert len(set(pool.map(lambda _: align(block=8).path, range(4)))) == 1


def blocks_in_cache():
    files = Path("cache").rglob("manifest.json")
    return {json.loads(file.read_text())["problem"]["block"] for file in files}


def test_the_least_recently_used_are_evicted(compiler, monkeypatch):
    for block in (1, 2, 3):
        (align(block=block).path / "ballast").write_bytes(bytes(400_000))
    Path("cache/v1/mine").mkdir()
    monkeypatch.setenv("KERNELGEN_CACHE_MIB", "1")
    # Only a build evicts, so a cache that just serves is never changed.
    align(block=1)
    assert blocks_in_cache() == {1, 2, 3}
    align(block=4)
    assert blocks_in_cache() == {1, 3, 4}
    assert len(list(Path("cache/v1").glob("*-*"))) == 3
    assert Path("cache/v1/mine").exists()
    assert align(block=2).problem["block"] == 2
    assert compiler.builds == 5
    monkeypatch.setenv("KERNELGEN_CACHE_MIB", "2G")
    with pytest.raises(ValueError, match="KERNELGEN_CACHE_MIB is '2G'"):
        align(block=5)


def test_what_any_process_holds_is_not_evicted(compiler, monkeypatch):
    monkeypatch.setenv("KERNELGEN_CACHE_MIB", "0")
    held = pickle.loads(pickle.dumps(align(block=1)))
    align(block=2)
    run_python(compiler.code)
    assert blocks_in_cache() == {1, 4}
    assert kernelgen.Bundle(held.path).problem == held.problem
    del held
    align(block=2)
    assert blocks_in_cache() == {2}


def test_builds_that_evict_each_other_all_succeed(monkeypatch):
    monkeypatch.setenv("KERNELGEN_CACHE_MIB", "0")

    def reopened(block):
        bundle = align(block=block)
        return kernelgen.Bundle(bundle.path).problem["block"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reopened, [1, 2, 3] * 5)) == [1, 2, 3] * 5


def test_a_dead_process_leaves_no_lock(compiler):
    # Its compiler lives on, for as long as the file does.
    compiler.write('while [ -e "$HOLD" ]; do sleep 0.1; done')
    Path("hold").touch()
    code = f"import os; os.environ['HOLD'] = 'hold'\n{compiler.code}"
    with subprocess.Popen([sys.executable, "-c", code]) as first:
        while compiler.builds == 0:
            assert first.poll() is None
            time.sleep(0.02)
        first.kill()
    try:
        subprocess.run([sys.executable, "-c", compiler.code], check=True, timeout=120)
    finally:
        Path("hold").unlink()
    assert compiler.builds == 2


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"block": 0}, ValueError, "block"),
        ({"arch": "gfx1"}, ValueError, "gfx1"),
        ({"arch": []}, ValueError, "arch is []"),
        ({"blok": 4}, ValueError, "--blok"),
        ({"block": "4 --help"}, ValueError, "block is '4 --help'"),
        ({"block": {4}}, TypeError, "block is {4}"),
        ({"output": "elsewhere"}, TypeError, "'output'"),
        ({"output=x": True}, TypeError, "'output=x'"),
        ({"tuning_db": "none.db"}, ValueError, "tuning_db names 'none.db'"),
    ],
)
def test_a_wrong_option_is_named(changes, error, message):
    with pytest.raises(error, match=re.escape(message)):
        align(**changes)
    assert not list(Path("cache").rglob("manifest.json"))


def test_a_crash_of_the_compiler_is_an_error(compiler):
    compiler.write("kill -KILL $$")
    with pytest.raises(kernelgen.Error, match="status -9"):
        align()


def test_an_install_compiles_and_without_llvm_serves_a_copied_cache(tmp_path):
    install = ["cmake", "--install", BUILD, "--component", "python", "--prefix", "site"]
    subprocess.run(install, check=True, capture_output=True)
    site = tmp_path / "site"
    code = f"""
import kernelgen
assert kernelgen.__file__.startswith({str(site)!r})
print(kernelgen.compile("align", arch=["gfx942"], experts=4, block={{}}).path)
"""
    run_python(code.format(4), PYTHONPATH=site, KERNELGEN_CACHE="built")
    command = "import sys, kernelgen; sys.argv += ['--version']; "
    command += "kernelgen._command.main()"
    version = run_python(command, PYTHONPATH=site).stdout
    assert version == f"kernel-gen {kernelgen.__version__}\n"

    notices = {
        folder.name: "".join(file.read_text() for file in folder.iterdir())
        for folder in (site / "kernelgen/notices").iterdir()
    }
    assert "Wenzel Jakob" in notices["nanobind"]
    assert "Permission is hereby granted" in notices["robin-map"]
    if Path("/etc/debian_version").exists():
        assert {"CLI11", "nlohmann-json", "SQLite", "zstd"} < notices.keys()
        assert "TERMS AND CONDITIONS" in notices["libcsv"]
        assert "TERMS AND CONDITIONS" in notices["OpenSSL"]
        assert "LLVM Exceptions" in notices["LLVM"]

    (emulator,) = site.glob("kernelgen/_emulator*.so")
    exports = subprocess.check_output(["nm", "-Dj", "--defined-only", emulator])
    assert exports == b"PyInit__emulator\n"
    emulator.unlink()
    (site / "kernelgen/kernel-gen").unlink()
    shutil.move("built", "cache")
    assert str(tmp_path / "cache") in run_python(code.format(4), PYTHONPATH=site).stdout

    # The command that a miss shows does fill the cache.
    miss = run_python(code.format(8), status=1, PYTHONPATH=site).stderr
    run_python(shlex.split(re.search("python -c (.*)", miss)[1])[0])
    run_python(code.format(8), PYTHONPATH=site)
