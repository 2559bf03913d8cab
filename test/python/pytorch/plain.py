"""Test data, and what the kernels compute in plain PyTorch on the CPU."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from formats import as_activations, as_weights

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
needs_emulator = pytest.mark.skipif(HAS_GPU, reason="it is for machines with no GPU")

HIDDEN, INTER, EXPERTS, TOPK = 256, 128, 4, 2
HEADS, KV_HEADS = 4, 2


def skip_unless_multiplied(weights):
    if "fnuz" in weights and HAS_GPU:
        arch = torch.cuda.get_device_properties(DEVICE).gcnArchName
        if not arch.startswith("gfx942"):
            pytest.skip("only gfx942 multiplies FNUZ")


def randn(*shape, dtype=torch.bfloat16, scale=1.0):
    return (torch.randn(shape) * scale).to(DEVICE, dtype)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def exact(tensor):
    return tensor.detach().cpu().double()


def assert_rows_close(actual, expected, most=1e-2):
    """Each row's error is relative to its own norm, so a zero row must be exact."""
    assert actual.shape == expected.shape
    actual, expected = exact(actual), exact(expected)
    norms = expected.norm(dim=-1).clamp_min(1e-300)
    assert ((actual - expected).norm(dim=-1) / norms).max() <= most


def from_numpy(array):
    name = array.dtype.name.replace("float8_e8m0fnu", "uint8")
    bits = torch.from_numpy(np.ascontiguousarray(array).view(np.uint8))
    return bits.view(getattr(torch, name)).to(DEVICE)


def padded(x, elements=128):
    """The same values, in rows that NaN, or all bits set, follows."""
    shape = *x.shape[:-1], (x.shape[-1] + elements) * x.itemsize
    wide = torch.full(shape, 255, dtype=torch.uint8, device=x.device).view(x.dtype)
    return wide[..., : x.shape[-1]].copy_(x)


def routing(tokens, experts=EXPERTS):
    weights, ids = torch.rand(tokens, experts).topk(TOPK)
    return {"topk_ids": ids.int().to(DEVICE), "topk_weights": weights.to(DEVICE)}


class Layer:
    """`tensors` are what a call takes; `w1` and `w2` are what they stand for."""

    def __init__(self, weights="plain", tokens=5, experts=EXPERTS, biases=False):
        self.weights = weights
        self.tensors = {"x": randn(tokens, HIDDEN)} | routing(tokens)
        for name, rows, cols in [("w1", 2 * INTER, HIDDEN), ("w2", HIDDEN, INTER)]:
            values = torch.randn(experts, rows, cols).numpy() * cols**-0.5
            stored, meant = as_weights(weights, name, values)
            self.tensors |= {key: from_numpy(each) for key, each in stored.items()}
            setattr(self, name, torch.from_numpy(meant))
            if biases:
                self.tensors[f"{name}_bias"] = randn(experts, rows, scale=0.5)

    def product(self, name, expert, row):
        row = torch.from_numpy(as_activations(self.weights, row[None].numpy()))[0]
        bias = self.tensors.get(f"{name}_bias")
        out = getattr(self, name)[expert] @ row
        return out if bias is None else out + exact(bias[expert])

    def expected(self, gate=None, places=None, shared=(), on_input=False):
        gate = gate or gated(F.silu)
        x, ids = exact(self.tensors["x"]), self.tensors["topk_ids"].tolist()
        out = torch.zeros_like(x)
        for token, weights in enumerate(self.tensors["topk_weights"].tolist()):
            slots = zip(ids[token], weights, strict=True)
            for expert, weight in [*slots, *((each, 1) for each in shared)]:
                if (place := places[expert] if places else expert) >= 0:
                    before, after = (weight, 1) if on_input else (1, weight)
                    hidden = gate(self.product("w1", place, x[token]) * before)
                    out[token] += self.product("w2", place, hidden) * after
        return out


def gated(activation):
    return lambda sums: activation(sums[:INTER]) * sums[INTER:]


def gpt_oss_gate(sums, limit=7):
    gate, up = sums[::2].clamp(max=limit), sums[1::2].clamp(-limit, limit)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


def heads(*rows, keys=None, width=64):
    key_rows = rows if keys is None else (*rows[:-1], keys)
    k, v = (randn(*key_rows, KV_HEADS, width) for _ in "kv")
    return randn(*rows, HEADS, width), k, v


def attention(q, k, v, causal=False, window=0, scale=None, sinks=None):
    """Of [..., S, H, D]. Returns the output and the log-sum-exp."""
    q, k, v = (exact(x).transpose(-3, -2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[-2:]
    back = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    if causal:
        scores.masked_fill_((back < 0) | (back >= (window or keys)), -math.inf)
    lse = scores.logsumexp(-1)
    if sinks is not None:
        lse = lse.logaddexp(exact(sinks)[:, None])
    weights = (scores - lse[..., None]).exp().nan_to_num()
    return (weights @ v).transpose(-3, -2), lse


def packed_attention(q, k, v, starts_q, starts_k, **options):
    parts = (
        x.tensor_split(starts.tolist()[1:-1])
        for x, starts in [(q, starts_q), (k, starts_k), (v, starts_k)]
    )
    results = [attention(*each, **options) for each in zip(*parts, strict=True)]
    outs, lses = zip(*results, strict=True)
    return torch.cat(outs), torch.cat(lses, -1)


def int8_weights(n=72, k=256):
    weight = torch.randint(-127, 128, (n, k), dtype=torch.int8).to(DEVICE)
    return weight, (torch.rand(n).to(DEVICE) + 0.5) / 1000


def int8_linear(x, weight, scale, bias=None):
    x = exact(x)
    step = x.abs().amax(-1, keepdim=True) / 127
    out = (x / step).round() @ exact(weight).T * step * exact(scale).flatten()
    return out if bias is None else out + exact(bias)
