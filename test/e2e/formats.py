"""The quantised formats in NumPy, from their standards and not from our code."""

from dataclasses import dataclass

import numpy as np
from ml_dtypes import (
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e8m0fnu,
)
from safetensors.numpy import load_file, save_file
from test_run import RUN

# One for each way to stage tiles and to multiply them.
FAMILIES = ["gfx90a", "gfx942", "gfx950", "gfx1151", "gfx1201", "gfx1250"]
GREATEST = {"e4m3": 448, "e4m3fnuz": 240, "e2m1": 6, "i8": 127, "i4": 7}


def nibbles(codes):
    return (codes[..., ::2] | codes[..., 1::2] << 4).astype(np.uint8)


@dataclass(frozen=True)
class Side:
    coding: str
    scale_type: type = np.float32
    cols: int = 0
    rows: int = 1

    def quantise(self, values):
        """Returns the stored codes, the stored scales, and what they stand for."""
        *outer, rows, cols = values.shape
        blocks = values.astype(np.float32).reshape(
            *outer, rows // self.rows, self.rows, -1, self.cols or cols
        )
        peak = np.abs(blocks).max(axis=(-3, -1), keepdims=True)
        scale = np.maximum(peak / np.float32(GREATEST[self.coding]), np.float32(1e-30))
        if self.scale_type is float8_e8m0fnu:
            scale = np.exp2(np.ceil(np.log2(scale.astype(np.float64))))
        stored = scale.astype(self.scale_type)
        scale = stored.astype(np.float32)
        scaled = blocks * (1 / scale)
        codes = {
            "e4m3": lambda: scaled.astype(float8_e4m3fn),
            "e4m3fnuz": lambda: scaled.astype(float8_e4m3fnuz),
            "e2m1": lambda: scaled.astype(float4_e2m1fn),
        }.get(self.coding, lambda: np.rint(scaled).astype(np.int8))()
        exact = (codes.astype(np.float64) * scale).reshape(values.shape)
        codes = codes.reshape(values.shape)
        if self.coding in ("e2m1", "i4"):
            codes = nibbles(codes.view(np.uint8) + np.uint8(8 * (self.coding == "i4")))
        return codes, stored.squeeze(axis=(-3, -1)), exact


MXFP8, MXFP4 = (Side(coding, float8_e8m0fnu, 32) for coding in ("e4m3", "e2m1"))
# Activations, then weights.
FORMATS = {
    "plain": (None, None),
    "fp8": (Side("e4m3"), Side("e4m3")),
    "int8": (Side("i8"), Side("i8")),
    "fp8_block": (Side("e4m3", cols=128), Side("e4m3", cols=128, rows=128)),
    "mxfp8": (MXFP8, MXFP8),
    "mxfp4": (None, MXFP4),
    "mxfp4_a8": (MXFP8, MXFP4),
    "mxfp4_a4": (MXFP4, MXFP4),
    "int4": (None, Side("i4", bfloat16, 32)),
    "int4_g64": (None, Side("i4", bfloat16, 64)),
    "int4_g128": (None, Side("i4", bfloat16, 128)),
    "fp8_fnuz": (Side("e4m3"), Side("e4m3fnuz")),
    "fp8_block_fnuz": (Side("e4m3", cols=128), Side("e4m3fnuz", cols=128, rows=128)),
}


def uneven(random, *shape, deviation=1.0):
    """Each row, and each run of 32 or 128 in it, needs a scale of its own."""
    values = random.standard_normal(shape, np.float32) * deviation
    for run in (32, 128, shape[-1]):
        gains = np.exp2(random.uniform(-1, 0.7, (*shape[:-1], -(-shape[-1] // run))))
        values *= gains.repeat(run, -1)[..., : shape[-1]]
    return values


def as_activations(name, values):
    """What a layer of that format multiplies in place of these."""
    side, _ = FORMATS[name]
    values = values.astype(bfloat16)
    return side.quantise(values)[2] if side else values.astype(np.float64)


def as_weights(name, tensor, values):
    """The tensors that hold these weights, and what they stand for."""
    activations, side = FORMATS[name]
    if not side:
        values = values.astype(bfloat16)
        return {tensor: values}, values.astype(np.float64)
    codes, scales, exact = side.quantise(values)
    if not activations:
        exact = exact.astype(bfloat16).astype(np.float64)
    return {tensor: codes, f"{tensor}_scale": scales}, exact


def run(kernel_gen, tensors):
    save_file({name: np.ascontiguousarray(x) for name, x in tensors.items()}, "in")
    kernel_gen(RUN)
    return load_file("result")["out"].astype(np.float64)


def row_errors(out, expected):
    return np.linalg.norm(out - expected, axis=1) / np.linalg.norm(expected, axis=1)
