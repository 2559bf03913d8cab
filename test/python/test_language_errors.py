"""kernelgen.language: each mistake is told at the user's own line."""

import json
import runpy
import textwrap

import kernelgen
import kernelgen.language as kl
import numpy as np
import pytest
from kernelgen import _command

HEAD = """\
import math, numpy as np, kernelgen.language as kl
@kl.kernel(x="f32[n, 64]", h="bf16[64, 64]", out="f32[n, 64]")
def wrong(x: kl.In, h: kl.In, out: kl.Out):
    tile = kl.gemm_tile(64, 64, 64, kl.bf16)
    for i in kl.grid(x.shape[0]):
"""


def define(tmp_path, body):
    """Also gives the file and the line that is marked with a #."""
    file, text = tmp_path / "mine.py", HEAD + textwrap.indent(body, " " * 8)
    file.write_text(text)
    line = text[: text.index("#")].count("\n") + 1
    return runpy.run_path(str(file))["wrong"], file, line


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out[i] = x[i] + h[0] #", "bf16 where f32 is needed"),
        ("out[i] = x[i] + x[i, :32] #", "a 1x64 tile meets a 1x32 tile"),
        ("out[i] = i * 0.5 #", "the float 0.5 meets i32"),
        ("out[i] = x[i + 2**40] #", "does not fit i32"),
        ("out[i] = x[i / 2] #", "/ takes floats, not i32"),
        ("out[i] = x[i // 0] #", "the divisor is 0"),
        ("out[i] = kl.exp(h[0]) #", "takes f32, not bf16"),
        ("out[i] = h[0].sum() #", "takes f32 or i32, not bf16"),
        ("out[i] = i #", "'out' holds f32, and is given i32"),
        ("out[i] = x[:4, :] + x[:] #", "make n an int parameter, or walk"),
        ("out[i] = x[i, :i] #", "the length of a slice must be"),
        ("out[i] = x[:4] #", "a 4x64 tile cannot be stored to 1x64"),
        ("out[i] = x[x[i, 0]] #", "an index of 'x' is f32"),
        ("out[i] = x[-1] #", "does not count from the end"),
        ("out[i] = x[0, 0, 0] #", "has 2 axes"),
        ("out[i] = x + 1.0 #", "whole tensor"),
        ("x[i] = 0 #", "'x' is an input"),
        ("out.atomic_add(i, 1) #", "make it InOut"),
        ("t = kl.zeros(3, 64) #", "powers of two"),
        ("t = x[:2048] * 2 #\nout[:2048] = t", "tile does not fit gfx942"),
        ("t = h[:] @ h[:32] #\nout[:64] = t", "the inner extents must be the same"),
        ("out[:64] = x[:64] @ x[:64] #", "two tiles of bf16"),
        ("out[:4] = h[:4] @ h[:] #", "the least is"),
        ("if x[i] > 0: #\n  out[i] = 1", "choose by element with where"),
        ("for j in range(i):\n  break #", "break cannot be in a loop"),
        ("if i > 0:\n  return #", "return cannot be in a loop"),
        ("if i > 0:\n  t = x[i]\nout[i] = t #", "'t' has no value here"),
        ("t = 0\nfor j in range(i): #\n  t = x[j]", "start a float at 0.0"),
        ("s = 0\nfor j in range(i):\n  s += x[j] #", "'s' starts as an integer"),
        ("s = 0\nfor j in range(i):\n for k in range(j):\n  s += 0.5 #", "s = 0.0"),
        ("assert x.shape[0] % 2 == 0 #", "assert runs while the kernel is built"),
        ("out[i] = float(x.shape[0]) #", r"x.to\(kl.f32\)"),
        ("out[i] = math.exp(x[i]) #", "kl.exp"),
        ("out[i] = np.exp(x[i]) #", "write kl.exp"),
        ("out[i] = np.where(i > 0, x[i], 0) #", "write kl.where"),
        ("out[i] = np.ones(9)[i] #", "from outside"),
        ("out[i] = np.ones(64) * x[i] #", "from outside"),
        ("out[i, :] += x[i] #", "'out' is Out, and so starts as anything"),
        ("x[i][0] = 1.0 #", "a tile cannot be assigned to"),
        ("out[i] = x[i].argmax() #", "no .argmax; write kl.where"),
        ("out[i] = x[i].sum(1, keepdims=True) #", "there is no keepdims="),
        ("out[i] = x.mean() #", "whole tensor"),
        ("t = [0]\nfor j in range(i): #\n  t.append(j)", "'t' changes in a body"),
        ("out[i] = [1.0, 2.0][i] #", "Python needs a number here"),
        ("print(f'{i}') #", "not in a string"),
        ("for j in kl.grid(2): #\n  out[j] = 1", "a grid cannot be inside"),
        ("while True:\n  i += 1 #", "more than 100000 values"),
    ],
)
def test_a_mistake(tmp_path, body, message):
    kernel, file, line = define(tmp_path, body)
    with pytest.raises(kl.KernelError, match=message) as raised:
        kernel.compile(arch="gfx942", tile="64x64x64")
    assert str(raised.value).startswith(f"{file}:{line}: ")
    assert str(raised.value).endswith("#")


