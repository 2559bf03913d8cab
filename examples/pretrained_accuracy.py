"""How far a pretrained model's log-probabilities lie from those of an f32 run.

It compares PyTorch's eager bf16 and kernelgen's, on the model as it is and on copies
that compressed-tensors quantises. It needs that package, and `accelerate`. The f32 run
has the same weights, and never quantises its activations.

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
TEXTS = (
    (
        "The river rises in the hills to the north of the town, and runs past two mills"
        " and a church before it meets the sea. In spring it often floods the fields, "
        "so the farmers keep their sheep on higher ground until the water has gone "
        "down. A stone bridge was built in 1820, and still carries the road to the "
        "coast."
    ),
    (
        "def mean(values):\n    if not values:\n        raise ValueError('no values')\n"
        "    total = 0\n    for value in values:\n        total += value\n    return "
        "total / len(values)\n\n\nprint(mean([3, 5, 10]))  # This prints 6.0"
    ),
    (
        "Question: A baker sells 48 rolls in the morning and half as many after lunch. "
        "How many does she sell in all?\nAnswer: Half of 48 is 24, and 48 + 24 = 72, so"
        " she sells 72 rolls. Thank you, that is much clearer than my book was!"
    ),
    (
        "When a liquid is heated, its molecules move faster, and those near the surface"
        " may escape as a gas. This takes energy from what is left behind, which is why"
        " sweat cools the skin. On a humid day the air already holds so much water that"
        " little more can evaporate, and the same temperature feels much hotter."
    ),
    (
        "Dear Anna, thank you for your letter, which came on Tuesday. We are all well, "
        "though the roof leaks again and nobody will come to mend it before March. If "
        "you can get away at Easter, take the early train, and I will meet you at the "
        "station with the dog. Give my love to your mother."
    ),
    (
        "To make the soup, chop two onions and soften them in butter over a low heat. "
        "Add a pound of carrots, a pinch of salt and enough stock to cover them, and "
        "simmer for twenty minutes. Blend until smooth, stir in the juice of half an "
        "orange, and serve with warm bread and black pepper."
    ),
)
DECODED = 1


def load(source: str, dtype: torch.dtype) -> Any:
    return AutoModelForCausalLM.from_pretrained(
        source, dtype=dtype, attn_implementation="eager"
    )


def log_probabilities(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """At every position: the prompts in one pass, and then a token at a time."""
    cache, logits = None, []
    for part in tokens.split([tokens.shape[1] - DECODED] + [1] * DECODED, 1):
        out = model(part.to(model.device), cache=cache)
        cache = out.cache
        logits.append(out.logits.cpu())
    return torch.cat(logits, 1).flatten(0, 1).float().log_softmax(-1)


def compare(name: str, source: str, tokens: torch.Tensor, device: str) -> None:
    reference = load(source, torch.float32)
    # Its first pass unpacks the weights.
    reference(tokens[:1, :1])
    for module in reference.modules():
        module.quantization_enabled = False
    exact = log_probabilities(reference, tokens)
    eager = load(source, torch.bfloat16).to(device)
    ours = kernelgen.transformers.use(load(source, torch.bfloat16).to(device))
    by_token = []
    for label, model in ("eager", eager), ("kernelgen", ours):
        errors = log_probabilities(model, tokens) - exact
        divergence = -(exact.exp() * errors).sum(-1).mean()
        by_token.append(errors.square().mean(-1).sqrt())
        print(
            f"{name:5} {label:10} rms {errors.square().mean().sqrt():.4f}  "
            f"most {errors.abs().max():.3f}  KL {divergence:.5f}"
        )
    gap = by_token[1] - by_token[0]
    print(
        f"{name:5} ours less eager, a token's rms: {gap.mean():+.4f} "
        f"± {gap.std() / len(gap) ** 0.5:.4f}; "
        f"ours is nearer at {(gap < 0).sum()} of {len(gap)} tokens",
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
    texts = tokenizer(list(TEXTS)).input_ids
    tokens = torch.tensor([text[: min(map(len, texts))] for text in texts])
    for name in arguments.weights:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            if preset := PRESETS[name]:
                model = load(arguments.model, torch.bfloat16)
                save_compressed(model, preset, tokens, folder, group_size=64)
            compare(name, folder if preset else arguments.model, tokens, device)


if __name__ == "__main__":
    main()
