"""Takes linear layers, experts and their routers.

A layer keeps its quantisation method, whose name and class vLLM's loaders ask for. We
replace only what that does once the weights are in.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.nn import Module
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.attention import MLAAttention
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)

from kernelgen import serving
from kernelgen.serving import Card, Left, Report
from kernelgen.vllm import _formats
from kernelgen.vllm._variants import variant

_PLAIN_FORWARDS = (
    linear.ColumnParallelLinear.forward,
    linear.ReplicatedLinear.forward,
    linear.RowParallelLinear.forward,
)


def take(model: Module, card: Card, config: Any, report: Report) -> None:
    modules = dict(model.named_modules())
    absorbed = [m.kv_b_proj for m in modules.values() if isinstance(m, MLAAttention)]
    heads = [m.lm_head for m in modules.values() if hasattr(m, "lm_head")]
    method: type[_Method]
    make: Callable[..., tuple[Any, str]]
    for name, module in modules.items():
        if name.endswith(".conv1d"):
            continue  # vLLM holds a convolution's taps in a linear layer.
        is_head = isinstance(module, ParallelLMHead) or (
            isinstance(module, VocabParallelEmbedding) and module in heads
        )
        if is_head or isinstance(module, linear.LinearBase):
            part, layer, method = "linear", module, _LinearMethod
            make = functools.partial(_linear, is_absorbed=module in absorbed)
        elif isinstance(module, MoERunner):
            part, layer, method = "experts", module.routed_experts, _ExpertsMethod
            make = functools.partial(_experts, runner=module)
            with report.taking(part, f"{name}.router") as entry:
                entry.detail = _take_router(module.router, card)
        else:
            continue
        with report.taking(part, name):
            card.require(part)
            _require_in_reach(name, modules, config)
            attempt = functools.partial(
                _attempt, report, part, name, make, card, config
            )
            layer.quant_method = method.around(layer.quant_method, attempt)


def _require_in_reach(name: str, modules: dict[str, Module], config: Any) -> None:
    offload = config.offload_config
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        raise Left("weights are offloaded")
    while name:
        name = name.rpartition(".")[0]
        # This package has the models with fused kernels of their own for each GPU.
        if (owner := type(modules[name])).__module__.startswith("vllm.models."):
            raise Left(f"{owner.__name__} may read its weights itself")


def _attempt(
    report: Report, part: str, name: str, make: Any, card: Card, config: Any, layer: Any
) -> Any:
    with report.taking(part, name) as entry:
        kernel, entry.detail = make(layer, card, config)
        return kernel
    return None


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Nothing has changed yet, so weights that we misjudged can still go to vLLM."""
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        raise Left(str(error).replace("'w.", "'")) from None
    except (AttributeError, LookupError, TypeError, RuntimeError) as error:
        raise Left(f"vLLM holds it in an unknown way: {error!r}") from None


class _Method:
    _theirs: Any
    _attempt: Callable[[Any], Any]
    _kernelgen: Any

    @classmethod
    def around(cls, theirs: Any, attempt: Callable[[Any], Any]) -> Any:
        bases: Any = cls, type(theirs)
        ours: Any = object.__new__(_blended(bases))
        vars(ours).update(vars(theirs), _theirs=theirs, _attempt=attempt)
        return ours

    def process_weights_after_loading(self, layer: Any) -> None:
        self._kernelgen = self._attempt(layer)
        if self._kernelgen is None:
            layer.quant_method = self._theirs
            self._theirs.process_weights_after_loading(layer)


@functools.cache
def _blended(bases: tuple[type, type]) -> type:
    return type(bases[1].__name__, bases, {})


class _LinearMethod(_Method):
    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        return self._kernelgen(layer, x, bias)


def _linear(
    layer: Any, card: Card, config: Any, is_absorbed: bool
) -> tuple[serving.Linear, str]:
    is_linear = isinstance(layer, linear.LinearBase)
    # DeepSeek's first projection has a kernel of its own on some of NVIDIA's GPUs.
    has_own_kernels = getattr(
        layer, "_use_min_latency_gemm", type(layer).forward not in _PLAIN_FORWARDS
    )
    if is_linear and has_own_kernels:
        raise Left(f"{type(layer).__name__} chooses its own kernels")
    with _reading():
        dtype = layer.params_dtype
        weights, tensors, sources = _formats.of_linear(layer, config, dtype)
        k = layer.input_size if is_linear else layer.embedding_dim
        k = getattr(layer, "input_size_per_partition", k)
    if is_absorbed and weights != "plain":
        raise Left("vLLM's latent attention reads its quantised weights itself")
    kernel = serving.Linear(
        card,
        n=len(tensors["b"]),
        k=k,
        dtype=dtype,
        weights=weights,
        zero_points="b_zero" in tensors,
        permuted="b_order" in tensors,
    )
    kernel.keep(layer, tensors, sources)
    # Or the layer before would hand over codes that it has made for vLLM's kernel.
    layer.requires_unquantized_input = True
    return kernel, weights


