"""The operators under autograd, torch.compile, streams and graphs."""

import kernelgen.torch as kg
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from . import plain
from .plain import Layer, integers, needs_gpu, randn


def moe_arguments(rows):
    tensors = Layer(tokens=rows).tensors
    return [tensors[name] for name in ("x", "w1", "w2", "topk_ids", "topk_weights")]


def packed_arguments(rows):
    starts = integers([0, 2, rows])
    return [*plain.heads(rows), starts, starts.clone(), randn(4, dtype=torch.float32)]


# For each operator, its tensors with a given number of rows, and its keywords.
CALLS = {
    "softmax": (lambda rows: [randn(rows, 100, dtype=torch.float32)], {}),
    "route": (lambda rows: [randn(rows, 16, dtype=torch.float32)], {"topk": 3}),
    "align": (
        lambda rows: [plain.routing(rows)["topk_ids"]],
        {"experts": 4, "block": 4},
    ),
    "moe": (moe_arguments, {}),
    "attention": (lambda rows: [*plain.heads(1, rows)], {"causal": True}),
    "attention_with_lse": (packed_arguments, {"causal": True, "window": 4}),
    "int8_linear": (lambda rows: [randn(rows, 256), *plain.int8_weights()], {}),
}


def everything(inputs):
    return {name: getattr(kg, name)(*inputs[name], **CALLS[name][1]) for name in CALLS}


def inputs_of(rows):
    return {name: make(rows) for name, (make, _) in CALLS.items()}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    make, keywords = CALLS[name]
    torch.library.opcheck(getattr(torch.ops.kernelgen, name).default, make(5), keywords)


def test_one_graph_serves_every_size():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend=counter)
    for rows in (7, 19):
        inputs = inputs_of(rows)
        assert_same(compiled(inputs), everything(inputs))
    assert counter.frame_count == 1


def test_inductor():
    """On a GPU, the third call replays a graph that Inductor has captured."""
    mode = "reduce-overhead" if plain.HAS_GPU else None
    compiled = torch.compile(everything, fullgraph=True, mode=mode)
    for _ in range(3):
        inputs = inputs_of(7)
        assert_same(compiled(inputs), everything(inputs))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_tracers_see_the_operator():
    x, y = (randn(2, 100, dtype=torch.float32) for _ in "xy")
    assert_same(make_fx(lambda x: kg.softmax(x))(x)(y), kg.softmax(y))
    assert_same(torch.vmap(kg.softmax)(torch.stack([x, y]))[1], kg.softmax(y))
    assert kg.softmax(x.to("meta")).shape == x.shape


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"align"}))
def test_a_backward_raises(name):
    make, keywords = CALLS[name]
    first, *others = make(5)
    first.requires_grad_()
    for function in (getattr(kg, name), getattr(torch.ops.kernelgen, name)):
        outputs = tree_leaves(function(first, *others, **keywords))
        with pytest.raises(NotImplementedError, match=f"{name} is forward only"):
            outputs[-1].sum().backward()
    with torch.no_grad():
        assert_same(tree_leaves(getattr(kg, name)(first, *others, **keywords)), outputs)


def test_a_compiled_forward_runs_and_its_backward_raises():
    x, w1, *others = moe_arguments(5)
    w1 = torch.nn.Parameter(w1)
    compiled = torch.compile(
        lambda: kg.moe(x, w1, *others), fullgraph=True, backend="aot_eager"
    )
    out = compiled()
    assert_same(out, kg.moe(x, w1, *others))
    with pytest.raises(NotImplementedError, match="moe is forward only"):
        out.sum().backward()


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_tangent_raises():
    x = randn(2, 100, dtype=torch.float32)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        kg.softmax(forward_ad.make_dual(x, torch.ones_like(x)))


def overwrite(inputs, values):
    for tensor, value in zip(tree_leaves(inputs), tree_leaves(values), strict=True):
        tensor.copy_(value)


@needs_gpu
def test_kernels_wait_their_turn_on_a_side_stream():
    inputs, later = inputs_of(7), inputs_of(7)
    expected = everything(later)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # Fills this stream's pool, as a new allocation might wait for the GPU.
        everything(inputs)
        torch.cuda._sleep(10**8)
        overwrite(inputs, later)
        outputs = everything(inputs)
    torch.cuda.synchronize()
    assert_same(outputs, expected)


@needs_gpu
def test_a_graph_replays_with_new_contents():
    everything(inputs_of(3))
    inputs, graph = inputs_of(33), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = everything(inputs)
    for _ in range(3):
        overwrite(inputs, inputs_of(33))
        graph.replay()
        assert_same(outputs, everything(inputs))
