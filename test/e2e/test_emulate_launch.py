"""emulate checks a launch against what the code object declares."""

import numpy as np
import pytest
from safetensors.numpy import save_file

LAUNCH = (
    "emulate b/gfx1201/softmax_elements.hsaco --kernel softmax_elements --grid 1"
    " --inputs in --outputs out"
)


@pytest.fixture(autouse=True)
def softmax(kernel_gen):
    """A kernel of 128 threads that takes a pointer and an i64, twice."""
    kernel_gen("softmax --cols 2047 --dtype f32 --arch gfx1201 -o b")
    save_file({name: np.zeros(2047, np.float32) for name in "xy"}, "in")


def test_a_block_of_another_shape_is_refused(kernel_gen):
    arguments = "--arg ptr:x --arg i64:0 --arg ptr:y --arg i64:0"
    assert "warning" not in kernel_gen(f"{LAUNCH} --block 128 {arguments}").stderr
    refused = kernel_gen(f"{LAUNCH} --block 64,2 {arguments}", status=2)
    assert "compiled for 128, 1, 1" in refused.stderr


def test_values_of_other_sizes_are_warned_of(kernel_gen):
    arguments = "--arg ptr:x --arg i32:0 --arg i32:0 --arg ptr:y --arg i64:0"
    assert "do not match" in kernel_gen(f"{LAUNCH} --block 128 {arguments}").stderr
