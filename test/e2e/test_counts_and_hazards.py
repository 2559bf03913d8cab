"""What the command line reports of bytes, bank conflicts and hazards."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

GEMM = "gemm --n 64 --k 256 --m 16 -o out --arch"
V_NOP, S_NOP = bytes.fromhex("0000007e"), bytes.fromhex("000080bf")
ENTRY = bytes.fromhex("8001c0be 0000007e 404017ee 00000400 00000000")
GLOBAL_WB = bytes.fromhex("7c000bee 00000000 00000000")


def replace_code(old, new):
    """Edits the bundle's only kernel, and returns its file."""
    (file,) = Path("out/gfx1250").glob("*.hsaco")
    sound = file.read_bytes()
    assert old in sound
    file.write_bytes(sound.replace(old, new))
    hashes = (hashlib.sha256(code).hexdigest() for code in (sound, file.read_bytes()))
    manifest = Path("out/manifest.json")
    manifest.write_text(manifest.read_text().replace(*hashes))
    return file


def test_inspect_shows_the_bytes_that_decode_has_in_flight(kernel_gen):
    def launch(flags):
        built = kernel_gen(
            f"gemm --n 4096 --k 4096 {flags} --arch gfx942 -o out --json"
        )
        return json.loads(built.stdout)["targets"][0]["in_flight"]

    (split,) = launch("--m 1")
    assert (split["at"], split["workgroups"]) == ("m=1", 512)
    assert split["bytes"] > split["needed"]
    # Without the split, four units in five have no tile.
    (whole,) = launch("--tile 16x64x128")
    assert whole["bytes"] < whole["needed"] / 4
    assert re.search(r"m=1 +64 .* no\n", kernel_gen("inspect out").stdout)


def test_one_wave_hides_its_softmax_on_gfx1250(kernel_gen):
    flags = "--heads 1 --head-dim 128 --causal --tile 256x128x128 --arch gfx1250"
    report = json.loads(kernel_gen(f"attention {flags} -o out --json").stdout)
    (kernel,) = report["targets"][0]["kernels"]
    # The trip must hold all of it: 256 weights, their maxima, sums and roundings.
    assert kernel["hot_loop"]["valu"] >= 256 * 3
    assert kernel["estimated"]["matrix_busy_percent"] > 75


def test_counts(kernel_gen):
    kernel_gen(f"{GEMM} gfx942")
    save_file(
        {"a": np.ones((3, 256), bfloat16), "b": np.ones((64, 256), bfloat16)}, "i"
    )
    table = kernel_gen("run out --inputs i --outputs o --device emu --counts").stdout
    row = next(line for line in table.splitlines() if line.startswith("gfx942")).split()
    assert int(row[4]) >= (3 + 64) * 256 * 2
    assert int(row[5]) == 3 * 64 * 2

    report = json.loads(kernel_gen("verify out --device emu --counts --json").stdout)
    (kernel,) = report["counts"]["kernels"]
    for count in ("instructions", "matrix_flops", "lds_bytes_read"):
        assert kernel[count] == sum(line[count] for line in kernel["code"]) > 0


def test_a_hazard_fails_verify_and_is_a_warning_elsewhere(kernel_gen):
    kernel_gen(f"{GEMM} gfx1250")
    assert "hazard" not in kernel_gen("inspect out").stderr
    file = replace_code(V_NOP, S_NOP)

    failure = kernel_gen("verify out --device emu --json", status=1)
    assert f"hazard in kernel {file.stem} on gfx1250" in failure.stderr
    assert "must begin with" in json.loads(failure.stdout)["hazards"][0]
    warning = kernel_gen(f"inspect {file} --json")
    assert "warning: hazard" in warning.stderr
    assert json.loads(warning.stdout)["kernels"][0]["hazards"]


def test_an_old_entry_sequence_is_only_a_note(kernel_gen):
    kernel_gen(f"{GEMM} gfx1250")
    assert kernel_gen("inspect out").stderr == ""
    file = replace_code(ENTRY, GLOBAL_WB + V_NOP + S_NOP)

    kernel_gen("verify out --device emu")
    assert "waits for a write-back" in kernel_gen(f"inspect {file}").stderr
    (target,) = json.loads(kernel_gen("inspect out --json").stdout)["targets"]
    (kernel,) = target["kernels"]
    assert kernel["hazards"] == []
    assert kernel["old_entry"].endswith("[old-entry]")
