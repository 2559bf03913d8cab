"""A checkpoint's linear layers and experts, as the tensors that our operators take."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from kernelgen.torch._layouts import FORMATS, MatrixReader

Tensors = dict[str, Tensor]
# GPTQ's first format holds each zero point less 1.
_GPTQ_OFFSETS = {"gptq": 1, "gptq_v2": 0}


def _gptq_format(folder: Path) -> str:
    for name in "config.json", "quantize_config.json":
        if (file := folder / name).exists():
            config = json.loads(file.read_bytes())
            settings = config.get("quantization_config") or config
            stated = settings.get("checkpoint_format") or settings.get("format")
            if stated in _GPTQ_OFFSETS:
                return str(stated)
    return "gptq"


class Checkpoint:
    """Reads modules by their names, from a folder of safetensors or from a mapping.

    A folder's config says whether it is `gptq` or `gptq_v2`; for a mapping, pass that.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Mapping[str, Tensor],
        *,
        dtype: torch.dtype = torch.bfloat16,
        gptq_format: str | None = None,
    ) -> None:
        self._dtype = dtype
        self._modules: dict[str, dict[str, Callable[[], Tensor]]] = defaultdict(dict)
        if isinstance(source, Mapping):
            self._add(list(source), source.__getitem__)
        else:
            from safetensors import safe_open

            gptq_format = gptq_format or _gptq_format(Path(source))
            for path in sorted(Path(source).glob("*.safetensors")):
                file = safe_open(path, "pt")
                self._add(file.keys(), file.get_tensor)  # type: ignore[no-untyped-call]
            if not self._modules:
                raise ValueError(f"{source} is no folder with safetensors files")
        if (gptq_format := gptq_format or "gptq") not in _GPTQ_OFFSETS:
            raise ValueError(
                f"gptq_format is {gptq_format!r}; it must be gptq or gptq_v2"
            )
        self._gptq_offset = _GPTQ_OFFSETS[gptq_format]

    def _add(self, names: Sequence[str], load: Callable[[str], Tensor]) -> None:
        for name in names:
            module, _, own = name.rpartition(".")
            if own in self._modules[module]:
                raise ValueError(f"'{name}' is in two of the folder's files")
            self._modules[module][own] = functools.partial(load, name)

    def linear(
        self,
        *modules: str,
        weights: str = "plain",
        zero_points: bool = False,
        gated: bool = False,
    ) -> Tensors:
        """The keywords of `linear` for these modules, whose rows are joined.

        With `gated` they are a gate and an up, which keep their own global scales.
        """
        if not modules or (gated and len(modules) != 2):
            raise ValueError(
                f"{len(modules)} modules are given; there must be "
                + ("a gate and an up" if gated else "at least one")
            )
        joined = self._join(modules, weights, zero_points, gated)
        return {
            "bias" if part == "_bias" else "b" + part: tensor
            for part, tensor in joined.items()
        }

    def experts(
        self,
        modules: Sequence[str],
        *,
        weights: str = "plain",
        zero_points: bool = False,
        matrices: Sequence[str] = ("gate_proj", "up_proj", "down_proj"),
    ) -> Tensors:
        """The keywords of `moe` for these experts. Ungated ones have two `matrices`."""
        found = {}
        for name, own in ("w1", matrices[:-1]), ("w2", matrices[-1:]):
            each = [
                self._join([f"{m}.{x}" for x in own], weights, zero_points, True)
                for m in modules
            ]
            for module, expert in zip(modules, each, strict=True):
                if "_order" in expert:
                    raise ValueError(
                        f"the g_idx of '{module}' permutes its columns, which only "
                        "a dense layer can have"
                    )
            for part, tensors in _by_part(modules, each, 0).items():
                found[name + part] = _gather(part, tensors, torch.stack)
        if "w2_global_scale" in found:
            found["w2_global_scale"] = found["w2_global_scale"].flatten()
        return found

    def _join(
        self, modules: Sequence[str], weights: str, zero_points: bool, gated: bool
    ) -> Tensors:
        each = [
            MatrixReader(m, self._modules.get(m, {}), weights, self._dtype).read(
                zero_points, self._gptq_offset
            )
            for m in modules
        ]
        if gated and len({len(matrix[""]) for matrix in each}) > 1:
            _refuse_to_join(modules, "")
        block = FORMATS[weights].rows
        for module, matrix in zip(modules[:-1], each, strict=False):
            if len(matrix[""]) % block:
                raise ValueError(
                    f"'{module}' ends within a block of {block} rows, so no module "
                    "can follow it"
                )
        joined = {}
        for part, tensors in _by_part(modules, each, 1).items():
            if part == "_order" or (part == "_global_scale" and not gated):
                if not all(tensors[0].equal(other) for other in tensors):
                    _refuse_to_join(modules, part)
                tensors = tensors[:1]
            joined[part] = _gather(part, tensors, torch.cat)
        return joined


def _refuse_to_join(modules: Sequence[str], part: str) -> None:
    what = part[1:].replace("_", " ") or "shape"
    raise ValueError(
        f"'{modules[0]}' and the modules with it differ in their {what}, so they "
        "cannot be joined"
    )


def _by_part(
    modules: Sequence[str], each: list[Tensors], first_axis: int
) -> dict[str, list[Tensor]]:
    """All must have the same parts, with the same extents from that axis on."""
    parts = {part: [x[part] for x in each if part in x] for x in each for part in x}
    for part, tensors in parts.items():
        if len(tensors) < len(each) or len({x.shape[first_axis:] for x in tensors}) > 1:
            _refuse_to_join(modules, part)
    return parts


def _gather(part: str, tensors: list[Tensor], join: Callable[..., Tensor]) -> Tensor:
    """One scale serves all that share an input: the greatest, which clamps least."""
    return torch.stack(tensors).amax(0) if part == "_input_scale" else join(tensors)
