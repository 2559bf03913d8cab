"""vLLM's CPU build with the emulator behind it, against f32 and vLLM's own kernels."""

import functools
import json

import kernelgen
import models
import pytest
import torch
from kernelgen import _command, _native, serving
from kernelgen.serving import _card, _folders, _verdicts
from models import assert_as_near, engine, errors, generate, left_in, report_of

ARCHS = ["gfx942", "gfx1201"]
# The emulator takes longer over a check than over these models.
GFX942 = "emulate=gfx942,unchecked"
# The first is longer than a step, and than what latent attention takes absorbed.
PROMPTS = models.prompts(150, 3, 40)
PARTS = set(serving.PARTS) - {"recurrence"}
ROUTERS = {("linear", "gate"), ("linear", "router")}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return functools.cache(
        lambda name: models.save(name, tmp_path_factory.mktemp(name))
    )


@functools.cache
def theirs(folder):
    """The CPU's kernel for rope is wrong on DeepSeek's slices, so PyTorch does that."""
    in_pytorch = {"custom_ops": ["-rotary_embedding"]}
    with engine(folder, "off", compilation_config=in_pytorch) as llm:
        assert llm.apply_model(lambda m: hasattr(m, "kernelgen_report")) == [False]
        found = errors(generate(llm, PROMPTS), models.in_f32(folder))
    assert found.median() < 0.02, "that would excuse a wrong kernel"
    return found


def check(llm, folder, prompts=PROMPTS):
    results = generate(llm, prompts)
    assert_as_near(errors(results, models.in_f32(folder)), theirs(folder))
    return results


@pytest.fixture
def launches(monkeypatch):
    """The kinds of attention kernel that have run, with their numbers of queries."""
    seen = []

    def noting(call):
        def noted(layer, q, *arguments, **keywords):
            problem = layer._attend.bundle.problem
            seen.append((problem["kind"], problem["causal"], len(q)))
            call(layer, q, *arguments, **keywords)

        return noted

    for kind in serving.PagedAttention, serving.DenseAttention:
        monkeypatch.setattr(kind, "__call__", noting(kind.__call__))
    return seen


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3", "gpt_oss", "gemma2"])
def test_a_tiny_model(family, arch, tiny):
    with engine(tiny(family), f"emulate={arch},unchecked") as llm:
        entries = report_of(llm)
        results = generate(llm, PROMPTS)
    assert_as_near(errors(results, models.in_f32(tiny(family))), theirs(tiny(family)))
    assert left_in(entries) <= ROUTERS
    dense = {"experts"} if family == "gemma2" else set()
    assert {entry.part for entry in entries} == PARTS - dense


def test_a_prefix_is_read_from_the_cache(tiny, launches):
    with engine(tiny("llama"), GFX942, enable_prefix_caching=True) as llm:
        generate(llm, [PROMPTS[0][:100]], tokens=1)
        results = check(llm, tiny("llama"))
    assert results[0].num_cached_tokens == 96
    assert max(queries for _, _, queries in launches) == 48


def test_latent_attention_over_an_earlier_chunk(tiny, launches, monkeypatch):
    """The CPU's platform forbids chunks for the sake of its own back end."""
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def with_chunks(config):
        update(config)
        config.scheduler_config.enable_chunked_prefill = True
        config.scheduler_config.max_num_batched_tokens = 140

    folder = tiny("deepseek_v3")
    with monkeypatch.context() as patch:
        patch.setattr(CpuPlatform, "check_and_update_config", staticmethod(with_chunks))
        with engine(folder, GFX942) as llm:
            results = generate(llm, models.prompts(300, 3, 40))
    assert_as_near(errors(results, models.in_f32(folder)), theirs(folder))
    assert {("attention", True, 140), ("attention", False, 140)} <= set(launches)


def test_draft_tokens(tiny, launches):
    """The prompt ends as it began, so that the lookup has drafts to offer."""
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 1}
    with engine(tiny("llama"), GFX942, speculative_config=drafts) as llm:
        check(llm, tiny("llama"), [list(range(models.VOCABULARY))])
    assert 4 in {queries for _, _, queries in launches}


@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_an_fp8_cache(family, tiny):
    """Three bits of mantissa cost several times the error of 16-bit arithmetic."""
    with engine(tiny(family), GFX942, kv_cache_dtype="fp8") as llm:
        details = {e.detail for e in report_of(llm) if e.part == "attention"}
        ours = errors(generate(llm, PROMPTS), models.in_f32(tiny(family)))
    assert all("f8e4m3 pages" in detail for detail in details)
    assert ours.median() < 8 * theirs(tiny(family)).median()


def test_torch_compile(tiny, tmp_path, monkeypatch):
    family = "deepseek_v3"
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    torch._dynamo.reset()
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    with engine(tiny(family), GFX942, enforce_eager=False) as llm:
        check(llm, tiny(family))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before


