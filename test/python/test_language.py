"""kernelgen.language: what kernels compute, and what each is given."""

import json
import math
import re
import runpy
import subprocess
import sys
from types import SimpleNamespace

import kernelgen
import kernelgen.language as kl
import numpy as np
import pytest
from kernelgen import _command
from kernelgen.language import In, InOut, Out, Scratch
from ml_dtypes import bfloat16

from .conftest import ROOT

EXAMPLES = ROOT / "examples" / "kernels"
RANDOM = np.random.default_rng(0)
SMALL = "tile=64x64x64"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


# Between them, these have each way of filling shared memory.
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("vector_add", "--arch gfx1201"),
        ("fused_norm", "--arch gfx90a"),
        ("gemm", "--arch gfx1151"),
        ("flash_attention", f"--arch gfx942,gfx1250 --schedule {SMALL} --width 40"),
        ("convolution", f"--arch gfx1201,gfx950,gfx1250 --schedule {SMALL}"),
    ],
)
def test_an_example_checks_itself(monkeypatch, capsys, name, flags):
    monkeypatch.setattr(sys, "argv", [name, *flags.split()])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    report = capsys.readouterr().out
    for arch in flags.split()[1].split(","):
        assert re.search(rf"^{arch} .* ok$", report, re.MULTILINE)


def test_products_build_for_hopper():
    gemm = example("gemm").linear_silu.compile(
        arch="sm_90a", n=256, k=128, tile="64x64x64"
    )
    attention = example("flash_attention").attention.compile(
        arch="sm_90a", heads=2, kv_heads=2, width=64, tile="64x64x64"
    )
    # The copy engine brings every operand, the queries too.
    for bundle, operands in (gemm, 2), (attention, 3):
        (file,) = bundle.path.glob("sm_90a/*.ptx")
        assert file.read_text().count("cp.async.bulk.tensor") >= operands


def test_the_gemm_has_our_own_hot_loop():
    problem = {"arch": "gfx950", "n": 1024, "k": 1024, "tile": "128x128x64"}
    loops = []
    for bundle in (
        example("gemm").linear_silu.compile(**problem),
        kernelgen.compile("gemm", **problem),
    ):
        report = _command.run(["inspect", str(bundle.path), "--json"])
        (kernel,) = json.loads(report)["targets"][0]["kernels"]
        loops.append(kernel["hot_loop"] | {"start": 0, "end": 0})
    assert loops[0] == loops[1]


def test_control_flow_is_pythons():
    def walk(n, limit):
        steps, peaks = 0, [0, 0]
        while n != 1 and steps < limit:
            if n % 2 == 0:
                n //= 2
            elif 3 < n <= 5 or not n > 3:
                n, peaks[0] = 1, -n
            else:
                n = 3 * n + 1
            peaks[1] = max(peaks[1], n)
            steps += 1
        total = 0
        for i in range(steps, -4, -3):
            for j in range(2):
                total += i // 2 + i % 3 * (j + 1 if i > 0 else -7) + (i >> 1)
        return steps, *peaks, total

    recorded = kl.function(walk)

    @kl.kernel(x="i32[n]", out="i32[n, 4]")
    def walks(x: In, out: Out, limit: int):
        for i in kl.grid(x.shape[0]):
            for j, each in enumerate(recorded(x[i], limit)):
                out[i, j] = each

    x = np.arange(1, 30, dtype=np.int32)
    assert walks(x, limit=20).tolist() == [list(walk(n, 20)) for n in x.tolist()]


def test_functions_and_reductions():
    cases = {
        kl.exp: np.exp,
        kl.tanh: np.tanh,
        kl.floor: np.floor,
        kl.gelu: lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
        (lambda x: kl.log(abs(x)) - kl.sqrt(x * x) + abs(x) ** -0.5): (
            lambda x: np.log(abs(x)) - abs(x) + abs(x) ** -0.5
        ),
        (lambda x: x - x.max(0) + x.min(1) * kl.exp(x.sum() / 99)): (
            lambda x: x - x.max(0) + x.min(1)[:, None] * np.exp(x.sum() / 99)
        ),
        (lambda x: x.cumsum(0) + x.cumsum(1)): lambda x: x.cumsum(0) + x.cumsum(1),
        (lambda x: x.T + x): lambda x: x.T + x,
        (lambda x: (x < x.T).to("f32") + (x > 2).any(1).to("f32")): (
            lambda x: 1.0 * (x < x.T) + (x > 2).any(1)[:, None]
        ),
    }

    @kl.kernel(x="f32[32, 32]", out=f"f32[{len(cases)}, 32, 32]")
    def apply(x: In, out: Out):
        for _ in kl.grid(1):
            for i, case in enumerate(cases):
                out[i] = case(x[:])

    x = noise(32, 32)
    expected = [plain(x.astype(float)) for plain in cases.values()]
    np.testing.assert_allclose(apply(x), expected, rtol=1e-5, atol=1e-5)


