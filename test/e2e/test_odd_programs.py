"""No file may abort the compiler: it builds a bundle, or says why it cannot."""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT

# Set this higher to search further.
MUTANTS = int(os.environ.get("KERNELGEN_MUTANTS", "40"))


def fault_in(text, folder):
    """What is wrong with the compiler's answer to the text, if anything."""
    (folder / "odd.mlir").write_text(text)
    done = subprocess.run(
        [PROGRAM, "compile", "odd.mlir", "-o", "out"],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=60,
        check=False,
    )
    message = done.stderr.removeprefix("kernel-gen: error:").strip()
    if done.returncode == 0 or (done.returncode == 2 and message):
        return None
    return f"status {done.returncode}: {message[:200]}"


def kernel(arch, body, attributes=""):
    """The body must define %r, a tile of f32, which is stored to keep it alive."""
    lanes = "r0, r1, r2, r3, c2, c3" if arch == "gfx942" else "r0, r1, r2, r3, c3"
    registers = "c0, c1" if arch == "gfx942" else "c0, c1, c2"
    types = "".join(
        f"!{each} = tensor<16x16x{each}, #l>\n"
        for each in ("i1", "i8", "i16", "i32", "i64", "f16", "bf16", "f32")
    )
    return f"""#l = #kg.layout<registers = [{registers}], lanes = [{lanes}], waves = []>
{types}!s = !kg.shared<16x32xf32>
!d = !kg.descriptor<!s, gather = 0, inside = [false, false]>
module attributes {{kg.target = "{arch}"}} {{
kg.kernel @k(%p: !kg.ptr<f32> {{kg.name = "p", kg.shape = ["n", "16"]}},
    %n: i32 {{kg.value = "n"}}, %l: i64 {{kg.value = "16"}})
    attributes {{waves = 1 : i32, grid = ["1"]{attributes}}} {{
%v = kg.view %p[%l] extents [%n, %n] stride %l : !kg.ptr<f32>
%x = kg.load %v[%n, %n] : !kg.view<f32>[i32, i32] -> !f32
%i = arith.bitcast %x : !f32 to !i32
%b = arith.cmpi eq, %n, %n : i32
{body}
kg.store %r to %v[%n, %n] : !kg.view<f32>[i32, i32] from !f32
}}}}"""


def on_integers(op, kind):
    cast = "extsi" if kind == "i64" else "trunci"
    return f"""%a = arith.{cast} %i : !i32 to !{kind}
    %j = kg.iota 1 : !i32
    %c = arith.{cast} %j : !i32 to !{kind}
    %d = arith.{op} %a, %c : !{kind}
    %r = arith.sitofp %d : !{kind} to !f32"""


def on_floats(op, kind):
    operands = "%a, %a" if op.startswith("arith") or "copysign" in op else "%a"
    return f"""%a = arith.truncf %x : !f32 to !{kind}
    %c = {op} {operands} : !{kind}
    %r = arith.extf %c : !{kind} to !f32"""


def at(coordinate):
    return f"""{coordinate}
    %r = kg.load %v[%c, %c] : !kg.view<f32>[i32, i32] -> !f32"""