def test_packed_weights_in_piecewise_graphs(tiny, tmp_path, monkeypatch):
    """As on a GPU: vLLM's own compiler, whose graphs a second start reads from disk."""
    from vllm.compilation.counter import compilation_counter as counter
    from vllm.config import CompilationMode
    from vllm.model_executor.layers.quantization import fp8
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def piecewise(config):
        update(config)
        config.compilation_config.mode = CompilationMode.VLLM_COMPILE
        config.compilation_config.compile_sizes = []
        # These are imported only on a GPU.
        passes = config.compilation_config.pass_config
        passes.fuse_norm_quant = passes.fuse_act_quant = False

    monkeypatch.setattr(CpuPlatform, "check_and_update_config", staticmethod(piecewise))
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    # This pass looks only for vLLM's operators, of which a CPU build lacks some.
    its = (
        "vllm.compilation.passes.utility.fix_functionalization.FixFunctionalizationPass"
    )
    monkeypatch.setattr(f"{its}.__call__", lambda *_: None)
    # vLLM's own kernels for fp8 need instructions that most CPUs lack.
    monkeypatch.setattr(fp8, "init_fp8_linear_kernel", lambda **_: None)
    monkeypatch.setattr(fp8, "select_fp8_moe_backend", lambda **_: (None, None))
    folder = models.save_in_fp8(tiny("qwen3_moe"), tmp_path / "model")
    compiled = []
    for _ in range(2):
        torch._dynamo.reset()
        with engine(folder, GFX942, enforce_eager=False) as llm:
            names = llm.apply_model(lambda model: list(dict(model.named_buffers())))[0]
            found = errors(generate(llm, PROMPTS), models.in_f32(folder / "f32"))
        assert {"kernelgen_b", "kernelgen_w1"} <= {n.split(".")[-1] for n in names}
        # The activations have three bits of mantissa, and the reference's are exact.
        assert found.median() < 0.15
        compiled.append(counter.num_piecewise_graphs_seen)
    assert 0 < compiled[0] == compiled[1]


def test_compiled_graphs_are_keyed_by_what_was_taken(tiny):
    keys = []
    for serve in GFX942, f"{GFX942},-norm", GFX942:
        with engine(tiny("llama"), serve) as llm:
            keys.append(llm.llm_engine.vllm_config.compute_hash())
    assert keys[0] == keys[2] != keys[1]


@pytest.mark.parametrize("spread", ["tensors", "experts"])
def test_two_ranks(spread, tiny, monkeypatch):
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")
    folder = tiny("qwen3_moe")
    options = {"tensor_parallel_size": 2, "enable_expert_parallel": spread == "experts"}
    with engine(folder, GFX942, **options) as llm:
        reports = llm.apply_model(models.summary)
        results = generate(llm, PROMPTS)
    assert_as_near(errors(results, models.in_f32(folder)), theirs(folder))
    assert reports[0] == reports[1]
    left, shape = reports[0]
    assert left in ([], ["gate", "gate"])
    assert shape == ([2, 256, 256] if spread == "experts" else [4, 128, 256])


def test_what_fails_its_check_stays_with_vllm(tiny, monkeypatch):
    def failure(checker, bundle):
        return "it is wrong" if bundle.problem["kind"] != "rope" else None

    monkeypatch.setattr(_verdicts.Checker, "failure", failure)
    monkeypatch.setattr(_card, "_card", functools.cache(_card.Card))
    for family in "qwen3_moe", "deepseek_v3":
        with engine(tiny(family), "emulate=gfx942") as llm:
            entries = report_of(llm)
            check(llm, tiny(family))
        assert {entry.part for entry in entries if entry.is_taken} == {"rope"}
        wrong = {entry.part for entry in entries if "it is wrong" in entry.detail}
        assert wrong == PARTS - {"rope"}


def test_weights_are_loaded_again(tiny, tmp_path):
    first = models.save("qwen3_moe", tmp_path, seed=1)
    with engine(first, GFX942) as llm:
        llm.collective_rpc(
            "reload_weights", kwargs={"weights_path": str(tiny("qwen3_moe"))}
        )
        check(llm, tiny("qwen3_moe"))


def model_flags(folder):
    """The CPU's platform has one size of block for latent attention."""
    size = 16 if "deepseek" in folder.name else models.ENGINE["block_size"]
    return ["model", str(folder), "--unfused", f"--page-size={size}"]


def test_a_models_folder_serves_without_a_compiler(tiny, tmp_path, monkeypatch):
    folder = tiny("qwen3_moe")
    _command.run([*model_flags(folder), "--arch=gfx942", f"--output={tmp_path}"])
    monkeypatch.setenv("KERNELGEN_BUNDLES", str(tmp_path))
    monkeypatch.setattr(_card, "_card", functools.cache(_card.Card))
    monkeypatch.delattr(kernelgen, "compile")
    with engine(folder, GFX942) as llm:
        assert left_in(report_of(llm)) <= ROUTERS
        check(llm, folder)


@pytest.mark.parametrize("family", ["deepseek_v3", "gpt_oss", "gemma2"])
def test_a_models_folder_would_hold_every_kernel(family, tiny, monkeypatch):
    index = json.loads(_command.run([*model_flags(tiny(family)), "--list", "--json"]))
    built = {
        _folders._identity(
            each["kind"], _native.settings_of(json.dumps(each["problem"]))
        )
        for each in index["operations"]
    }
    wanted = set()

    def find(folders, kind, options):
        wanted.add(_folders._identity(kind, _native.complete(kind, options)))

    monkeypatch.setattr(_folders.Folders, "find", find)
    monkeypatch.setattr(_card, "_card", functools.cache(_card.Card))
    with engine(tiny(family), GFX942):
        assert wanted
    assert wanted <= built