def test_indices_select_as_numpys_do_and_nothing_outside():
    @kl.kernel(x="u8[3, n, 20]", ids="i32[8]", out="i32[5, 8, 16]")
    def pick(x: In, ids: In, out: Out):
        for i in kl.grid(1):
            rows, cols = kl.span(i, 8), kl.span(i + 10, 16)
            out[0] = x[1, ids[:], cols]
            out[1] = x[i + 3, rows, cols] + x[i - 1, rows, cols]
            out[2] = x[2, rows - 2, 1:11]
            out[3] = x[0, rows, ids[:].T]
            out[4] = x[0, rows, 7].T + x[1, 0, cols]

    x = RANDOM.integers(1, 256, (3, 6, 20), np.uint8)
    ids = np.array([5, -1, 0, 6, 2, 2, 25, 1], np.int32)
    wide = np.pad(x.astype(int), [(0, 0), (0, 30), (0, 30)])
    expected = np.zeros((5, 8, 16), int)
    expected[0] = wide[1, ids, 10:26]
    expected[2, :, :10] = wide[2, np.arange(8) - 2, 1:11]
    expected[3] = wide[0, np.arange(8), ids][:, None]
    expected[4] = wide[0, :8, 7:8] + wide[1, 0, 10:26]
    np.testing.assert_array_equal(pick(x, ids), expected)