def test_a_schedule_that_cannot_fit(tmp_path):
    kernel, file, _ = define(tmp_path, "out[i] = 0 #")
    with pytest.raises(kl.KernelError, match=f"{file}:4: .* bytes of LDS"):
        kernel.compile(arch="gfx942", tile="256x256x256")


def test_a_product_needs_its_own_kind_of_tile(tmp_path):
    _, file, _ = define(tmp_path, "out[:64] = h[:] @ h[:] #")
    file.write_text(file.read_text().replace("gemm_tile(64, 64, 64, kl.bf16", "tile(4"))
    with pytest.raises(kl.KernelError, match=r"kl\.tile is for kernels without"):
        runpy.run_path(str(file))["wrong"].compile(arch="gfx942")


def test_what_only_looks_like_a_mistake():
    @kl.kernel(x="f32[n]", out="f32[n]")
    def twice(x: kl.In, out: kl.Out):
        for i in kl.grid(x.shape[0]):
            assert not hasattr(i, "argmax")
            for j in kl.loop(2):
                if np.int32(0) < j:
                    out[i] += np.float32(3) - x[i]
                else:
                    out[i] = np.float64(2) * x[i]
                kl.barrier()

    assert twice(np.arange(2, dtype=np.float32)).tolist() == [3, 4]


def test_mistakes_with_pytorch(tmp_path):
    torch = pytest.importorskip("torch")
    import kernelgen.torch as kg

    q = torch.ones(1, 4, 1, 32, dtype=torch.bfloat16)
    with pytest.raises(kl.KernelError, match=r"errors\.py:\d+: .* from outside"):
        kl.formula(lambda batch, head, query, key: q[batch, key] > 0)
    with pytest.raises(TypeError, match=r"language\.formula"):
        kg.attention(q, q, q, mask_fn=lambda batch, head, query, key: key < 2)
    with pytest.raises(TypeError, match=r"torch\.emulate"):
        define(tmp_path, "out[i] = 0 #")[0](q, q, arch="gfx942")


def test_a_race_names_both_lines(tmp_path):
    kernel, _, line = define(tmp_path, "t = out[i + 1] #\nout[i] = t + x[i]")
    kernel.reference(lambda x: x)
    with pytest.raises(kernelgen.Error, match="race") as raised:
        kernel.verify(tile="64x64x64")
    for each in line, line + 1:
        assert f"(mine.py:{each})" in str(raised.value)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": "f32[n]"}, "'out' needs a shape"),
        ({"x": "f32[n]", "out": "f32[m]"}, "the size 'm' must be"),
        ({"x": "f32[n]", "out": "f64[n]"}, "has the type f64"),
        ({"x": "f32[n]", "out": "f32[n / 2]"}, "it must be like"),
        ({"x": "f32[n]", "out": "n"}, "it must be like"),
        ({"x": "f32[n]", "out": "f32[n]", "y": "f32[n]"}, "is not an argument"),
        ({"x": "f32[units]", "out": "f32[1]"}, "reserved"),
    ],
)
def test_a_bad_signature(shapes, message):
    def body(x: kl.In, out: kl.Out): ...

    with pytest.raises(kl.KernelError, match=message):
        kl.kernel(**shapes)(body)


def test_a_bad_call():
    @kl.kernel(x="f32[n, cols]", out="f32[n]")
    def total(x: kl.In, out: kl.Out, cols: int):
        for i in kl.grid(x.shape[0]):
            out[i] = x[i].sum()

    with pytest.raises(TypeError, match="needs a value for 'cols'"):
        total.compile(arch="gfx942")
    with pytest.raises(ValueError, match="--colour"):
        total.compile(arch="gfx942", cols=8, colour=1)
    with pytest.raises(ValueError, match=r"must be \[n, cols\]"):
        total(np.zeros(8, np.float32))
    with pytest.raises(TypeError, match="'x'"):
        total(np.zeros((2, 8), np.float16))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epilogue": lambda x: x > 0}, r"errors\.py:\d+: .* it must give f32"),
        ({"epilogue": lambda x: x.sum()}, r"errors\.py:\d+: .* function of elements"),
        ({"epilogue": lambda a, b: a}, r"here it must take \(x\)"),
        ({"epilogue": lambda x: x, "gated": True}, "takes 1 argument;"),
        ({"epilogue": kl.relu, "out_act": "gelu"}, "excludes out-act"),
        ({"epilogue": "relu"}, "kernelgen.language has recorded"),
    ],
)
def test_a_bad_epilogue(options, message):
    with pytest.raises(ValueError, match=message):
        kernelgen.compile("gemm", arch="gfx942", n=8, k=8, m=1, **options)


def test_a_damaged_recording_is_refused(tmp_path):
    body = "t = 0.0\nfor j in range(i):\n  if j > 1:\n    t += x[j]\nout[i] = t #"
    text = define(tmp_path, body)[0]._record({}).text
    file = tmp_path / "damaged.json"
    for key, value in ("in", []), ("in", [999]), ("out", []), ("op", "new"):
        for index in -1, 1:
            whole = json.loads(text)
            whole["kernel"]["body"][-1]["blocks"][0]["body"][index][key] = value
            if json.dumps(whole) != text:
                file.write_text(json.dumps(whole))
                with pytest.raises(ValueError, match=r"recorded|mine\.py"):
                    _command.run(
                        ["custom", str(file), "--arch=gfx942", f"-o{tmp_path}/o"]
                    )
