"""Hybrid models in vLLM's CPU build, against Transformers in f32."""

import functools
import itertools

import kernelgen
import models
import pytest
import torch
from kernelgen import _command
from kernelgen.serving import _card
from models import assert_as_near, errors, generate, report_of
from transformers import AutoConfig, AutoModelForCausalLM

ALONE = "emulate=gfx942,unchecked,recurrence"
# The first takes three steps. The last starts from one token, in a mixed batch.
PROMPTS = models.prompts(110, 3, 40, 1)
SIZES = models.SIZES | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    # A block of 32 tokens then has room for a state.
    "num_key_value_heads": 4,
}
FAMILIES = {
    "qwen3_5_text": {},
    "qwen3_next": models.EXPERTS
    | {"num_experts": 2, "shared_expert_intermediate_size": 128},
}
engine = functools.partial(models.engine, mamba_ssm_cache_dtype="float32")


def save(family, folder, seed=0):
    """Decays are slow, so that a wrong state shows for many tokens."""
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, tensor in model.state_dict().items():
        if name.endswith(("A_log", "dt_bias")):
            tensor.uniform_(-3, -1)
        elif "conv1d" in name:
            tensor.normal_(0, 0.5)
        elif tensor.dim() == 1:
            tensor += torch.randn(tensor.shape) * 0.1
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return functools.cache(lambda name: save(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def folder(tiny):
    return tiny("qwen3_5_text")


@functools.cache
def theirs(folder):
    """Transformers' own error in bf16. vLLM's CPU kernels refuse such narrow heads."""
    exact, tokens = models.in_f32(folder), torch.tensor(PROMPTS[:1])
    with torch.no_grad():
        wanted = exact(tokens).logits[0].log_softmax(-1)
        rounded = exact.bfloat16()(tokens).logits[0].float().log_softmax(-1)
    found = (rounded - wanted).square().mean(-1).sqrt()
    assert found.median() < 0.03, "that would excuse a wrong kernel"
    return found


def outcomes(model):
    entries = model.kernelgen_report.entries
    return [entry.is_taken for entry in entries if entry.part == "recurrence"]


def check(llm, folder, prompts=PROMPTS, tokens=6):
    assert all(each == [True, True] for each in llm.apply_model(outcomes))
    results = generate(llm, prompts, tokens)
    return results, errors(results, models.in_f32(folder))


@pytest.mark.parametrize(
    ("family", "arch"), [("qwen3_5_text", "gfx942"), ("qwen3_next", "gfx1201")]
)
def test_a_tiny_model(family, arch, tiny):
    """With every part on. The second batch finds old states in its slots."""
    folder = tiny(family)
    with engine(
        folder, f"emulate={arch},unchecked", enable_prefix_caching=False
    ) as llm:
        assert models.left_in(report_of(llm)) <= {("linear", "gate")}
        found = [check(llm, folder, each)[1] for each in (PROMPTS, PROMPTS[:0:-1])]
    assert_as_near(torch.cat(found), theirs(folder))


def test_a_prefix_is_read_from_the_cache(folder):
    with engine(folder, ALONE, enable_prefix_caching=True) as llm:
        generate(llm, [PROMPTS[0][:100]], tokens=1)
        results, found = check(llm, folder)
    assert results[0].num_cached_tokens == 96
    assert_as_near(found, theirs(folder))


def test_draft_tokens(folder, monkeypatch):
    """They are right up to a place that varies. Prefix caching would need Triton."""
    from kernelgen.vllm import _slots

    reference, wrong_from = models.in_f32(folder), itertools.cycle([3, 1, 0, 2, 3])

    def draft(tokens):
        right = next(wrong_from)
        for place in range(3):
            best = reference(torch.tensor([tokens])).logits[0, -1].argmax().item()
            tokens.append(best if place < right else best ^ 1)
        return tokens[-3:]

    def propose(proposer, *arguments, **_):
        sampled, lengths, tokens = [x for x in arguments if hasattr(x, "__len__")][:3]
        rows = zip(sampled, lengths, tokens, strict=False)
        return [draft(row[:n].tolist()) if new else [] for new, n, row in rows]

    accepted, beside_prompts, convert = set(), set(), _slots._groups

    def noted(metadata, window):
        if metadata.num_spec_decodes:
            accepted.update(metadata.num_accepted_tokens.tolist())
            beside_prompts.add(metadata.num_prefills > 0)
        return convert(metadata, window)

    monkeypatch.setattr(_slots, "_groups", noted)
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 1}
    options = {"speculative_config": drafts, "enable_prefix_caching": False}
    with engine(folder, ALONE, **options) as llm:
        # Not before the start, which would trip over the Numba that this imports.
        lookup = "vllm.v1.spec_decode.ngram_proposer.NgramProposer"
        monkeypatch.setattr(f"{lookup}.propose", propose)
        _, found = check(llm, folder, models.prompts(25, 22, 90), tokens=16)
    assert (accepted, beside_prompts) == ({1, 2, 3, 4}, {False, True})
    assert_as_near(found, theirs(folder))


def test_torch_compile(tiny, tmp_path, monkeypatch):
    folder = tiny("qwen3_next")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    torch._dynamo.reset()
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    with engine(folder, ALONE, enforce_eager=False) as llm:
        _, found = check(llm, folder)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before
    assert_as_near(found, theirs(folder))


def test_two_ranks(folder, monkeypatch):
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")
    with engine(folder, ALONE, tensor_parallel_size=2) as llm:
        _, found = check(llm, folder)
    assert_as_near(found, theirs(folder))


def test_weights_are_loaded_again(folder, tmp_path):
    with engine(save("qwen3_5_text", tmp_path, seed=1), ALONE) as llm:
        llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        _, found = check(llm, folder)
    assert_as_near(found, theirs(folder))


def test_a_models_folder_serves_without_a_compiler(folder, tmp_path, monkeypatch):
    flags = "--unfused", "--arch=gfx942", f"--output={tmp_path}"
    _command.run(["model", str(folder), *flags])
    monkeypatch.setenv("KERNELGEN_BUNDLES", str(tmp_path))
    monkeypatch.setattr(_card, "_card", functools.cache(_card.Card))
    monkeypatch.delattr(kernelgen, "compile")
    with engine(folder, ALONE) as llm:
        _, found = check(llm, folder)
    assert_as_near(found, theirs(folder))
