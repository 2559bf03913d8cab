"""paged-attention and mla, called as a server would, against plain NumPy."""

import itertools
import json
import re

import kernelgen
import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from safetensors.numpy import load_file, save_file

LEAST, MOST = -(2**31), 2**31 - 1
WILD = [-1, LEAST, MOST, 2**24, 0]
TYPES = {"bf16": bfloat16, "fp16": np.float16, "fp8": float8_e4m3fn}
GROUPED = {"heads": 4, "kv_heads": 2, "head_dim": 64}
# A build takes seconds, so every test shares these.
PROBLEMS = {
    "vllm": {"arch": "gfx942", "page_size": 16, **GROUPED},
    "sglang": {"arch": "gfx1201", "page_size": 1, "dtype": "fp16", **GROUPED},
    "hybrid": {
        "arch": "gfx950",
        "page_size": 24,
        "kv_dtype": "fp8",
        "window": 250,
        "heads": 3,
        "kv_heads": 1,
        "head_dim": 64,
    },
    "mla": {"arch": "gfx942", "page_size": 64, "heads": 4, "scale": 1 / 24},
}
every_problem = pytest.mark.parametrize("name", PROBLEMS)


@pytest.fixture(scope="module")
def batch_of(tmp_path_factory):
    """Makes a Batch for the problem of that name."""
    cache, bundles = tmp_path_factory.mktemp("cache"), {}

    def make(name, keys, queries=1):
        if name not in bundles:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("KERNELGEN_CACHE", str(cache))
                kind = "mla" if name == "mla" else "paged-attention"
                bundles[name] = kernelgen.compile(kind, lse=True, **PROBLEMS[name])
        return Batch(bundles[name], PROBLEMS[name], keys, queries)

    return make


