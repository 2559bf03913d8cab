"""The variable that turns a plug-in's parts on and off."""

import os
from typing import NamedTuple

import torch

VARIABLE = "KERNELGEN_SERVE"
PARTS = ("attention", "experts", "linear", "norm", "recurrence", "rope")


class Settings(NamedTuple):
    parts: frozenset[str]
    is_asked: bool
    """Whether GPUs other than AMD's are served too."""
    emulated: str | None
    checks: bool

    def may_serve(self) -> bool:
        """Whether to hook into the server at all. It leaves the GPU unopened."""
        return bool(self.parts and (self.is_asked or torch.version.hip))


def settings() -> Settings:
    text = os.environ.get(VARIABLE, "")
    named, left_out, switches, targets = set(), set(), set(), set()
    for word in text.lower().replace(",", " ").split():
        if word in PARTS:
            named.add(word)
        elif word.startswith("-") and word[1:] in PARTS:
            left_out.add(word[1:])
        elif word in ("on", "off", "unchecked"):
            switches.add(word)
        elif word.startswith("emulate=gfx"):
            targets.add(word.partition("=")[2])
        else:
            raise ValueError(
                f"{VARIABLE} has the word {word!r}; it takes on, off, unchecked, "
                "emulate=TARGET for an AMD target, and PART or -PART for "
                + ", ".join(PARTS)
            )
    is_asked = bool(named or targets or "on" in switches)
    if named & left_out or len(targets) > 1 or (is_asked and "off" in switches):
        raise ValueError(f"{VARIABLE} is {text!r}, which contradicts itself")
    parts = set() if "off" in switches else (named or set(PARTS)) - left_out
    return Settings(
        frozenset(parts),
        is_asked,
        min(targets, default=None),
        "unchecked" not in switches,
    )
