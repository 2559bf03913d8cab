"""Tiny models, and how far an engine's log-probabilities lie from an f32 run's."""

import contextlib
import gc
import json
import os
from unittest import mock

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 256
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 512,
    "initializer_range": 0.06,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
FAMILIES = {
    "llama": {},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "norm_topk_prob": True},
    "gemma2": {"sliding_window": 24, "attn_logit_softcapping": 2.0},
    "gpt_oss": {"sliding_window": 24, "num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": EXPERTS
    | {
        "num_key_value_heads": 4,
        "q_lora_rank": 128,
        "first_k_dense_replace": 1,
        "n_routed_experts": 8,
        "n_group": 4,
        "topk_group": 2,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
    },
}
ENGINE = {
    "enforce_eager": True,
    "block_size": 32,
    "kv_cache_memory_bytes": 2**24,
    "max_model_len": 320,
    "max_num_batched_tokens": 48,
    "max_num_seqs": 16,
    "max_logprobs": -1,
    "skip_tokenizer_init": True,
}


def save(family, folder, seed=0):
    """Norms, biases and sinks start as constants, which would hide their misuse."""
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.dim() == 1 or name.endswith("bias"):
                tensor += torch.randn(tensor.shape) * (1 if "sinks" in name else 0.1)
    model.save_pretrained(folder)
    return folder


def save_in_fp8(source, folder):
    """As Qwen's checkpoints. `folder / "f32"` has what the codes stand for."""
    codes, values = {}, load_file(source / "model.safetensors")
    for name, weight in values.items():
        codes[name] = weight
        if name.endswith("proj.weight"):
            blocks = weight.float().unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
            scales = blocks.abs().amax((1, 3), keepdim=True) / 448
            rounded = (blocks / scales).to(torch.float8_e4m3fn)
            codes[name] = rounded.view(weight.shape)
            codes[f"{name}_scale_inv"] = scales[:, 0, :, 0].contiguous()
            values[name] = (rounded.float() * scales).view(weight.shape)
    config = json.loads((source / "config.json").read_text())
    stated = {"quant_method": "fp8", "activation_scheme": "dynamic"}
    stated["ignored_layers"] = [
        n.removesuffix(".weight") for n in codes if ".gate." in n
    ]
    stated = {"quantization_config": stated | {"weight_block_size": [128, 128]}}
    for home, tensors, more in (folder, codes, stated), (folder / "f32", values, {}):
        home.mkdir()
        (home / "config.json").write_text(json.dumps(config | more))
        save_file(tensors, home / "model.safetensors")
    return folder


def in_f32(folder):
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def prompts(*lengths, vocabulary=VOCABULARY):
    generator = torch.Generator().manual_seed(len(lengths))
    return [
        torch.randint(3, vocabulary, (n,), generator=generator).tolist()
        for n in lengths
    ]


@contextlib.contextmanager
def engine(folder, serve, **options):
    """In this process, unless it has several ranks."""
    in_process = options.get("tensor_parallel_size", 1) == 1
    variables = {
        "KERNELGEN_SERVE": serve,
        "VLLM_ENABLE_V1_MULTIPROCESSING": str(int(not in_process)),
    }
    with mock.patch.dict(os.environ, variables):
        from vllm import LLM

        llm = LLM(str(folder), **ENGINE | options)
        try:
            yield llm
        finally:
            llm.llm_engine.engine_core.shutdown()
            from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT

            _ROPE_DICT.clear()
            gc.collect()


def generate(llm, token_lists, tokens=6):
    from vllm import SamplingParams

    sampling = SamplingParams(
        max_tokens=tokens, temperature=0, logprobs=-1, detokenize=False, ignore_eos=True
    )
    requests = [{"prompt_token_ids": ids} for ids in token_lists]
    return llm.generate(requests, sampling, use_tqdm=False)


def rows(result):
    """For each generated token, the log-probabilities of the whole vocabulary."""
    steps = result.outputs[0].logprobs
    return torch.tensor([[row[i].logprob for i in range(len(row))] for row in steps])


def errors(results, reference):
    """For each generated token, the RMS error over the whole vocabulary."""
    found = []
    for result in results:
        prompt, output = result.prompt_token_ids, result.outputs[0]
        with torch.no_grad():
            logits = reference(torch.tensor([[*prompt, *output.token_ids]])).logits
        wanted = logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        found.append((rows(result) - wanted).square().mean(-1).sqrt())
    return torch.cat(found)


def assert_as_near(ours, theirs):
    """A near tie of experts may flip on either side, which one token is allowed."""
    print(f"RMS errors: ours {ours.median():.4f}, vLLM's {theirs.median():.4f}")
    assert ours.median() <= 1.25 * theirs.median()
    assert ours.sort().values[-2] <= 3 * theirs.quantile(0.9)


def report_of(llm):
    (entries,) = llm.apply_model(lambda model: model.kernelgen_report.entries)
    return entries


def left_in(entries):
    return {(e.part, e.layer.rpartition(".")[2]) for e in entries if not e.is_taken}


def summary(model):
    """Of a rank: the layers that it left, and the shape of its experts."""
    entries = model.kernelgen_report.entries
    left = [entry.layer.rpartition(".")[2] for entry in entries if not entry.is_taken]
    weights = (x for name, x in model.named_parameters() if name.endswith("w13_weight"))
    return left, list(next(weights).shape)
