"""The fast and the guarded exp2: where they must agree, and where they differ."""

import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file
from tile_program import LANE_BITS, Program, shuffled_tile

pytestmark = pytest.mark.parametrize("arch", LANE_BITS)
INTRINSICS = {"fast": "llvm.amdgcn.exp2.f32", "guarded": "llvm.exp2.f32"}


def only(folder, pattern):
    (file,) = Path(folder).glob(pattern)
    return file.read_bytes()


def body(arm):
    """The kernel's instructions, with its exp2 and its name made neutral."""
    text = only(arm, "*/*.ll").decode()
    assert {name for name in INTRINSICS.values() if name in text} == {INTRINSICS[arm]}
    kernel = re.search(r"(?ms)^define .*?^}", text)[0]
    return re.sub(r"@attention\w*", "@kernel", kernel).replace(INTRINSICS[arm], "exp2")


@pytest.mark.parametrize("grid", ["default", "persistent"])
def test_attention_gives_the_same_bits_with_either(kernel_gen, arch, grid):
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((1, 300, heads, 128)) for heads in (2, 1, 1))
    # In the second head, scores spread so far that many terms are subnormal.
    q[:, :, 1] *= 30
    save_file(
        {n: x.astype(bfloat16) for n, x in {"q": q, "k": k, "v": v}.items()}, "in"
    )

    outputs = {}
    for arm in INTRINSICS:
        kernel_gen(
            "attention --heads 2 --kv-heads 1 --head-dim 128 --causal --seqlen 300 "
            f"--grid {grid} --exp2 {arm} --arch {arch} --emit llvm,isa -o {arm}"
        )
        kernel_gen(f"run {arm} --inputs in --outputs {arm}.out")
        outputs[arm] = load_file(f"{arm}.out")["out"]

    assert only("fast", "*/*.hsaco") != only("guarded", "*/*.hsaco")
    assert only("fast", "*/*.s").count(b"\n") < only("guarded", "*/*.s").count(b"\n")
    assert body("fast") == body("guarded")
    assert outputs["fast"].tobytes() == outputs["guarded"].tobytes()
    np.testing.assert_array_equal(outputs["fast"][0, 0, 0], v[0, 0, 0].astype(bfloat16))


def test_only_the_fast_one_flushes_a_subnormal(kernel_gen, arch):
    p = Program(kernel_gen, arch)
    tile = shuffled_tile(np.random.default_rng(0), arch, "f32", (1, 256))
    x = p.read("x", tile)
    p.write("fast", p.value(f"kg.exp2 {x} {{may_flush}} : {tile}", tile))
    p.write("guarded", p.value(f"kg.exp2 {x} : {tile}", tile))
    p.compile()

    powers = -np.arange(256, dtype=np.float32)[None]
    outputs, exact = p.run(x=powers), np.exp2(powers.astype(np.float64))
    np.testing.assert_array_equal(outputs["guarded"], exact.astype(np.float32))
    np.testing.assert_array_equal(outputs["fast"], np.where(powers < -126, 0, exact))
    assert outputs["guarded"][0, 130] > 0
