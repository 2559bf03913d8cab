"""Every declared operation, tested from its declaration alone.

`verify` brings the rest: each plan's edges, strides, poisoned padding and guard pages.
KERNELGEN_FUZZ_SCALE multiplies the number of problems that are drawn.
"""

import itertools
import json
import os
import random
import re
import subprocess
from pathlib import Path

import kernelgen
import ml_dtypes  # noqa: F401 (It teaches NumPy the names of its types.)
import numpy as np
import pytest
from conftest import PROGRAM
from kernelgen._bundle import NUMPY_TYPES

OPERATIONS = json.loads(subprocess.check_output([PROGRAM, "operations", "--json"]))
SCALE = int(os.environ.get("KERNELGEN_FUZZ_SCALE", "1"))
# One for each way to stage tiles and to multiply them, and a small tile that it has.
TARGETS = dict.fromkeys(
    ("gfx90a", "gfx942", "gfx950", "gfx1151", "gfx1201", "gfx1250"), "16x64x64"
) | {"sm_90a": "64x128x64"}
EMULATED = [arch for arch in TARGETS if arch.startswith("gfx")]

each_operation = pytest.mark.parametrize(
    "operation", OPERATIONS, ids=lambda each: f"op:{each['name']}:"
)


def problems_in(lines, arch):
    """Each as a mapping from keywords to text, or to True for a switch."""
    for line in lines:
        words = line.replace("SMALL", TARGETS[arch]).split()
        for choice in itertools.product(*(word.split("|") for word in words)):
            flags = (flag.partition(" ") for flag in " ".join(choice).split("--")[1:])
            yield {name.replace("-", "_"): x.strip() or True for name, _, x in flags}


def command(operation, problem, arch):
    flags = " ".join(kernelgen._command.flags(problem))
    return f"{operation['name']} {flags} --arch {arch} -o out"


def small_problem(operation):
    """The example that builds the fewest plans, at a guess."""
    return max(problems_in(operation["examples"], "gfx942"), key=len)


def draw(parameter, usual, dice):
    """An integer stays near the example's, or small, so that the problem is cheap."""
    if parameter["kind"] == "flag":
        return dice.random() < 0.5
    if parameter["kind"] == "number":
        return round(2 ** dice.uniform(-3, 4), 3)
    if parameter["choices"]:
        return dice.choice(parameter["choices"])
    step = parameter["multiple"]
    most = max(int(usual or 2) * 3 // 2 // step, 1)
    return step * round(most ** dice.random() ** 0.5)


def varied(operation, arch, dice):
    """An example with some of its parameters drawn anew, which may be refused."""
    problem = next(problems_in([dice.choice(operation["examples"])], arch))
    for parameter in operation["parameters"]:
        name, kind = parameter["name"], parameter["kind"]
        is_size = kind == "integer" and name in problem
        if kind not in ("text", "lengths") and dice.random() < (
            0.8 if is_size else 0.4
        ):
            problem[name] = draw(parameter, problem.get(name), dice)
    problem.pop("seqlen", None)
    return problem


@pytest.mark.parametrize("arch", TARGETS)
@each_operation
def test_drawn_problems_are_right_or_refused(kernel_gen, operation, arch):
    dice, wanted = random.Random(operation["name"] + arch), SCALE
    for seed in range(1000 * SCALE):
        line = command(operation, varied(operation, arch, dice), arch)
        built = subprocess.run([PROGRAM, *line.split()], capture_output=True, text=True)
        if built.returncode == 2 and "spill" not in built.stderr:
            continue
        assert built.returncode == 0, f"{line}\n{built.stderr}"
        print(line)
        if arch in EMULATED:
            kernel_gen(f"verify out --device emu --seed {seed}")
        if not (wanted := wanted - 1):
            return
    pytest.fail("nearly every problem was refused")


@pytest.mark.parametrize("turn", [0, 1])
@each_operation
def test_the_extremes_are_right(kernel_gen, operation, turn):
    """Each on a target with waves of 64, and on one with waves of 32."""
    for index, problem in enumerate(problems_in(operation["extremes"], "gfx942")):
        kernel_gen(command(operation, problem, EMULATED[3 * turn + index % 3]))
        kernel_gen("verify out --device emu")


def bad_values(parameter):
    """As Python has them, and as an attribute."""
    if parameter["kind"] == "integer":
        least = parameter["least"]
        values = [least - 1 - (least == 1 and parameter["takes_none"]), 2**40]
        values += [parameter["most"] + parameter["multiple"]]
        values += [least + 1] if parameter["multiple"] > 1 else []
        return [(value, str(value)) for value in values]
    if parameter["kind"] == "number":
        return [(-1.5, "-1.5"), (1e99, "1.0e99")]
    return [("nonsense", '"nonsense"')] if parameter["choices"] else []


@each_operation
def test_a_bad_value_gets_one_refusal_everywhere(kernel_gen, operation):
    first = next(problems_in(operation["examples"], "gfx942"))
    required = [each for each in operation["parameters"] if each["required"]]
    good = {each["name"]: json.loads(first[each["name"]]) for each in required}
    attributes = {each["attribute"]: good[each["name"]] for each in required}
    for parameter in operation["parameters"]:
        name = parameter["name"]
        for value, attribute in bad_values(parameter):
            problem = good | {name: value}
            said = kernel_gen(command(operation, problem, "gfx942"), 2).stderr
            refusal = said.removeprefix("kernel-gen: error: ").strip()
            assert refusal.startswith(name.replace("_", "-") + " is ")
            assert refusal.endswith(parameter["allowed"])

            given = attributes | {parameter["attribute"]: attribute}
            listed = ", ".join(f"{key} = {x}" for key, x in given.items())
            Path("bad.mlir").write_text(f"{operation['op']} {{{listed}}}")
            assert (
                refusal in kernel_gen("compile bad.mlir --arch gfx942 -o out", 2).stderr
            )

            with pytest.raises(ValueError, match=re.escape(refusal)):
                kernelgen._native.complete(operation["name"], problem)
    for name in good:
        problem = good | {name: None}
        said = kernel_gen(command(operation, problem, "gfx942"), 2).stderr
        assert f"{name.replace('_', '-')} is missing" in said


@each_operation
def test_a_bundle_is_timed_and_refuses_bad_arguments(kernel_gen, operation):
    kernel_gen(command(operation, small_problem(operation), "gfx942"))
    report = json.loads(kernel_gen("bench out --size 3 --device emu --json").stdout)
    assert report["checked"]
    assert report["rows"]

    bundle = kernelgen.Bundle("out")
    program = bundle.load("emu")
    specs = json.loads(Path("out/manifest.json").read_text())["tensors"]
    sizes = {x: 2 for spec in specs for x in spec["shape"] if x.isidentifier()}
    tensors = {
        spec["name"]: np.zeros(
            [eval(x, {}, sizes) for x in spec["shape"]], NUMPY_TYPES[spec["dtype"]]
        )
        for spec in specs
        if spec["role"] != "output" and not spec["optional"]
    }
    tensors |= bundle.run(**tensors)
    program.launch(tensors)

    def refused(name, value):
        with pytest.raises((TypeError, ValueError), match=f"'{name}'"):
            program.launch(tensors | {name: value})

    for name, tensor in tensors.items():
        refused(name, None)
        refused(name, np.zeros(tensor.shape, np.int64))
        refused(name, tensor[None])
        if tensor.shape[-1] > 1:
            refused(name, np.repeat(tensor, 2, axis=-1)[..., ::2])
    refused("nonsense", tensor)
    for name in bundle.scalars:
        refused(name, float("nan"))
        refused(name, -1.0)
