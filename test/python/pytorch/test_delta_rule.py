"""Linear attention, against Transformers' own token-by-token code and layers."""

import itertools

import kernelgen.torch as kg
import pytest
import torch
from transformers import KimiLinearConfig, Qwen3_5TextConfig
from transformers.models.kimi_linear import modeling_kimi_linear as kimi
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

WIDTH = 32


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def error(ours, exact):
    return ((ours.float() - exact).norm() / exact.norm()).item()


def tokens_of(count, strongest):
    q, k = torch.randn(2, count, 1, WIDTH).bfloat16()
    v = torch.randn(count, 2, WIDTH).bfloat16()
    return q, k, v, -strongest * torch.rand(count, 2), torch.rand(count, 2)


def token_by_token(inputs, state):
    q, k, *others = (x.float()[None] for x in inputs)
    out, state = qwen.torch_recurrent_gated_delta_rule(
        q.repeat(1, 1, 2, 1),
        k.repeat(1, 1, 2, 1),
        *others,
        initial_state=state[None].clone(),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    return out[0], state[0]


def run(inputs, starts, slots, state):
    return kg.delta_rule(
        *inputs, integers(*starts), integers(*slots), state, l2norm=True
    )


@pytest.mark.parametrize("strongest", [0, 0.1, 1e4])
def test_a_long_prompt_neither_drifts_nor_overflows(strongest):
    inputs, state = tokens_of(2000, strongest), torch.randn(1, 2, WIDTH, WIDTH)
    expected, after = token_by_token(inputs, state[0])
    out = run(inputs, [0, 2000], [0], state)
    assert error(out[-100:], expected[-100:]) < 0.006
    assert error(state[0], after) < 0.006


def test_a_prompt_may_be_cut_anywhere():
    inputs, first = tokens_of(90, 0.1), torch.randn(1, 2, WIDTH, WIDTH)
    whole, cut = first.clone(), first.clone()
    expected = run(inputs, [0, 90], [0], whole)
    parts = [
        run([x[start:end].clone() for x in inputs], [0, end - start], [0], cut)
        for start, end in itertools.pairwise([0, 37, 85, 86, 90])
    ]
    assert error(torch.cat(parts), expected.float()) < 0.006
    assert error(cut, whole) < 0.006


@pytest.mark.parametrize(
    "starts", [[0, 60, 20, 500], [-7, 30, 2**31 - 1, -(2**31)], [40, 40, 0, 60]]
)
def test_wrong_starts_and_slots_reach_no_other_slot(starts):
    """The emulator faults on any access outside a tensor."""
    state = torch.randn(3, 2, WIDTH, WIDTH)
    before = state.clone()
    run(tokens_of(60, 0.1), starts, [1, 3, -(2**31)], state)
    assert state[[0, 2]].equal(before[[0, 2]])


def qwen_layer():
    config = Qwen3_5TextConfig(
        hidden_size=64,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        linear_key_head_dim=WIDTH,
        linear_value_head_dim=WIDTH,
    )
    layer = qwen.Qwen3_5GatedDeltaNet(config, 0)

    def project(x):
        parts = layer.in_proj_qkv, layer.in_proj_a, layer.in_proj_b, layer.in_proj_z
        return [part(x) for part in parts]

    return layer, project, layer, layer.norm, layer.out_proj, {}


def kimi_layer():
    config = KimiLinearConfig(hidden_size=64, linear_num_heads=2, linear_head_dim=WIDTH)
    layer = kimi.KimiLinearDeltaAttention(config, 0)
    gate = layer.forget_gate

    def project(x):
        qkv = torch.cat([layer.q_proj(x), layer.k_proj(x), layer.v_proj(x)], 1)
        decays = gate.f_b_proj(gate.f_a_proj(x)).unflatten(1, (2, -1))
        return qkv, decays, layer.b_proj(x), layer.g_b_proj(layer.g_a_proj(x))

    options = {"channel_decay": True, "norm_gate": "sigmoid"}
    return layer, project, gate, layer.o_norm, layer.o_proj, options


@pytest.mark.parametrize("make", [qwen_layer, kimi_layer])
@torch.no_grad()
def test_two_calls_make_the_layer_of_a_model(make):
    layer, project, gate, norm, finish, options = make()
    gate.A_log.uniform_(-2, 1)
    gate.dt_bias.uniform_(-3, 0)
    norm.weight.uniform_(0.5, 1.5)
    x = torch.randn(2, 41, 64)
    expected = layer(x)
    taps = layer.conv1d.weight[:, 0].T.contiguous().bfloat16()
    windows = torch.full((3, 3, taps.shape[1]), torch.nan).bfloat16()
    states = torch.full((3, 2, WIDTH, WIDTH), torch.nan)

    def step(rows, starts, fresh):
        qkv, g, beta, z = (part.bfloat16() for part in project(torch.cat(rows)))
        batch, fresh = (integers(*starts), integers(2, 0)), integers(*fresh)
        heads = kg.causal_conv(qkv, taps, *batch, windows, fresh=fresh).unflatten(
            1, (-1, WIDTH)
        )
        out = kg.delta_rule(
            *heads[:, :-2].chunk(2, 1),
            heads[:, -2:],
            g,
            beta,
            *batch,
            states,
            fresh=fresh,
            a_log=gate.A_log.flatten(),
            dt_bias=gate.dt_bias,
            z=z.unflatten(1, (2, -1)),
            norm_weight=norm.weight.bfloat16(),
            eps=norm.variance_epsilon,
            l2norm=True,
            **options,
        )
        return finish(out.flatten(1).float())

    first = step([x[0, :40], x[1, :2]], [0, 40, 42], [1, 1])
    second = step([x[0, 40:], x[1, 2:]], [0, 1, 40], [0, 0])
    assert error(torch.cat([first[:40], second[:1]]), expected[0]) < 0.012
    assert error(torch.cat([first[40:], second[1:]]), expected[1]) < 0.012
