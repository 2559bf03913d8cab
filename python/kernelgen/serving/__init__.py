"""What the plug-ins for servers share. docs/servers.md says what their users see.

A plug-in asks for the `card` of its device, and makes a layer object for each layer
that it would take. Making one finds or builds its kernels and checks them on that card,
or raises `Left`. A `Report` notes either outcome:

    with report.taking("linear", name) as entry:
        linear = Linear(card, n=n, k=k, dtype=dtype, weights="fp8")
        linear.keep(module, {"b": codes, "b_scale": scales}, replacing=["weight"])
        entry.detail = "fp8"
"""

from kernelgen.serving._attention import (
    DenseAttention,
    LatentAttention,
    PagedAttention,
    Pages,
)
from kernelgen.serving._card import Card, Kernel, Left, card, type_name
from kernelgen.serving._products import Experts, Linear, Router
from kernelgen.serving._recurrent import Recurrence, Slots
from kernelgen.serving._report import Report
from kernelgen.serving._rows import Norm, Rope, dense
from kernelgen.serving._settings import PARTS, VARIABLE, Settings, settings

__all__ = [
    "PARTS",
    "VARIABLE",
    "Card",
    "DenseAttention",
    "Experts",
    "Kernel",
    "LatentAttention",
    "Left",
    "Linear",
    "Norm",
    "PagedAttention",
    "Pages",
    "Recurrence",
    "Report",
    "Rope",
    "Router",
    "Settings",
    "Slots",
    "card",
    "dense",
    "settings",
    "type_name",
]