class _ExpertsMethod(_Method):
    is_monolithic = skip_forward_padding = has_unpadded_output = False
    accepts_quantized_input = False

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        """Only vLLM's kernels read it."""

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **_: Any
    ) -> Any:
        """The runner has run any shared experts."""
        return self._kernelgen(layer, x, topk_ids, topk_weights, layer._expert_map)


def _experts(
    layer: Any, card: Card, config: Any, runner: Any
) -> tuple[serving.Experts, str]:
    moe = layer.moe_config
    with _reading():
        _require_plain_experts(layer, runner)
        options = variant(
            layer.activation,
            alpha=layer.swiglu_alpha,
            beta=layer.swiglu_beta,
            limit=layer.swiglu_limit,
        )
        weights, tensors, sources = _formats.of_experts(layer, config, moe.in_dtype)
        sizes = moe.hidden_dim, moe.intermediate_size_per_partition
        true = moe.hidden_dim_unpadded, moe.intermediate_size_per_partition_unpadded
    # Only the methods for MXFP4 fill their padding before it is processed.
    if sizes != true and not weights.startswith("mxfp4"):
        raise Left("vLLM has padded it for a kernel of its own")
    kernel = serving.Experts(
        card,
        hidden=sizes[0],
        inter=sizes[1],
        experts=moe.num_experts,
        topk=moe.experts_per_token,
        dtype=moe.in_dtype,
        zero_points="w1_zero" in tensors,
        biases=moe.has_bias,
        local_experts=None if layer._expert_map is None else moe.num_local_experts,
        weights=weights,
        weight_on_input=layer.apply_router_weight_on_input,
        **options,
    )
    kernel.keep(layer, tensors, sources)
    return kernel, weights


def _require_plain_experts(layer: Any, runner: Any) -> None:
    moe = layer.moe_config
    for kind in type(layer).__name__, type(runner).__name__:
        if kind not in ("RoutedExperts", "GptOssRoutedExperts", "MoERunner"):
            raise Left(f"it is a {kind}")
    spread, places = moe.moe_parallel_config, layer.expert_map_manager
    reasons = {
        f"the back end {moe.moe_backend} was asked for": moe.moe_backend != "auto",
        "it takes LoRA": moe.is_lora_enabled,
        "EPLB moves its weights": spread.enable_eplb,
        "all-to-all kernels bring its tokens": spread.use_all2all_kernels,
        "AITER has fused its shared experts": places.num_fused_shared_experts,
        "its input is weighted, and it has biases": moe.has_bias
        and layer.apply_router_weight_on_input,
    }
    for reason, holds in reasons.items():
        if holds:
            raise Left(reason)


_ROUTERS = ("CPURouter", "FusedTopKRouter", "FusedTopKBiasRouter", "GroupedTopKRouter")
_BEYOND_US = ("custom_routing_function", "_hash_indices_table", "bias_vl")


def _take_router(router: Any, card: Card) -> str:
    card.require("experts")
    if (kind := type(router).__name__) not in _ROUTERS:
        raise Left(f"it is a {kind}")
    for name in _BEYOND_US:
        if getattr(router, name, None) is not None:
            raise Left(f"it has {name.lstrip('_')}")
    if getattr(router, "num_fused_shared_experts", 0):
        raise Left("it also picks the shared experts")
    bias = getattr(router, "e_score_correction_bias", None)
    scale = getattr(router, "routed_scaling_factor", 1.0)
    groups = top_groups = 1
    if getattr(router, "use_grouped_topk", kind == "GroupedTopKRouter"):
        groups, top_groups = router.num_expert_group, router.topk_group
        if groups >= router.global_num_experts:
            raise Left("vLLM passes over its groups")
    elif kind == "CPURouter" and router.scoring_func == "softmax":
        bias, scale = None, 1.0
    ours = serving.Router(
        card,
        experts=router.global_num_experts,
        topk=router.top_k,
        scoring=router.scoring_func,
        renormalize=bool(router.renormalize),
        biased=bias is not None,
        groups=groups,
        top_groups=top_groups,
        route_scale=scale,
    )

    def compute(_: Tensor, logits: Tensor, *args: Any, **kwargs: Any) -> Any:
        ids, weights = ours(logits, bias)
        return weights, ids

    router._compute_routing = compute
    return str(router.scoring_func)