SAME = "%r = arith.negf %x : !f32\n"
DESCRIBED = SAME + "%d = kg.descriptor %v[%n, %n] : !kg.view<f32>[i32, i32] -> !d\n"
BODIES = [
    *(on_integers(op, "i64") for op in ("ceildivsi", "floordivsi", "remui", "shrsi")),
    *(on_integers(op, "i1") for op in ("ceildivui", "divsi", "maxsi")),
    *(on_floats(f"arith.{op}", "bf16") for op in ("remf", "maximumf", "divf")),
    *(on_floats(f"math.{op}", "bf16") for op in ("log", "exp", "rsqrt", "roundeven")),
    "%r = arith.remf %x, %x : !f32",
    "%r = math.exp %x fastmath<fast> : !f32",
    "%r = arith.select %b, %x, %x : !f32",
    "%a, %c = arith.addui_extended %i, %i : !i32, !i1\n"
    "%r = arith.uitofp %c : !i1 to !f32",
    "%a, %c = arith.mulsi_extended %i, %i : !i32\n%r = arith.sitofp %c : !i32 to !f32",
    "%a = arith.truncf %x toward_zero : !f32 to !bf16\n"
    "%r = arith.extf %a : !bf16 to !f32",
    "%a = arith.scaling_truncf %x, %x : !f32, !f32 to !f16\n"
    "%r = arith.extf %a : !f16 to !f32",
    at("%z = arith.constant 0 : i32\n%c = arith.divui %n, %z : i32"),
    at("%z = arith.constant 0 : i32\n%c = arith.remui %z, %z : i32"),
    at("%z = arith.constant 99 : i32\n%c = arith.shli %n, %z : i32"),
    at("%c = arith.constant -2147483648 : i32"),
    at("%c = kg.assume %n {multiple_of = 9223372036854775807, max = 0} : i32"),
    at("%z = arith.index_cast %n : i32 to index\n%c = arith.addi %n, %n : i32"),
    at("%c = builtin.unrealized_conversion_cast %l : i64 to i32"),
    at("%c = llvm.add %n, %n : i32"),
    "%r = scf.for %k = %l to %l step %l iter_args(%a = %x) -> !f32 : i64 {\n"
    "scf.yield %a : !f32 }",
    "%r = scf.execute_region -> !f32 { scf.yield %x : !f32 }",
    SAME + "scf.if %b { kg.barrier }",
    SAME + "module {}",
    SAME + "kg.wait pending 70000",
    SAME + "kg.wait pending 1",
    SAME + "%u = kg.iota 0 : tensor<?x16xi32, #l>",
    SAME + "%u = kg.iota 0 : tensor<0x16xi32, #l>",
    SAME + "%u = kg.alloc : !kg.shared<65536x65536x65536xi64>",
    "%s = kg.alloc {offset = -1, stride = -1} : !s\n"
    "%r = kg.load %s[%n, %n] : !s[i32, i32] -> !f32",
    "%s = kg.alloc : !kg.shared<1x1xf32>\n"
    "%r = kg.load %s[%i, %i] : !kg.shared<1x1xf32>[!i32, !i32] -> !f32",
    "%s = kg.alloc : !s\n%a = kg.load %s[%n, %n] : !s[i32, i32] -> f32\n"
    "%r = kg.broadcast %a : f32 -> !f32",
    DESCRIBED + "%e = arith.select %b, %d, %d : !d\n"
    "%s = kg.alloc : !s\nkg.issue %e to %s : !d, !s",
    DESCRIBED + "%e = kg.advance %d by [%n, %n] : !d\n"
    "%s = kg.alloc : !s\nkg.issue %e to %s : !d, !s\n"
    "%t = kg.load %s[%n, %n] : !s[i32, i32] -> !f32",
]
ATTRIBUTES = [
    "occupancy = 0 : i32",
    "occupancy = -1 : i32",
    "occupancy = 999 : i32",
    "shared_bytes = -1",
    'tile = "\\FF"',
    "llvm.noalias",
    "other = dense<0> : tensor<9999999999xi8>",
]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250", "sm_90a"])
def test_ops_that_no_kernel_of_ours_uses(arch, tmp_path):
    texts = {body: kernel(arch, body) for body in BODIES}
    texts |= {each: kernel(arch, SAME, f", {each}") for each in ATTRIBUTES}
    faults = {name: fault_in(text, tmp_path) for name, text in texts.items()}
    assert {name: fault for name, fault in faults.items() if fault} == {}


def test_the_frame_itself_compiles(kernel_gen):
    for arch in "gfx942", "gfx1250", "sm_90a":
        Path("plain.mlir").write_text(kernel(arch, SAME))
        kernel_gen("compile plain.mlir -o out")


# A mutation replaces a word by another of its kind.
KINDS = {
    r"%\w+": [],
    r"\b(?:kg|arith)\.\w+(?= %)": [],
    r"(?<= )-?\d+\b": ["0", "1", "-1", "3", "7", "1024", "65536", "2147483647"],
    r"\b[rc]\d\b": ["_"],
    r"(?:\b|(?<=x))(?:bf16|f16|f32|i32|i64)\b": ["i1", "i8"],
    r"(?m)^ +(?:%\w+ = )?kg\.\w+.*[^{,\n]$": [""],
}


def mutate(text, choose):
    pattern = choose(list(KINDS))
    matches = list(re.finditer(pattern, text))
    if not matches:
        return text
    old = choose(matches)
    new = choose([choose(matches)[0], *KINDS[pattern]])
    # Types must change everywhere, to get past the parser.
    if "bf16" in pattern:
        return text.replace(old[0], new)
    return text[: old.start()] + new + text[old.end() :]


@pytest.mark.parametrize(
    "source",
    [
        "examples/linear-relu.mlir",
        "test/lit/Transforms/pin-sgprs.mlir",
        "test/lit/Transforms/hoist-descriptors.mlir",
        "test/lit/Transforms/lay-out-shared.mlir",
        "test/lit/Transforms/allocate-shared.mlir",
    ],
)
def test_mutants(source, tmp_path):
    text = re.sub(r"//.*", "", (ROOT / source).read_text())
    for seed in range(MUTANTS):
        choose = random.Random(seed).choice
        fault = fault_in(mutate(mutate(text, choose), choose), tmp_path)
        assert fault is None, f"seed {seed}, in {tmp_path}"
