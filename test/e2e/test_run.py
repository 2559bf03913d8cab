"""`run` and `verify` against NumPy and the safetensors library, not our own."""

import json
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

ARCHS = ["gfx942", "gfx1201", "gfx1250"]
HIDDEN, INTER, EXPERTS, TOP_K = 136, 72, 5, 3
MOE = f"moe --hidden {HIDDEN} --inter {INTER} --experts {EXPERTS} --topk {TOP_K}"
GEMM = "gemm --n 24 --k 16 --tile 16x64x64 --arch gfx1201 -o out"
RUN = "run out --inputs in --outputs result"
VERIFY = "verify out --inputs in --expected expected"


def moe_inputs(tokens, dtype):
    random = np.random.default_rng(1)

    def normal(*shape, scale=1.0):
        return (random.standard_normal(shape) * scale).astype(dtype)

    return {
        "x": normal(tokens, HIDDEN),
        "w1": normal(EXPERTS, 2 * INTER, HIDDEN, scale=HIDDEN**-0.5),
        "w2": normal(EXPERTS, HIDDEN, INTER, scale=INTER**-0.5),
        "topk_ids": random.integers(0, EXPERTS, (tokens, TOP_K), dtype=np.int32),
        "topk_weights": random.random((tokens, TOP_K), dtype=np.float32),
    }


def exact_moe(x, w1, w2, topk_ids, topk_weights):
    x, w1, w2 = (tensor.astype(np.float64) for tensor in (x, w1, w2))
    gate, up = np.split(np.einsum("th,tkih->tki", x, w1[topk_ids]), 2, axis=-1)
    hidden = gate / (1 + np.exp(-gate)) * up
    return np.einsum("tki,tkhi,tk->th", hidden, w2[topk_ids], topk_weights)


def gemm_inputs(**changes):
    return {"a": np.ones((3, 16), bfloat16), "b": np.ones((24, 16), bfloat16)} | changes


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [("bf16", bfloat16, 8e-3), ("fp16", np.float16, 1e-3)],
)
def test_moe_matches_numpy(kernel_gen, arch, name, dtype, tolerance):
    kernel_gen(f"{MOE} --dtype {name} --arch {arch} -o out")
    for tokens in (0, 1, 150):
        inputs = moe_inputs(tokens, dtype)
        expected = exact_moe(**inputs)
        save_file(inputs, "in")
        kernel_gen(RUN)
        out = load_file("result")["out"]
        assert (out.dtype, out.shape) == (dtype, expected.shape)
        errors = np.linalg.norm(out.astype(np.float64) - expected, axis=1)
        assert (errors <= tolerance * np.linalg.norm(expected, axis=1)).all()

        save_file({"out": expected.astype(np.float32, order="C")}, "expected")
        kernel_gen(VERIFY)


def test_the_default_combine_gives_the_same_bits_in_any_order_of_waves(kernel_gen):
    kernel_gen(f"{MOE} --arch gfx942 -o out")
    save_file(moe_inputs(40, bfloat16), "in")
    kernel_gen("run out --inputs in --outputs expected")
    for seed in (1, 2, 3):
        report = json.loads(kernel_gen(f"{VERIFY} --json --seed {seed}").stdout)
        assert report["runs"][0]["error"] == 0


def test_ids_may_be_int64_while_they_fit(kernel_gen):
    kernel_gen("align --experts 4 --block 2 --arch gfx942 -o out")
    save_file({"topk_ids": np.array([[3, 1, -1]], np.int64)}, "in")
    kernel_gen(RUN)
    assert list(load_file("result")["sorted_token_ids"][:4]) == [1, 3, 0, 3]
    save_file({"topk_ids": np.array([[2**32]], np.int64)}, "in")
    assert "4294967296" in kernel_gen(RUN, status=2).stderr


def test_the_bias_is_optional_and_a_misspelt_one_is_noticed(kernel_gen):
    kernel_gen(GEMM)
    bias = np.arange(24).astype(bfloat16)
    save_file(gemm_inputs(bias=bias), "in")
    kernel_gen(f"{RUN} --place a=0xffffffe0")
    assert (load_file("result")["out"] == bias + 16).all()
    save_file(gemm_inputs(Bias=bias), "in")
    assert "ignoring Bias" in kernel_gen(RUN).stderr
    assert (load_file("result")["out"] == 16).all()