def test_grids_follow_each_other_and_atomics_add():
    @kl.kernel(
        x="i32[n]",
        counts="i32[10]",
        turn="i32[1]",
        order="i32[n]",
        sums="i32[ceildiv(n, 64)]",
        total="i32[1]",
    )
    def count(x: In, counts: InOut, turn: InOut, order: Out, sums: Scratch, total: Out):
        for i in kl.grid(x.shape[0], by=64):
            counts.atomic_add(kl.where(i < x.shape[0], x[i], -1), 1)
            order[i] = turn.fetch_add(0, 1)
            sums[i.start // 64] = x[i].sum()
        for _ in kl.grid(1):
            parts = 0
            for i in kl.loop(sums.shape[0], by=2):
                parts += sums[i]
            total[0] = parts.sum()

    x = RANDOM.integers(0, 10, 300, np.int32)
    counts, turn = np.ones(10, np.int32), np.zeros(1, np.int32)
    order, total = count(x, counts, turn)
    np.testing.assert_array_equal(counts, np.bincount(x) + 1)
    assert (sorted(order[::64]), turn, total) == ([0, 1, 2, 3, 4], 5, x.sum())


def test_bytes_that_lie_turned_and_atomics_of_halves():
    @kl.kernel(a="i8[64, 128]", b="i8[128, 64]", total="fp16[64]")
    def columns(a: In, b: In, total: InOut):
        kl.gemm_tile(64, 64, 128, kl.i8)
        for _ in kl.grid(2):
            total.atomic_add(slice(None), (a[:] @ b[:]).sum(0).to(kl.f32))

    a, b = (RANDOM.integers(-1, 2, shape, np.int8) for shape in [(64, 128), (128, 64)])
    total = np.zeros(64, np.float16)
    columns(a, b, total, tile="64x64x128")
    np.testing.assert_array_equal(total, 2 * (a.astype(int) @ b).sum(0))
    assert columns.compile(arch="sm_90a", tile="64x64x128").archs == ("sm_90a",)


def test_products_take_computed_and_turned_operands():
    @kl.kernel(a="bf16[k, 64]", b="bf16[k, 64]", c="bf16[64, 64]", out="f32[64, 64]")
    def chain(a: In, b: In, c: In, out: Out):
        tile = kl.gemm_tile(64, 64, a.shape[0], kl.bf16)
        for _ in kl.grid(1):
            sums = 0.0
            for depth in kl.stream(a.shape[0], by=tile.k, start=3):
                sums += a[depth].T @ abs(b[depth].to(kl.f32)).to(kl.bf16)
            out[:] = sums.to(kl.bf16) @ c[:] + 1

    a, b, c = (RANDOM.integers(-1, 2, (n, 64)).astype(bfloat16) for n in (150, 150, 64))
    expected = a[3:].T.astype(float) @ abs(b[3:].astype(float)) @ c.astype(float) + 1
    np.testing.assert_array_equal(
        chain(a, b, c, arch="gfx950", schedule=SMALL), expected
    )


def test_no_wave_overwrites_what_another_has_yet_to_read():
    @kl.kernel(x="f32[2048]")
    def mirror(x: InOut):
        for _ in kl.grid(1):
            i = kl.span(0, 2048)
            x[i] = x[2047 - i] + x[0]

    x = noise(2048)
    expected = x[::-1] + x[0]
    mirror(x)
    np.testing.assert_array_equal(x, expected)


def test_a_queue_and_a_barrier():
    @kl.kernel(x="i32[n, 2048]", turns="i32[1]")
    def drain(x: InOut, turns: InOut):
        for _ in kl.grid(1):
            row, i = 0, kl.span(0, 2048)
            while turns.fetch_add(0, 1) < x.shape[0]:
                x[row] = i + row
                kl.barrier()
                x[row] += x[row, 2047 - i]
                row += 1

    x, turns = np.zeros((3, 2048), np.int32), np.zeros(1, np.int32)
    drain(x, turns, arch="gfx1201")
    assert (turns, *map(set, x)) == (4, {2047}, {2049}, {2051})


def test_the_manual(tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "language.md").read_text()
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "manual.py"
    file.write_text("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    matmul = runpy.run_path(str(file))["matmul"]
    ones = np.ones((3, 8), bfloat16)
    assert matmul(ones, ones, schedule=SMALL).tolist() == [[8] * 3] * 3


def test_print(capsys):
    @kl.kernel(x="f32[n, 2]", out="f32[n]")
    def loud(x: In, out: Out):
        print("built")
        for i in kl.grid(x.shape[0]):
            if i != 1:
                print("row", i, x[i], x[i, 0] > 1)
            out[i] = x[i].sum()

    assert loud(np.arange(6, dtype=np.float32).reshape(3, 2)).tolist() == [1, 5, 9]
    assert capsys.readouterr().out == "built\nrow 0 [0. 1.] False\nrow 2 [4. 5.] True\n"
    assert [t.name for t in loud.compile(arch="gfx942").tensors] == ["x", "out"]


@kl.kernel(x="f32[n]", out="f32[n]")
def scale(x: In, out: Out, factor: float = -2.0):
    tile = kl.tile(64)
    for i in kl.grid(x.shape[0], by=tile.m):
        out[i] = x[i] * factor


@scale.reference
def scaled(x, factor):
    return x * factor


def test_it_is_an_operation_like_ours(tmp_path):
    x = noise(100)
    bundle = scale.compile(arch="gfx942", output=tmp_path / "out")
    np.testing.assert_array_equal(bundle.run(x=x, factor=3)["out"], x * 3)
    np.testing.assert_array_equal(scale(x), x * -2)
    assert "scale_0_tile64x1x1" in scale.inspect()
    assert "tile1024x1x1" in scale.verify(schedule="tile=1024x1x1,waves=4x1")


def test_it_is_estimated_as_ours_is_and_tuned(tmp_path):
    @kl.kernel(a="bf16[m, 1024]", b="bf16[256, 1024]", out="bf16[m, 256]")
    def product(a: In, b: In, out: Out):
        # One row gets a tile that is slow for many.
        tile = kl.gemm_tile(1, 256, 1024, kl.bf16, flops=2**19 * a.shape[0])
        for rows, cols in kl.grid(a.shape[0], 256, by=(tile.m, tile.n)):
            sums = 0.0
            for depth in kl.stream(1024, by=tile.k):
                sums += a[rows, depth] @ b[cols, depth].T
            out[rows, cols] = sums

    product.reference(lambda a, b: a @ b.T)
    best, call = "tile=128x128x64", {"arch": "gfx942", "size": 65536}
    ours = kernelgen.compile("gemm", arch="gfx942", n=256, k=1024, schedule=best)
    reports = (
        _command.run(["bench", str(ours.path), "--json", *_command.flags(call)]),
        product.bench(schedule=best, json=True, **call),
    )
    expected, found = (json.loads(each)["rows"][0]["time_us"] for each in reports)
    assert found == pytest.approx(expected, rel=0.15)

    database = tmp_path / "tuning.db"
    (winner,) = product.tune(schedule=best, tuning_db=database, **call)
    assert winner["schedule"] == best
    assert "at65536_tile128x128x64" in product.verify(tuning_db=database)


def test_the_command_line_gets_the_reference_from_a_file(tmp_path):
    file, out = EXAMPLES / "vector_add.py", tmp_path / "out"
    example("vector_add").add.compile(arch="gfx942", output=out)
    assert " ok" in python("-m", "kernelgen.language", file, "verify", out).stdout
    with pytest.raises(ValueError, match=r"python -m kernelgen\.language FILE\.py"):
        _command.run(["verify", str(out)])

    wrong = tmp_path / "wrong.py"
    wrong.write_text(file.read_text().replace("return x + y", "return x - y"))
    result = python("-m", "kernelgen.language", wrong, "verify", out)
    assert (result.returncode, "verification failed" in result.stderr) == (1, True)


def test_a_reference_that_fails_says_where():
    @kl.kernel(x="f32[n]", out="f32[n]")
    def copy(x: In, out: Out):
        for i in kl.grid(x.shape[0], by=64):
            out[i] = x[i]

    with pytest.raises(ValueError, match=r"@copy\.reference"):
        copy.verify()
    copy.reference(lambda x: x[len(x)], inputs=lambda n: {"x": np.arange(n)})
    with pytest.raises(ValueError, match=r"(?s)IndexError.*test_language\.py"):
        copy.verify()


def test_an_epilogue():
    a, b = noise(5, 64, dtype=bfloat16), noise(48, 64, dtype=bfloat16)
    sums = a.astype(float) @ b.astype(float).T
    problem = {
        "arch": "gfx942",
        "n": 48,
        "k": 64,
        "m": 1,
        "out_f32": True,
        "verify": True,
    }
    leaky = kernelgen.compile(
        "gemm", **problem, epilogue=lambda x: x if x > 0 else x / 8
    )
    np.testing.assert_allclose(
        leaky.run(a=a, b=b)["out"], np.maximum(sums, sums / 8), atol=1e-4
    )
    gated = kernelgen.compile(
        "gemm", **problem, gated=True, epilogue=lambda g, u: g - 2 * u
    )
    np.testing.assert_allclose(
        gated.run(a=a, b=b)["out"], sums[:, :24] - 2 * sums[:, 24:], atol=1e-4
    )


def test_an_experts_activation():
    def activation(gate, up):
        """It is far from 0 on the padding."""
        return kl.tanh(gate) * up + 50 * kl.exp(-999 * (gate * gate + up * up))

    layer = {"arch": "gfx942", "hidden": 64, "inter": 40, "experts": 2, "topk": 1}
    bundle = kernelgen.compile(
        "moe", **layer, weights="fp8", act_fn=activation, tile="16x64x64", verify=True
    )
    assert "tanh" in bundle.problem["act_fn"]


def test_attentions_score_and_mask():
    def score(s, batch, head, query, key):
        return kl.tanh(s) + ((query - key) // 3 % 5 * head + batch).to(kl.f32) / 4

    def mask(batch, head, query, key):
        return query % 7 != 0 and abs(query - key) < 30 + head

    bundle = kernelgen.compile(
        "attention", arch="gfx1201", heads=2, head_dim=32, seqlen=1, causal=True,
        score_fn=score, mask_fn=mask, verify=True,
    )  # fmt: skip
    q, k, v = noise(3, 2, 70, 2, 32, dtype=bfloat16)
    out = bundle.run(q=q, k=k, v=v)["out"].astype(float)

    q, k, v = (x.astype(float).swapaxes(1, 2) for x in (q, k, v))
    batch, head, query, key = np.ogrid[:2, :2, :70, :70]
    scores = np.tanh(q @ k.mT / 32**0.5) + ((query - key) // 3 % 5 * head + batch) / 4
    seen = (query % 7 != 0) & (abs(query - key) < 30 + head) & (key <= query)
    weights = np.exp(scores) * seen
    expected = weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-30)
    np.testing.assert_allclose(out, expected.swapaxes(1, 2), atol=2e-2)
