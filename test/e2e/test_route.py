"""The router, alone and at the front of a layer, against NumPy."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

# One for each width of wave.
each_wave = pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])


@dataclass(frozen=True)
class Router:
    experts: int
    topk: int
    scoring: str = "softmax"
    renormalize: bool = True
    bias: bool = False
    groups: int = 1
    top_groups: int = 1
    scale: float = 1

    def __str__(self):
        return (
            f"--experts {self.experts} --topk {self.topk} --scoring {self.scoring} "
            f"--groups {self.groups} --top-groups {self.top_groups} "
            f"--route-scale {self.scale}"
            + " --no-renormalize" * (not self.renormalize)
            + " --router-bias" * self.bias
        )

    def inputs(self, logits, bias):
        given = {"router_logits": logits} | ({"router_bias": bias} if self.bias else {})
        return {name: np.array(x, np.float32) for name, x in given.items()}

    def answer(self, logits, bias):
        def best_first(merits):
            return np.argsort(-merits, axis=1, kind="stable")

        scores = np.exp(logits.astype(np.float64))
        is_softmax = self.scoring == "softmax"
        scores /= scores.sum(1, keepdims=True) if is_softmax else 1 + scores
        merits = scores + bias * self.bias
        members = np.sort(merits.reshape(len(logits), self.groups, -1))
        dropped = best_first(members[..., -1 - self.bias :].sum(2)).argsort(1)
        dropped = (dropped >= self.top_groups).repeat(members.shape[2], axis=1)
        ids = best_first(np.where(dropped, -np.inf, merits))[:, : self.topk]
        weights = np.take_along_axis(scores, ids, 1)
        if self.renormalize:
            weights /= weights.sum(1, keepdims=True)
        return ids.astype(np.int32), (weights * self.scale).astype(np.float32)


def run(kernel_gen, inputs):
    save_file(inputs, "in")
    kernel_gen("run out --inputs in --outputs result")
    return load_file("result")


def route(kernel_gen, arch, router, logits, bias=None):
    kernel_gen(f"route {router} --arch {arch} -o out")
    outputs = run(kernel_gen, router.inputs(logits, bias))
    return outputs["topk_ids"], outputs["topk_weights"]


def with_ties(router, tokens):
    """Rows draw from ever more values: in the first, all experts tie."""
    random = np.random.default_rng(0)
    values = random.standard_normal(1 << 12).astype(np.float32)
    counts = np.minimum(np.arange(1, tokens + 1) ** 3, len(values))[:, None]
    logits = values[random.integers(0, counts, (tokens, router.experts))]
    return logits, random.choice(values[:3] / 8, router.experts)


DEEPSEEK = Router(256, 8, "sigmoid", True, True, 8, 4, 2.5)
ROUTERS = {
    "mixtral": Router(8, 2),
    "qwen3": Router(128, 8),
    "deepseek-v2": Router(160, 6, "softmax", False, False, 8, 3, 16),
    "deepseek-v3": DEEPSEEK,
    "kimi-k2": Router(384, 8, "sigmoid", bias=True, scale=2.827),
    "llama-4": Router(16, 1, "sigmoid", renormalize=False),
    "one-expert": Router(1, 1),
    "every-expert": Router(7, 7),
    "odd-groups": Router(21, 6, "softmax", True, True, 7, 2),
    "groups-of-one": Router(6, 2, groups=6, top_groups=3),
    "five-groups": Router(160, 32, "sigmoid", True, True, 5, 1),
    "several-waves": Router(4095, 3, "sigmoid", True, True, 63, 2),
}


@each_wave
@pytest.mark.parametrize("name", ROUTERS)
def test_the_best_come_first_and_ties_go_to_the_lower_id(kernel_gen, arch, name):
    router = ROUTERS[name]
    logits, bias = with_ties(router, 67)
    ids, weights = route(kernel_gen, arch, router, logits, bias)
    expected_ids, expected_weights = router.answer(logits, bias)
    np.testing.assert_array_equal(ids, expected_ids)
    np.testing.assert_allclose(weights, expected_weights, rtol=2e-6)


@each_wave
@pytest.mark.parametrize("router", [Router(8, 4), ROUTERS["odd-groups"], DEEPSEEK])
def test_a_row_of_nan_gets_distinct_experts_and_harms_no_other(
    kernel_gen, arch, router
):
    logits, bias = with_ties(router, 9)
    expected_ids, expected_weights = router.answer(logits, bias)
    logits[4], expected_ids[4] = np.nan, range(router.topk)
    ids, weights = route(kernel_gen, arch, router, logits, bias)
    np.testing.assert_array_equal(ids, expected_ids)
    others = np.arange(9) != 4
    np.testing.assert_allclose(weights[others], expected_weights[others], rtol=2e-6)


@each_wave
def test_every_kind_of_number_has_its_place(kernel_gen, arch):
    logits = [[np.nan, -np.inf, -0.0, 0.0, -1e-45, np.inf, -np.nan, 1e-45, 3e38]]
    ids, _ = route(kernel_gen, arch, Router(9, 9, "sigmoid"), logits)
    assert ids.tolist() == [[5, 8, 7, 2, 3, 4, 1, 0, 6]]


@each_wave
def test_a_dropped_group_does_not_count_as_zero(kernel_gen, arch):
    router = Router(4, 2, "sigmoid", bias=True, groups=2)
    ids, weights = route(kernel_gen, arch, router, [[0] * 4], [-1, -1, -2, -2])
    assert (ids.tolist(), weights.tolist()) == ([[0, 1]], [[0.5, 0.5]])


@each_wave
def test_a_bias_does_not_swallow_small_weights(kernel_gen, arch):
    router = Router(4, 2, "sigmoid", bias=True)
    logits = [[-17, -18, -30, -30], [-np.inf] * 4]
    ids, weights = route(kernel_gen, arch, router, logits, [12, 12, 0, 0])
    assert ids.tolist() == [[0, 1], [0, 1]]
    np.testing.assert_allclose(weights, [[0.7310586, 0.2689414], [0, 0]], rtol=1e-5)


SMALL = Router(12, 3, "sigmoid", True, True, 4, 2, 2.5)
LAYER = f"moe {SMALL} --hidden 64 --inter 32 --tile 16x64x32"


def layer_inputs(held):
    random = np.random.default_rng(1)
    shapes = {"x": (37, 64), "w1": (held, 64, 64), "w2": (held, 64, 32)}
    return {
        name: (random.standard_normal(shape) / 4).astype(bfloat16)
        for name, shape in shapes.items()
    }


def assert_is_layer(out, tensors, places, weights):
    """A place that is out of range adds nothing."""
    x, w1, w2 = (tensors[name].astype(np.float64) for name in ("x", "w1", "w2"))
    gate, up = np.split(np.einsum("th,eih->tei", x, w1), 2, axis=2)
    each = np.einsum("tei,ehi->teh", gate / (1 + np.exp(-gate)) * up, w2)
    shares = ((places[..., None] == np.arange(len(w1))) * weights[..., None]).sum(1)
    expected = np.einsum("teh,te->th", each, shares)
    errors = np.linalg.norm(out.astype(np.float64) - expected, axis=1)
    assert (errors <= 0.01 * np.linalg.norm(expected, axis=1)).all()


@each_wave
@pytest.mark.parametrize(("shared", "local"), [(0, 0), (2, 0), (0, 5), (2, 5)])
def test_a_layer_takes_logits_or_ids(kernel_gen, arch, shared, local):
    flags = f"--shared-experts {shared}" + f" --local-experts {local}" * bool(local)
    kernel_gen(f"{LAYER} {flags} --arch {arch} -o out")
    tensors = layer_inputs(local or 12 + shared)
    places = np.arange(12 + shared)
    if local:
        places = np.int32([3, -1, 0, 5, 99, 1, -7, 4, -1, 2, -1, 2**31 - 1, 1, -1])
        places = tensors["expert_map"] = places[: 12 + shared]

    def check(given, ids, weights):
        routed = np.where((ids >= 0) & (ids < 12), places[ids.clip(0, 11)], -1)
        assert_is_layer(
            run(kernel_gen, tensors | given)["out"],
            tensors,
            np.hstack([routed, np.tile(places[12:], (37, 1))]),
            np.hstack([weights, np.ones((37, shared))]),
        )

    logits, bias = with_ties(SMALL, 37)
    ids, weights = SMALL.answer(logits, bias)
    check(SMALL.inputs(logits, bias), ids, weights)
    # 12 is no routed expert, though the first shared one has that number.
    ids[:4, 0] = -1, 12, 13, 99
    check({"topk_ids": ids, "topk_weights": weights}, ids, weights)


def test_a_plain_layer_that_is_given_ids_does_not_launch_the_router(kernel_gen):
    kernel_gen(f"{LAYER} --arch gfx942 -o out")
    (plan,) = json.loads(Path("out/manifest.json").read_text())["targets"][0]["plans"]
    (launch,) = (each for each in plan["launches"] if "route" in each["kernel"])
    assert launch["grid"][0].startswith("has_router_logits * ")
