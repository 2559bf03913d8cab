"""A whole decode step: its answer in f32, and the same of our bundles."""

import gc
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from .model import Kernels, Model, Requests
from .moe import activate, layer_answer
from .rows import Step
from .runtime import Bundle, Opener
from .step_peers import PeerKernels
from .weights import FP8, GROUP, product
from .work import Peers, Tensors, Work, deferred, shared


def size_of(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


class Answer(Kernels[Tensor]):
    """Rounds each part's result, as a server does, and counts the bytes it needs."""

    traffic = 0

    def weights(self, role: str, layer: int) -> Tensors:
        self.traffic += size_of(self.model.layers[layer][role])
        return self.model.layers[layer][role]

    def normalised(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x.float(), weight.shape, weight.float(), self.model.eps)

    def norm(self, role: str, layer: int, addend: Tensor | None) -> Tensor:
        if addend is not None:
            self.requests.residual += addend
        weight = self.weights(role, layer)["weight"]
        return self.normalised(self.requests.residual, weight).bfloat16()

    def linear(self, role: str, layer: int, rows: Tensor) -> Tensor:
        form = self.model.format_of(role)
        sums = product(form, rows, self.weights(role, layer), "b")
        if role == "gate_up_proj":
            sums = activate(form, sums)
        return sums if role == "router" else sums.bfloat16()

    def turned(self, heads: Tensor, weight: Tensor | None) -> Tensor:
        heads = heads if weight is None else self.normalised(heads, weight)
        cos, sin = self.requests.cos_sin[self.requests.positions, None].chunk(2, dim=2)
        a, b = heads.chunk(2, dim=2)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=2).bfloat16()

    def attend(self, layer: int, qkv: Tensor) -> Tensor:
        model, norms = self.model, self.weights("rope", layer)
        q, k, v = model.heads_of(qkv)
        cached = self.requests.caches[layer].flatten(1, 2)[:, self.requests.slots]
        self.traffic += cached.nbytes
        keys, values = cached.float()
        keys[:, -1], values[:, -1] = self.turned(k, norms.get("k_weight")), v
        q = self.turned(q, norms.get("q_weight")).unflatten(1, (model.kv_heads, -1))
        scores = torch.einsum("bhgd,bkhd->bhgk", q.float(), keys) * model.width**-0.5
        out = torch.einsum("bhgk,bkhd->bhgd", scores.softmax(-1), values)
        return out.flatten(1).bfloat16()

    def experts(self, layer: int, rows: Tensor, logits: Tensor) -> Tensor:
        model, weights = self.model, self.model.layers[layer]["experts"]
        best, ids = logits.topk(model.topk)
        self.traffic += size_of(weights) * len(ids.unique()) // model.experts
        return layer_answer(
            model.format, rows, ids, best.softmax(1), weights
        ).bfloat16()


class OurKernels(Kernels[Tensors]):
    """Lists the launches of the bundles that `kernel-gen model` built."""

    def __init__(
        self, model: Model, requests: Requests, folder: Path, opener: Opener, pack: bool
    ) -> None:
        super().__init__(model, requests)
        self.launches: list[Callable[[], None]] = []
        self.pack = pack
        self.bundles: dict[tuple[str, int], Bundle] = {}
        self.buffers: Tensors = {}
        index = json.loads((folder / "model.json").read_bytes())
        for operation in index["operations"]:
            for use in operation["uses"]:
                for layer in use.get("layers") or [index["layers"]]:
                    self.bundles[use["role"], layer] = opener(
                        folder / operation["bundle"]
                    )

    def buffer(self, name: str, cols: int, dtype: Any = torch.bfloat16) -> Tensor:
        """All layers use the same, as in a server."""
        if name not in self.buffers:
            shape = (len(self.requests.lengths), cols)
            self.buffers[name] = torch.zeros(shape, dtype=dtype, device="cuda")
        return self.buffers[name]

    def launch(self, role: str, layer: int, **tensors: Tensor) -> None:
        tensors |= self.model.layers[layer].get(role, {})
        self.launches.append(self.bundles.pop((role, layer)).bind(tensors, self.pack))

    def norm(self, role: str, layer: int, addend: Tensor | None) -> Tensors:
        residual, cols = self.requests.residual, self.model.hidden
        given = (
            {"x": residual} if addend is None else {"x": addend, "residual": residual}
        )
        if "quantise" not in self.bundles[role, layer].problem:
            self.launch(role, layer, **given, out=self.buffer(role, cols))
            return {"a": self.buffers[role]}
        codes = self.buffer("codes", cols, FP8)
        scales = self.buffer("scales", cols // GROUP, torch.float32)
        self.launch(role, layer, **given, out_codes=codes, out_scales=scales)
        return {"a_codes": codes, "a_scales": scales}

    def linear(self, role: str, layer: int, rows: Tensors | Tensor) -> Tensor:
        problem = self.bundles[role, layer].problem
        cols = problem["n"] // (2 if problem.get("gated") else 1)
        dtype = torch.float32 if problem.get("out_f32") else torch.bfloat16
        given = rows if isinstance(rows, dict) else {"a": rows}
        self.launch(role, layer, **given, out=self.buffer(role, cols, dtype))
        return self.buffers[role]

    def attend(self, layer: int, qkv: Tensor) -> Tensor:
        requests, (q, k, v) = self.requests, self.model.heads_of(qkv)
        caches = dict(zip(("k_cache", "v_cache"), requests.caches[layer], strict=True))
        places = {"positions": requests.positions, "cos_sin": requests.cos_sin}
        places["slot_mapping"] = requests.new_slots.int()
        self.launch("rope", layer, q=q, k=k, v=v, **places, **caches)
        out = self.buffer("attention", q[0].numel())
        batch = {"seq_lens": requests.seq_lens, "cu_seqlens_q": requests.starts}
        batch["block_table"] = requests.pages.table
        self.launch("attention", layer, q=q, out=out.view(q.shape), **batch, **caches)
        return out

    def experts(self, layer: int, rows: Tensors, logits: Tensor) -> Tensor:
        out = self.buffer("experts", self.model.hidden)
        self.launch("experts", layer, x=rows["a"], router_logits=logits, out=out)
        return out


class StepWork(Work):
    def __init__(self, step: Step) -> None:
        # The last row's packed weights may be half of the memory.
        gc.collect()
        self.model = shared(Model, Step(step.model, batch=1))
        self.requests = Requests(self.model, step)
        self.tolerance = 8e-2 if self.model.format == "fp8_block" else 3e-2
        answer = Answer(self.model, self.requests)
        self.inputs, self.expected = {}, {"out": answer.forward().float()}
        self.traffic = answer.traffic

    def restore(self, outputs: Tensors) -> None:
        self.requests.restore()

    def our_call(
        self, bundle: Path, opener: Opener, pack: bool
    ) -> Callable[[], Tensors]:
        ours = OurKernels(self.model, self.requests, bundle, opener, pack)
        outputs = {"out": ours.forward()}
        if ours.bundles:
            raise RuntimeError(f"the step has no place for {next(iter(ours.bundles))}")

        def call() -> Tensors:
            for launch in ours.launches:
                launch()
            return outputs

        return call

    def best_peers(self) -> Callable[[], Tensors]:
        peers = PeerKernels(self.model, self.requests)
        self.notes = peers.notes
        return lambda: {"out": peers.forward()}

    def peers(self) -> Peers:
        return {"peers": deferred(self.best_peers)}
