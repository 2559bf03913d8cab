"""--device and the installed library, on the mock HIP and with no driver at all."""

import ctypes
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import triton
from conftest import MOCK_HIP, PROGRAM, ROOT
from safetensors.numpy import load_file, save_file

BUILD = PROGRAM.parent.parent
ALIGN = "align --experts 4 --block 4"
RUN = "run out --inputs in --outputs result"


def lacking(library):
    try:
        ctypes.CDLL(library)
    except OSError:
        return lambda test: test
    return pytest.mark.skip(reason=f"{library} is installed")


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(MOCK_HIP))
    monkeypatch.setenv("KERNELGEN_MOCK_GPU", "gfx1201")


def test_verify_passes_through_hip(kernel_gen, gpu):
    kernel_gen("gemm --n 64 --k 64 --arch gfx942,gfx1201 -o out")
    report = json.loads(kernel_gen("verify out --device hip --json").stdout)
    assert (report["device"], report["passed"]) == ("hip", True)
    assert {run["target"] for run in report["runs"]} == {"gfx1201"}


def test_the_default_is_a_gpu_that_fits_else_the_emulator(kernel_gen, gpu):
    kernel_gen(f"{ALIGN} --arch gfx942,gfx1201 -o out")
    save_file({"topk_ids": np.array([[3, 1]], np.int32)}, "in")
    assert "for gfx1201 on hip" in kernel_gen(RUN).stderr
    assert list(load_file("result")["expert_ids"][:2]) == [1, 3]
    assert "for gfx942 on emu" in kernel_gen(f"{RUN} --arch gfx942").stderr
    assert "on emu" in kernel_gen(f"{RUN} --arch gfx1201 --device emu").stderr
    assert json.loads(kernel_gen("verify out --json").stdout)["device"] == "emu, hip"


def test_a_named_device_is_never_swapped_for_another(kernel_gen, gpu):
    kernel_gen(f"{ALIGN} --arch gfx942 -o out")
    message = kernel_gen("verify out --device hip", status=2).stderr
    assert "gfx942: hip device 0 (Emulated GPU) is gfx1201" in message
    assert "emu, hip or cuda" in kernel_gen("verify out --device gpu", status=2).stderr


def test_only_the_emulator_places_tensors(kernel_gen, gpu):
    kernel_gen(f"{ALIGN} --arch gfx1201 -o out")
    save_file({"topk_ids": np.array([[3, 1]], np.int32)}, "in")
    place = f"{RUN} --place topk_ids=0x10000"
    assert "on emu" in kernel_gen(place).stderr
    assert "only the emulator" in kernel_gen(f"{place} --device hip", status=2).stderr


@lacking("libamdhip64.so")
def test_a_missing_hip_is_named(kernel_gen):
    kernel_gen(f"{ALIGN} --arch gfx942 -o out")
    message = kernel_gen("verify out --device hip", status=3).stderr
    assert all(word in message for word in ("gfx942", "ROCm 6", "libamdhip64.so"))


@lacking("libamdhip64.so.7")
@pytest.mark.parametrize(
    ("variable", "folder"), [("ROCM_PATH", "core-10.0/lib"), ("HIP_PATH", "lib")]
)
def test_hip_is_found_where_it_is_installed(kernel_gen, monkeypatch, variable, folder):
    library = Path("rocm", folder, "libamdhip64.so.7").absolute()
    library.parent.mkdir(parents=True)
    monkeypatch.setenv(variable, str(Path("rocm").absolute()))
    monkeypatch.setenv("KERNELGEN_MOCK_GPU", "gfx1201")
    kernel_gen(f"{ALIGN} --arch gfx1201 -o out")
    library.write_text("damaged")
    assert str(library) in kernel_gen("verify out --device hip", status=3).stderr
    library.unlink()
    library.symlink_to(MOCK_HIP / library.name)
    kernel_gen("verify out --device hip")


@lacking("libcuda.so.1")
def test_verify_does_not_pass_what_it_could_not_run(kernel_gen):
    kernel_gen(f"{ALIGN} --arch gfx942 -o out")
    # Its code is never loaded, so any will do.
    manifest = json.loads(Path("out/manifest.json").read_text())
    targets = manifest["targets"]
    targets.append(targets[0] | {"arch": "sm_90a", "target_id": "sm_90a"})
    Path("out/manifest.json").write_text(json.dumps(manifest))
    report = json.loads(kernel_gen("verify out --json", status=1).stdout)
    assert not report["passed"]
    assert all(run["passed"] for run in report["runs"])
    assert "cannot run code for sm_90a" in report["not_run"][0]
    assert "libcuda.so.1" in kernel_gen("verify out --arch sm_90a", status=3).stderr
    emulated = kernel_gen("verify out --arch sm_90a --device emu", status=2)
    assert "only AMD's" in emulated.stderr


def test_the_library_exports_the_c_api_alone_and_needs_no_llvm():
    library = BUILD / "lib/libkernelgen_rt.so"
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", library])
    names = {name.split("@")[0] for name in symbols.decode().split()}
    api = {"kgOpen", "kgClose", "kgWorkspaceSize", "kgLaunch", "kgLastError"}
    api |= {"kgLaunchWithScalars", "kgPack", "kgPackedSize"}
    assert names - {"KERNELGEN_1"} == api
    assert b"LLVM" not in subprocess.check_output(["ldd", library])


def test_the_example_builds_against_the_installed_package(kernel_gen, gpu, tmp_path):
    headers = Path(triton.__file__).parent / "backends/amd/include"
    (tmp_path / "hip-config.cmake").write_text(
        "add_library(hip::host INTERFACE IMPORTED)\n"
        f'target_include_directories(hip::host INTERFACE "{headers}")\n'
        "target_compile_definitions(hip::host INTERFACE __HIP_PLATFORM_AMD__)\n"
        f'target_link_libraries(hip::host INTERFACE "{MOCK_HIP}/libamdhip64.so")\n'
    )
    paths = [f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", f"-Dhip_DIR={tmp_path}"]
    for arguments in (
        ["--install", BUILD, "--component", "runtime", "--prefix", "prefix"],
        [
            ROOT / "examples/runtime",
            "-Bb",
            "-GNinja",
            "-DCMAKE_C_COMPILER=clang-22",
            *paths,
        ],
        ["--build", "b"],
    ):
        subprocess.run(["cmake", *arguments], check=True)
    kernel_gen(f"{ALIGN} --arch gfx1201 -o out")
    assert subprocess.check_output(["b/align", "out"]) == b"0 3 6 6 2 5 6 6\n"
