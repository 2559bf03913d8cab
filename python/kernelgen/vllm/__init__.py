"""The plug-in for vLLM, and two of vLLM's own calls, which do not need it installed."""

from kernelgen.vllm._calls import fused_experts, moe_align_block_size
from kernelgen.vllm._plugin import register

__all__ = ["fused_experts", "moe_align_block_size", "register"]
