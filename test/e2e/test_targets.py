"""`kernel-gen targets`, and that what it says of each target is so."""

import json
import subprocess

import pytest
from conftest import PROGRAM

TARGETS = json.loads(subprocess.check_output([PROGRAM, "targets", "--json"]))["targets"]
EMULATED = [each["name"] for each in TARGETS if each["evidence"] == "emulated"]
MOE = "moe --hidden 200 --inter 72 --experts 5 --topk 2"


def rows_of_targets(kernel_gen):
    """Of the first table, each with the lines that it wraps to."""
    table = kernel_gen("targets").stdout.partition("\n\n")[0]
    return table.replace("\n ", " ").splitlines()[1:]


def test_the_table_and_the_json_list_what_arch_takes(kernel_gen):
    names = [each["name"] for each in TARGETS]
    refusal = kernel_gen("softmax --cols 8 --arch gfx803 -o out", 2).stderr
    assert refusal.strip().endswith(", ".join(names))
    for target, row in zip(TARGETS, rows_of_targets(kernel_gen), strict=True):
        assert row.startswith(target["name"])
        assert target["evidence"] in row.split()


def test_a_target_has_one_kind_of_matrix_instruction(kernel_gen):
    for row in rows_of_targets(kernel_gen):
        assert len({"mfma", "wmma", "wgmma"} & set(row.split())) == 1, row


def test_no_amd_target_claims_hardware():
    assert [t["name"] for t in TARGETS if t["evidence"] == "hardware"] == ["sm_90a"]


@pytest.mark.parametrize("arch", EMULATED)
def test_kernels_are_right_in_the_emulator(kernel_gen, arch):
    """The sweeps take one chip of each family. This reaches its siblings."""
    for problem in MOE, "attention --heads 1 --head-dim 128 --causal --seqlen 512":
        kernel_gen(f"{problem} --arch {arch} -o out")
        kernel_gen("verify out --device emu")


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("arch", ["gfx90a", "gfx950", "gfx1100", "gfx1200"])
def test_atomics_loop_only_where_the_feature_is_missing(
    kernel_gen, tmp_path, arch, dtype
):
    flags = f"--dtype {dtype} --combine atomic --tile 16x64x64 --emit isa"
    kernel_gen(f"{MOE} {flags} --arch {arch} -o out")
    kernel_gen("verify out --device emu")
    (listing,) = tmp_path.glob("out/*/moe_stage2_*.s")
    (features,) = (each["features"] for each in TARGETS if each["name"] == arch)
    assert ("cmpswap" in listing.read_text()) != (f"{dtype}-atomics" in features)
