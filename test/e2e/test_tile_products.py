"""Users' streams and products, in forms that no built-in kernel has."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tile_program import Program, Tile, Value, whole_numbers

WMMA_SUMS = Tile("f32", "c0 c1 c2", "r0 r1 r2 r3 c3", "c4 r4")
MFMA_SUMS = Tile("f32", "c0 c1", "r0 r1 r2 r3 c2 c3", "c4 r4")
SUMS = {
    "gfx942": MFMA_SUMS,
    "gfx950": MFMA_SUMS,
    "gfx1151": WMMA_SUMS,
    "gfx1201": WMMA_SUMS,
    "gfx1250": WMMA_SUMS,
}
RINGS = [
    ("gfx942", 1),
    ("gfx942", 2),
    ("gfx950", 2),
    ("gfx950", 4),
    ("gfx1151", 1),
    ("gfx1201", 1),
    ("gfx1201", 2),
    ("gfx1250", 2),
    ("gfx1250", 3),
    ("gfx1250", 4),
]
SHARED = "!kg.shared<32x32xbf16>"


@pytest.fixture
def random():
    return np.random.default_rng(7)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32).T


def stream(p, steps, slots, a, b, row=0):
    """Sums the products of 32x32 tiles of `a` and `b`, from column 0 forward."""
    sums = SUMS[p.arch]
    p += f"%sum = kg.stream {steps} slots {slots} carrying({p.zeros(sums)} : {sums})"
    p += "fetch { ^bb0(%step: i32):"
    col = p.arith("muli", Value("%step", "i32"), 32)
    p += f"""
      %left = kg.fetch {p.place(a, row, col)} -> {SHARED}
      %right = kg.fetch {p.place(b, 0, col)} -> {SHARED}
      kg.yield %left, %right : {SHARED}, {SHARED}
    }} compute {{
    ^bb0(%step: i32, %left: {SHARED}, %right: {SHARED}, %so_far: {sums}):
      %next = kg.mma %left, %right, %so_far : {SHARED}, {SHARED}, {sums}
      kg.yield %next : {sums}
    }} -> {sums}"""
    return Value("%sum", sums)


@pytest.mark.parametrize(("arch", "slots"), RINGS)
def test_any_number_of_steps_with_a_partial_last_tile(kernel_gen, random, arch, slots):
    depth = 9 * 32 + 8
    p = Program(kernel_gen, arch)
    a, b = p.matrix("a", "bf16", 32, depth), p.matrix("b", "bf16", 27, depth)
    steps = p.load(p.matrix("steps", "i32", 1, 1), "i32")
    p.store(stream(p, steps, slots, a, b), p.matrix("y", "f32", 32, 27))
    p.compile()

    a, b = (whole_numbers(random, "bf16", rows, depth) for rows in (32, 27))
    # The tenth tile is partial, and the eleventh lies wholly outside.
    for steps in (-1, 0, 1, 2, 3, 4, 9, 10, 11):
        y = p.run(a=a, b=b, steps=np.full((1, 1), steps, np.int32))["y"]
        used = max(steps, 0) * 32
        assert_array_equal(y, product(a[:, :used], b[:, :used]), f"{steps} steps")


@pytest.mark.parametrize(("arch", "slots"), RINGS)
def test_a_stream_in_a_loop_over_run_time_sizes(kernel_gen, random, arch, slots):
    p = Program(kernel_gen, arch)
    a, b = p.matrix("a", "bf16", "m", "k"), p.matrix("b", "bf16", 32, "k")
    y, row = p.matrix("y", "f32", "m", 32), Value("%row", "i32")
    p += f"scf.for {row} = {p.number(0)} to {p.number('m')} step {p.number(32)}"
    p += ": i32 {"
    p.store(stream(p, p.number("ceildiv(k, 32)"), slots, a, b, row), y, row)
    p += "}"
    p.compile()

    for m, k in [(100, 8), (33, 64), (70, 200)]:
        a, b = (whole_numbers(random, "bf16", rows, k) for rows in (m, 32))
        assert_array_equal(p.run(a=a, b=b)["y"], product(a, b), f"{m}x{k}")


@pytest.mark.parametrize("rows", [50, "rows"])
@pytest.mark.parametrize(
    ("arch", "flags"),
    [(arch, "") for arch in SUMS]
    + [("gfx1250", "--no-hoist-descriptors"), ("gfx1250", "--no-pin-sgprs")],
)
def test_a_stream_gathers_rows(kernel_gen, random, arch, flags, rows):
    p = Program(kernel_gen, arch)
    a, b = p.matrix("a", "bf16", rows, 104), p.matrix("b", "bf16", 32, 104)
    ids = p.read("ids", SUMS[arch].of("i32").collapsed(1))
    p.store(stream(p, p.number(4), 2, a, b, ids), p.matrix("y", "f32", 21, 32))
    p.compile(flags)

    a, b = (whole_numbers(random, "bf16", count, 104) for count in (50, 32))
    ids = np.full((32, 1), 50, np.int32)
    ids[:21, 0] = np.sort(random.permutation(50)[:21])
    assert_array_equal(p.run(a=a, b=b, ids=ids)["y"], product(a[ids[:21, 0]], b))


@pytest.mark.parametrize("element", ["bf16", "f16"])
@pytest.mark.parametrize("b_is_shared", [False, True])
@pytest.mark.parametrize(
    ("arch", "registers", "lanes"),
    [
        ("gfx942", "c0 c1 c2", "c3 c4"),
        ("gfx942", "c4 c1 c3", "c2 c0"),
        ("gfx950", "c4 c1 c3", "c2 c0"),
        ("gfx1151", "c4 c1 c3 c2 c0", "_"),
        ("gfx1201", "c0 c1 c2 c4", "c3"),
        ("gfx1201", "c4 c1 c3 c2", "c0"),
        ("gfx1250", "c0 c1 c2 c4", "c3"),
        ("gfx1250", "c4 c1 c3 c2", "c0"),
    ],
)
def test_mma_on_registers(
    kernel_gen, random, arch, registers, lanes, b_is_shared, element
):
    """Threads may hold K in any order, if both operands agree."""
    p, sums = Program(kernel_gen, arch), SUMS[arch]
    a = p.read("a", Tile(element, registers, f"r0 r1 r2 r3 {lanes}", "_ r4"))
    # On gfx11 the two halves of a wave take turns at the rows of a result.
    rows = "r3 r0 r1 r2" if lanes == "_" else "r0 r1 r2 r3"
    b = p.read("b", Tile(element, registers, f"{rows} {lanes}", "r4 _"))
    if b_is_shared:
        shared = f"!kg.shared<32x32x{element}>"
        held, b = b, p.value(f"kg.alloc : {shared}", shared)
        p.store(held, b)
        p += "kg.barrier"
    op = f"kg.mma {a}, {b}, {p.read('c', sums)} : {a.type}, {b.type}, {sums}"
    p.write("y", p.value(op, sums))
    p.compile()

    a, b, c = (
        whole_numbers(random, kind, 32, 32) for kind in (element, element, "f32")
    )
    assert_array_equal(p.run(a=a, b=b, c=c)["y"], c + product(a, b))
