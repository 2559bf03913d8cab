"""How far a pretrained model's log-probabilities lie from those of an f32 run.

It compares PyTorch's eager bf16 and kernelgen's, on the model as it is and on copies
that compressed-tensors quantises. It needs that package, and `accelerate`.

    python examples/pretrained_accuracy.py --emulate gfx942
"""

import argparse
import tempfile
from typing import Any

import kernelgen.torch as kg
import kernelgen.transformers
import torch
from compressed_copy import save_compressed
from transformers import AutoModelForCausalLM, AutoTokenizer

PRESETS = {"bf16": None, "int4": "W4A16", "fp8": "FP8_DYNAMIC"}
TEXT = (
    "The river rises in the hills to the north of the town, and runs past two mills "
    "and a church before it meets the sea. In spring it often floods the fields, so "
    "the farmers keep their sheep on higher ground until the water has gone down."
)
DECODED = 2


def load(source: str, dtype: torch.dtype) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        source, dtype=dtype, attn_implementation="eager"
    )


def log_probabilities(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """At every position: a prompt in one pass, and then a token at a time."""
    cache, logits = None, []
    for part in tokens.split([tokens.shape[1] - DECODED] + [1] * DECODED, 1):
        out = model(part.to(model.device), cache=cache)
        cache = out.cache
        logits.append(out.logits[0].cpu())
    return torch.cat(logits).float().log_softmax(-1)


def compare(name: str, source: str, tokens: torch.Tensor, device: str) -> None:
    exact = log_probabilities(load(source, torch.float32), tokens)
    eager = load(source, torch.bfloat16).to(device)
    ours = kernelgen.transformers.use(load(source, torch.bfloat16).to(device))
    for label, model in ("eager", eager), ("kernelgen", ours):
        errors = log_probabilities(model, tokens) - exact
        divergence = -(exact.exp() * errors).sum(-1).mean()
        print(
            f"{name:5} {label:10} rms {errors.square().mean().sqrt():.4f}  "
            f"most {errors.abs().max():.3f}  KL {divergence:.5f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", nargs="+", choices=PRESETS, default=[*PRESETS])
    parser.add_argument("--emulate", metavar="ARCH", help="run on the CPU, as ARCH")
    arguments = parser.parse_args()
    kg.emulate(arguments.emulate)
    device = "cpu" if arguments.emulate else "cuda"
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(TEXT, return_tensors="pt").input_ids
    for name in arguments.weights:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            if preset := PRESETS[name]:
                model = load(arguments.model, torch.bfloat16)
                save_compressed(model, preset, tokens, folder, group_size=64)
            compare(name, folder if preset else arguments.model, tokens, device)


if __name__ == "__main__":
    main()