class Batch:
    """Sequences draw their full pages from a pool, and each has its own last page.

    The slots that no query sees are NaN, and their entries in the table are wild.
    """

    def __init__(self, bundle, problem, keys, queries):
        self.bundle, self.problem = bundle, problem
        self.random = np.random.default_rng(0)
        self.keys = np.array(keys, np.int32)
        self.starts = np.cumsum([0, *np.broadcast_to(queries, len(keys))], dtype="i4")
        size, pool = problem["page_size"], 600 // problem["page_size"]
        shuffled = self.random.permutation(pool + len(keys)).astype(np.int32)
        self.table = self.random.choice(WILD, (len(keys), max(keys) // size + 2))
        self.table = self.table.astype(np.int32)
        self.seen = np.zeros((len(shuffled), size), bool)
        self.used = np.zeros(self.table.shape, bool)
        for b, length in enumerate(keys):
            pages = self.random.choice(shuffled[:pool], length // size + 1)
            pages[-1] = shuffled[pool + b]
            page, slot = np.divmod(self.places(b), size)
            self.table[b, page], self.used[b, page] = pages[page], True
            self.seen[pages[page], slot] = True

        dtype, width = problem.get("dtype", "bf16"), problem.get("head_dim", 576)
        q = self.normal(self.starts[-1], problem["heads"], width) / 2
        self.tensors = {"q": q.astype(TYPES[dtype]), "block_table": self.table}
        self.tensors |= {"seq_lens": self.keys, "cu_seqlens_q": self.starts}
        head = (problem["kv_heads"], width) if "kv_heads" in problem else (width,)
        self.caches = ["k_cache", "v_cache"] if len(head) == 2 else ["kv_cache"]
        for name in self.caches:
            cache = self.normal(*self.seen.shape, *head)
            cache[~self.seen] = np.nan
            self.tensors[name] = cache.astype(TYPES[problem.get("kv_dtype", dtype)])
        if "kv_dtype" in problem:
            self.tensors |= {"k_scale": np.float32([0.75]), "v_scale": np.float32([3])}

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def places(self, b):
        """Those of the keys that any of a sequence's queries sees."""
        keys, queries = int(self.keys[b]), self.starts[b + 1] - self.starts[b]
        first = keys - queries + 1 - self.problem.get("window", keys)
        return np.arange(max(first, 0), keys if queries else 0)

    def run(self, **replaced):
        return self.bundle.run(**self.tensors | replaced)

    def expected(self):
        given = {name: x.astype(np.float32) for name, x in self.tensors.items()}
        if "kv_cache" in given:
            k = given["kv_cache"][:, :, None]
            v = k[..., :512]
        else:
            k, v = (given[f"{x}_cache"] * given.get(f"{x}_scale", 1) for x in "kv")
        tokens, heads, width = given["q"].shape
        q = given["q"].reshape(tokens, k.shape[2], -1, width)
        q = q * self.problem.get("scale", width**-0.5)
        out = np.zeros((*q.shape[:3], v.shape[-1]))
        lse = np.full(q.shape[:3], -np.inf)
        for b, (start, end) in enumerate(itertools.pairwise(self.starts)):
            places = self.places(b)
            page, slot = np.divmod(places, self.problem["page_size"])
            keys, values = (x[self.table[b, page], slot].swapaxes(0, 1) for x in (k, v))
            for row in range(start, end):
                after = self.keys[b] - (end - row) + 1
                first = after - self.problem.get("window", after)
                low, high = np.searchsorted(places, [first, after])
                if low < high:
                    weights = np.exp(q[row] @ keys[:, low:high].mT)
                    total = weights.sum(-1, keepdims=True, dtype=float)
                    out[row] = weights @ values[:, low:high] / total
                    lse[row] = np.log(total[..., 0])
        return out.reshape(tokens, heads, -1), lse.reshape(tokens, heads).T

    def check(self):
        """One key more or less among 600 moves the log-sum-exp by about 1e-3."""
        found, (out, lse) = self.run(), self.expected()
        np.testing.assert_allclose(
            found["lse"], lse, rtol=0, atol=1e-4, equal_nan=False
        )
        error = np.linalg.norm(found["out"].astype(float) - out, axis=-1)
        assert (error <= 1e-2 * np.linalg.norm(out, axis=-1)).all()
        return found


def assert_same_bits(found, expected):
    for name in "out", "lse":
        assert found[name].tobytes() == expected[name].tobytes(), name


# A batch's shapes choose its plan.
MIXED = {"keys": [300, 0, 97, 5, 410, 2, 64], "queries": [1, 0, 70, 5, 3, 4, 0]}
DRAFTS = {"keys": [241, 8, 600, 33], "queries": 8}
DECODE = {"keys": [255, 0, 1, 513, 64]}
every_plan = pytest.mark.parametrize(
    "lengths", [MIXED, DRAFTS, DECODE], ids=["mixed", "drafts", "decode"]
)


@every_problem
def test_every_length_to_600(batch_of, name):
    batch_of(name, np.random.default_rng(1).permutation(601)).check()


@pytest.mark.parametrize("name", ["vllm", "sglang", "hybrid"])
def test_a_lone_sequence_that_ends_about_the_edge_of_a_share(batch_of, name):
    for keys in 1, 63, 64, 65, 241, 255, 256, 257, 511, 512, 513:
        batch_of(name, [keys]).check()


def test_one_long_sequence_among_short_ones(batch_of):
    batch_of("vllm", [50] * 20 + [100_000] + [7] * 43).check()


@every_problem
@every_plan
def test_the_bits_depend_only_on_what_is_seen(batch_of, name, lengths):
    batch = batch_of(name, **lengths)
    first = batch.check()
    assert_same_bits(batch.run(), first)

    for cache in batch.caches:
        unseen = batch.tensors[cache][~batch.seen]
        batch.tensors[cache][~batch.seen] = batch.normal(*unseen.shape) * 50
    others = batch.random.integers(len(batch.seen), size=batch.table.shape, dtype="i4")
    table = np.where(batch.used, batch.table, others)
    assert_same_bits(batch.run(block_table=table), first)


@every_problem
@every_plan
def test_numbers_out_of_range_touch_nothing_outside(batch_of, name, lengths):
    """The emulator faults on any such access. The caches end at their last page."""
    batch = batch_of(name, **lengths)
    tokens, count = batch.starts[-1], len(batch.keys)
    for cache in batch.caches:
        batch.tensors[cache][~batch.seen] = 1
    last, capacity = len(batch.seen) - 1, 2 * batch.problem["page_size"]
    table = np.resize(np.int32([last + 1, *WILD, 1]), (count, 2))
    keys = np.resize(np.int32([MOST, -1, capacity + 1, LEAST, 2**30]), count)
    starts = batch.starts.copy()
    starts[[0, -1]] = LEAST, MOST
    found = batch.run(block_table=table, seq_lens=keys, cu_seqlens_q=starts)
    pages = np.where((table < 0) | (table > last), last, table)
    assert_same_bits(
        found, batch.run(block_table=pages, seq_lens=keys.clip(0, capacity))
    )

    for wild in batch.starts[::-1], [0, MOST, LEAST, tokens, -1, tokens + 1]:
        starts = np.resize(np.int32(wild), count + 1)
        found = batch.run(block_table=table, seq_lens=keys, cu_seqlens_q=starts)
        assert np.isfinite(found["out"].astype(np.float32)).all()


@every_problem
def test_no_pages_or_no_table_give_zeros(batch_of, name):
    batch = batch_of(name, **MIXED)
    no_pages = {cache: batch.tensors[cache][:0] for cache in batch.caches}
    for replaced in no_pages, {"block_table": batch.table[:, :0]}:
        found = batch.run(**replaced)
        assert not found["out"].any()
        assert np.isneginf(found["lse"]).all()


def in_memory(x, order):
    """The same array, with its axes in that order in memory."""
    return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))


@pytest.mark.parametrize("name", ["vllm", "sglang"])
@pytest.mark.parametrize("lengths", [MIXED, DECODE], ids=["mixed", "decode"])
def test_caches_as_servers_hold_them(batch_of, name, lengths):
    """The runtime copies no tensor to suit a kernel, so these are read by strides."""
    batch = batch_of(name, **lengths)
    expected = batch.run()
    k, v = batch.tensors["k_cache"], batch.tensors["v_cache"]
    for order in itertools.permutations(range(3)):
        beside = in_memory(np.concatenate([k, v], -1), (*order, 3))
        found = batch.run(k_cache=beside[..., :64], v_cache=beside[..., 64:])
        assert_same_bits(found, expected)

    # Pages of keys and of values take turns; and rows are slices of wider ones.
    turns = np.stack([k, v], 1)
    q = np.tile(batch.tensors["q"], (1, 2, 1))[:, :4]
    table = np.pad(batch.table, [(0, 0), (1, 2)])[:, 1:-2]
    found = batch.run(q=q, k_cache=turns[:, 0], v_cache=turns[:, 1], block_table=table)
    assert_same_bits(found, expected)


def test_a_latent_cache_may_be_one_layer_of_several(batch_of):
    batch = batch_of("mla", **DECODE)
    cache = batch.tensors["kv_cache"]
    for axis in 1, 2:
        layers = np.stack([np.full_like(cache, np.nan), cache], axis)
        assert_same_bits(
            batch.run(kv_cache=np.moveaxis(layers, axis, 0)[1]), batch.run()
        )


@pytest.mark.parametrize("name", ["vllm", "sglang", "mla"])
def test_a_cache_may_lie_across_a_multiple_of_4_gib(kernel_gen, batch_of, name):
    batch = batch_of(name, **MIXED)
    save_file(batch.tensors, "in")
    places = (
        f"--place {cache}={(i + 1 << 32) - batch.tensors[cache].nbytes // 32 * 16:#x}"
        for i, cache in enumerate(batch.caches)
    )
    kernel_gen(f"run {batch.bundle.path} --inputs in --outputs out {' '.join(places)}")
    assert_same_bits(load_file("out"), batch.run())


@every_problem
def test_the_workspace_depends_on_the_gpu_alone(batch_of, name):
    batch = batch_of(name, **DECODE)
    (target,) = json.loads((batch.bundle.path / "manifest.json").read_text())["targets"]
    sizes = [part["bytes"] for plan in target["plans"] for part in plan["workspace"]]
    assert set(re.findall(r"[a-z_]+\b(?!\()", " ".join(sizes))) == {"units"}
    # The emulator gives a call just the bytes that it asks for.
    wide = np.pad(batch.table, [(0, 0), (0, 100_000)], constant_values=MOST)
    assert_same_bits(batch.run(block_table=wide), batch.run())


def every_other(x):
    return np.repeat(x, 2, -1)[..., ::2]


def odd_rows(x):
    return np.concatenate([x, x[..., :1]], -1)[..., :-1]


@pytest.mark.parametrize(
    ("name", "tensor", "error", "spoil"),
    [
        ("vllm", "q", TypeError, lambda x: x.astype(np.float16)),
        ("vllm", "k_cache", TypeError, lambda x: x.astype(float8_e4m3fn)),
        ("vllm", "block_table", TypeError, lambda x: x.astype(np.int64)),
        ("vllm", "seq_lens", TypeError, lambda x: x.astype(np.uint32)),
        ("vllm", "cu_seqlens_q", TypeError, lambda x: x.astype(np.int64)),
        ("hybrid", "v_cache", TypeError, lambda x: x.view(np.uint8)),
        ("hybrid", "k_cache", TypeError, lambda x: x.view("float8_e4m3fnuz")),
        ("hybrid", "k_scale", ValueError, lambda x: None),
        ("mla", "kv_cache", TypeError, lambda x: x.astype(np.float16)),
        ("vllm", "q", ValueError, odd_rows),
        ("vllm", "k_cache", ValueError, every_other),
        ("vllm", "k_cache", ValueError, lambda x: x[::-1]),
        ("vllm", "v_cache", ValueError, odd_rows),
        ("vllm", "block_table", ValueError, every_other),
        ("vllm", "seq_lens", ValueError, every_other),
        ("mla", "kv_cache", ValueError, odd_rows),
        ("vllm", "k_cache", ValueError, lambda x: x[:, :8]),
        ("vllm", "v_cache", ValueError, lambda x: x[1:]),
        ("vllm", "cu_seqlens_q", ValueError, lambda x: x[:-1]),
        ("mla", "q", ValueError, lambda x: x[..., :512]),
    ],
)
def test_a_refusal_names_the_tensor(batch_of, name, tensor, error, spoil):
    batch = batch_of(name, **DECODE)
    with pytest.raises(error, match=f"'{tensor}'"):
        batch.run(**{tensor: spoil(batch.tensors[tensor])})
