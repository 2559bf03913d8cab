"""Keys far below the peak still count, even where fp16 subnormals are flushed."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1201"])
def test_many_faint_keys_keep_their_weight(kernel_gen, arch):
    keys = 8192
    q = np.zeros((1, 1, 1, 64), np.float16)
    k = np.zeros((1, keys, 1, 64), np.float16)
    v = np.ones_like(k)
    # The last key, which is met first, scores 10 above the rest and has no value.
    q[..., 0], k[0, -1, 0, 0], v[0, -1] = 8, 10, 0
    save_file({"q": q, "k": k, "v": v}, "in")
    kernel_gen(
        f"attention --heads 1 --head-dim 64 --dtype fp16 --seqlen 1 --arch {arch} -o b"
    )
    kernel_gen("run b --inputs in --outputs out")
    faint = (keys - 1) * np.exp(-10)
    np.testing.assert_allclose(load_file("out")["out"], faint / (1 + faint), rtol=2e-3)
