"""The custom node for ComfyUI. Copy this folder into its custom_nodes."""

from kernelgen.comfyui import register

NODE_CLASS_MAPPINGS = register()