def test_zeros_do_not_pass_for_a_tiny_reference(kernel_gen):
    kernel_gen(GEMM)
    save_file(gemm_inputs(a=np.zeros((3, 16), bfloat16)), "in")
    save_file({"out": np.full((3, 24), 1e-5, bfloat16)}, "expected")
    result = kernel_gen(f"{VERIFY} --json", status=1)
    report = json.loads(result.stdout)
    assert not report["passed"]
    assert report["runs"][0]["wrong_rows"] == 3
    assert "out[0, 0] is 0" in result.stderr


def test_verify_runs_every_plan_and_repeats_itself(kernel_gen):
    kernel_gen(f"{MOE} --arch gfx1250 -o out")
    first = kernel_gen("verify out --json --seed 5").stdout
    assert kernel_gen("verify out --json --seed 5").stdout == first
    (target,) = json.loads(Path("out/manifest.json").read_text())["targets"]
    runs = [run for run in json.loads(first)["runs"] if len(run["sizes"]) == 1]
    assert [run["plan"] for run in runs] == [plan["name"] for plan in target["plans"]]
    for run in runs:
        assert run["partial_tiles"] and run["empty_experts"]
        # The few tokens of an unsorted plan may fill no tile.
        assert run["full_tiles"] or run["plan"].startswith("tokens")


def test_a_bundle_without_a_problem_needs_expected_tensors(kernel_gen):
    kernel_gen(GEMM)
    manifest = json.loads(Path("out/manifest.json").read_text())
    del manifest["problem"]
    Path("out/manifest.json").write_text(json.dumps(manifest))
    assert "--inputs and --expected" in kernel_gen("verify out", status=2).stderr
    save_file(gemm_inputs(), "in")
    save_file({"out": np.full((3, 24), 16, bfloat16)}, "expected")
    kernel_gen(VERIFY)
    save_file({"out": np.full((4, 24), 16, bfloat16)}, "expected")
    assert "[3, 24]" in kernel_gen(VERIFY, status=2).stderr


@pytest.mark.parametrize(
    ("inputs", "flags", "words"),
    [
        (
            gemm_inputs(b=np.ones((16, 24), bfloat16)),
            "",
            ["'b'", "[16, 24]", "[24, 16]"],
        ),
        (gemm_inputs(a=np.ones((3, 16))), "", ["'a'", "F64", "BF16"]),
        ({"a": np.ones((3, 16), bfloat16)}, "", ["no tensor 'b'"]),
        (gemm_inputs(), "--place c=0x1000", ["'c'", "a, b"]),
        (gemm_inputs(), "--place a=4096", ["TENSOR=0xADDRESS"]),
        (gemm_inputs(), "--place a=0x100008", ["'a'", "16 bytes"]),
        (gemm_inputs(), "--device cuda", ["for hip, not cuda"]),
    ],
)
def test_bad_input_is_named_and_leaves_no_output(kernel_gen, inputs, flags, words):
    kernel_gen(GEMM)
    save_file(inputs, "in")
    message = kernel_gen(f"{RUN} {flags}", status=2).stderr
    assert [word for word in words if word not in message] == []
    assert not Path("result").exists()


def test_a_truncated_file_leaves_the_old_output(kernel_gen):
    kernel_gen(GEMM)
    save_file(gemm_inputs(), "in")
    Path("in").write_bytes(Path("in").read_bytes()[:-1])
    Path("result").write_text("old")
    assert "cut short" in kernel_gen(RUN, status=2).stderr
    assert Path("result").read_text() == "old"


def test_outputs_never_replace_what_the_command_reads(kernel_gen):
    kernel_gen("softmax --cols 8 --dtype f32 --arch gfx1201 -o out --emit mlir")
    save_file({"x": np.ones((2, 8), np.float32)}, "in")
    Path("soft").symlink_to("in")
    Path("hard").hardlink_to("in")
    code = "out/gfx1201/softmax_elements.hsaco"
    listing = next(Path("out").rglob("*.mlir"))
    files = [Path(name) for name in ("in", "out/manifest.json", code, listing)]
    before = [file.read_bytes() for file in files]

    emulate = f"emulate {code} --kernel softmax_elements --grid 1 --block 32"
    for command in ("run out", emulate):
        for outputs in ("in", "out/../in", "soft", "hard", code):
            refusal = kernel_gen(f"{command} --inputs in --outputs {outputs}", 2)
            assert "is the same file as" in refusal.stderr
    kernel_gen("run out --inputs soft --outputs out/manifest.json", 2)
    refusal = kernel_gen(f"compile {listing} --arch gfx1201 -o out", 2)
    assert "would remove" in refusal.stderr
    assert [file.read_bytes() for file in files] == before
