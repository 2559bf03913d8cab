"""Each quantiser's layout of one matrix, turned into that of docs/formats.md."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 128
_FP8, _FNUZ = torch.float8_e4m3fn, torch.float8_e4m3fnuz
# AWQ's word holds the even rows' nibbles, and then the odd rows'.
_AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]


class Format(NamedTuple):
    codes: torch.dtype | None
    """None for the layer's type. Bytes hold two codes each."""
    scales: torch.dtype | None
    cols: int = 0
    """That share a scale; 0 for all."""
    rows: int = 1


_FP8_ROWS, _FP8_BLOCKS = (
    Format(_FP8, torch.float32),
    Format(_FP8, torch.float32, BLOCK, BLOCK),
)
FORMATS = {
    "plain": Format(None, None),
    **dict.fromkeys(["fp8", "fp8_static", "fp8_a16"], _FP8_ROWS),
    **dict.fromkeys(["fp8_block", "fp8_block_ue8m0", "fp8_block_a16"], _FP8_BLOCKS),
    "fp8_fnuz": _FP8_ROWS._replace(codes=_FNUZ),
    "fp8_block_fnuz": _FP8_BLOCKS._replace(codes=_FNUZ),
    **dict.fromkeys(["int8", "int8_a16"], Format(torch.int8, torch.float32)),
    "int8_g128": Format(torch.int8, None, 128),
    "mxfp8": Format(_FP8, torch.uint8, 32),
    **dict.fromkeys(
        ["mxfp4", "mxfp4_a8", "mxfp4_a4"], Format(torch.uint8, torch.uint8, 32)
    ),
    "nvfp4": Format(torch.uint8, _FP8, 16),
    "int4": Format(torch.uint8, None, 32),
    "int4_g64": Format(torch.uint8, None, 64),
    "int4_g128": Format(torch.uint8, None, 128),
}

# The cache's scales, the plain shape, and what only quantised activations need.
_WITHOUT_BEARING = {
    *("q_scale", "k_scale", "v_scale", "kv_scale", "output_scale", "weight_shape"),
    *("input_scale", "activation_scale", "input_global_scale"),
}


def _fields(words: Tensor, bits: int) -> Tensor:
    """The unsigned numbers in each int32 of a row, from its lowest bits up."""
    data = words.contiguous().view(torch.uint8)
    return data if bits == 8 else torch.stack([data & 15, data >> 4], -1).flatten(-2)


def _words(fields: Tensor, bits: int) -> Tensor:
    data = fields if bits == 8 else fields[:, ::2] | fields[:, 1::2] << 4
    return data.contiguous().view(torch.int32)


def as_stored(codes: Tensor, order: Tensor | None, name: str, cols: int) -> Tensor:
    """Our integer codes, as the `qweight` or `weight_packed` that they were read from.

    `cols` are that tensor's, which tell GPTQ's from AWQ's.
    """
    bits = 4 if codes.dtype == torch.uint8 else 8
    fields = _fields(codes, bits) ^ (128 if bits == 8 else 0)
    if order is not None:
        fields = fields[:, order.argsort()]
    if name == "weight_packed":
        return _words(fields, bits)
    if cols == len(codes):
        return _words(fields, bits).T.contiguous()
    places = [_AWQ_ORDER.index(place) for place in range(8)]
    return _words(fields.T.unflatten(1, (-1, 8))[..., places].flatten(1), bits)


class MatrixReader:
    """Reads one module's tensors, and refuses any that the format does not explain."""

    def __init__(
        self,
        module: str,
        loaders: dict[str, Callable[[], Tensor]],
        weights: str,
        dtype: torch.dtype,
    ) -> None:
        if weights not in FORMATS:
            raise ValueError(
                f"weights is {weights!r}; it must be one of {', '.join(FORMATS)}"
            )
        self._module, self._left = module, dict(loaders)
        self._weights, self._format, self._dtype = weights, FORMATS[weights], dtype
        self._is_int4 = weights.startswith("int4")

    def read(self, zero_points: bool, gptq_offset: int) -> dict[str, Tensor]:
        """By the endings of our tensors' names: '', '_scale', '_zero' and so on."""
        if zero_points and not self._is_int4:
            raise ValueError(f"zero_points needs int4 weights, not {self._weights}")
        if self._weights == "plain":
            found = {"": self._take("weight", rank=2, floats=True).to(self._dtype)}
        elif "qweight" in self._left:
            found = self._read_awq_or_gptq(zero_points, gptq_offset)
        elif self._is_int4 or (
            self._format.codes == torch.int8 and "weight_packed" in self._left
        ):
            found = self._read_compressed_integers(zero_points)
        else:
            found = self._read_bytes()
        if "bias" in self._left:
            found["_bias"] = self._take("bias", rank=1, floats=True).to(self._dtype)
            self._expect(len(found["_bias"]) == len(found[""]), "one for each row")
        for name in self._left.keys() - _WITHOUT_BEARING:
            # A symmetric quantiser may save its zeros.
            is_idle = name.endswith("zero_point") and not self._take(name).float().any()
            if not is_idle:
                raise ValueError(
                    f"'{self._module}.{name}' is no part of {self._weights} weights"
                )
        return found

    def _take(
        self,
        *names: str,
        rank: int | None = None,
        types: tuple[torch.dtype, ...] = (),
        floats: bool = False,
    ) -> Tensor:
        """The first of those tensors that is there."""
        name = next((each for each in names if each in self._left), None)
        if name is None:
            raise ValueError(
                f"'{self._module}.{names[0]}' is missing, and {self._weights} "
                "weights need it"
            )
        self._latest = name, (tensor := self._left.pop(name)())
        self._expect(rank in (None, tensor.dim()), f"{rank} dimensions")
        self._expect(not types or tensor.dtype in types, " or ".join(map(str, types)))
        is_float = tensor.is_floating_point() and tensor.itemsize > 1
        self._expect(is_float or not floats, "floats of 16 bits or more")
        return tensor

    def _expect(self, holds: bool, wanted: str) -> None:
        """Of the tensor that was taken last."""
        if not holds:
            name, tensor = self._latest
            raise ValueError(
                f"'{self._module}.{name}' is {tensor.dtype} {list(tensor.shape)}; "
                f"for {self._weights} weights it must have {wanted}"
            )

    def _take_words(self, name: str) -> Tensor:
        self._expect_integers(name)
        return self._take(name, rank=2, types=(torch.int32,))

    def _expect_integers(self, name: str) -> None:
        if not (self._is_int4 or self._format.codes == torch.int8):
            raise ValueError(
                f"'{self._module}.{name}' holds integers, not {self._weights} weights"
            )

    def _spread(self, values: Tensor, rows: int, cols: int) -> Tensor:
        """Repeats scales or zero points that cover more than ours do."""
        own = self._format
        shape = -(-rows // own.rows), cols // own.cols if own.cols else 1
        if values.dim() < 2:
            values = values.reshape(-1, 1)
        self._expect(
            values.dim() == 2
            and len(values) in (1, shape[0])
            and values.shape[1] > 0
            and shape[1] % values.shape[1] == 0
            and cols % (own.cols or 1) == 0,
            f"the shape {list(shape)}, for a matrix of {[rows, cols]}",
        )
        repeated = values[:, :, None].expand(shape[0], -1, shape[1] // values.shape[1])
        return repeated.reshape(shape).contiguous()

    def _read_awq_or_gptq(self, zero_points: bool, offset: int) -> dict[str, Tensor]:
        bits = 4 if self._is_int4 else 8
        words = self._take_words("qweight")
        scales = self._take("scales", rank=2, floats=True).T
        is_gptq = words.shape[1] == len(scales)

        def by_row(words: Tensor) -> Tensor:
            fields = _fields(words, bits)
            if not is_gptq:
                fields = fields.unflatten(1, (-1, 8))[..., _AWQ_ORDER].flatten(1)
            return fields.T

        self._expect(is_gptq or bits == 4, "a column for each of qweight's")
        codes = _fields(words.T, bits) if is_gptq else by_row(words)
        self._expect(len(scales) == len(codes), "a column for each row of the matrix")
        spread = self._spread(scales, *codes.shape)
        zeros = by_row(self._take_words("qzeros"))
        self._expect(zeros.shape == scales.shape, "a zero point for each scale")
        zeros = (zeros + offset * is_gptq) & (2**bits - 1)
        return self._integers(codes, spread, zeros, zero_points, scales.shape[1])

    def _read_compressed_integers(self, zero_points: bool) -> dict[str, Tensor]:
        bits = 4 if self._is_int4 else 8
        codes = _fields(self._take_words("weight_packed"), bits)
        if "weight_shape" in self._left:
            shape = self._take("weight_shape").tolist()
            self._expect(shape == list(codes.shape), f"the values {list(codes.shape)}")
        scales = self._take("weight_scale", rank=2, floats=True)
        spread, zeros = self._spread(scales, *codes.shape), None
        if zero_points or "weight_zero_point" in self._left:
            words = self._take_words("weight_zero_point")
            zeros = _fields(words.T, bits).T[: len(codes)]
            self._expect(zeros.shape == scales.shape, "a zero point for each scale")
        return self._integers(codes, spread, zeros, zero_points, scales.shape[1])

    def _integers(
        self,
        codes: Tensor,
        scales: Tensor,
        zeros: Tensor | None,
        zero_points: bool,
        groups: int,
    ) -> dict[str, Tensor]:
        """From unsigned codes, one in a byte, and the zeros that were taken last."""
        found = {"_scale": scales.to(self._format.scales or self._dtype)}
        middle = 8 if self._is_int4 else 128
        if zeros is not None and zero_points:
            found["_zero"] = self._spread(zeros, *codes.shape)
        elif zeros is not None:
            self._expect(bool((zeros == middle).all()), f"only zero points of {middle}")

        # Sorted by their groups, the columns that share a scale are neighbours.
        if {"g_idx", "weight_g_idx"} & self._left.keys():
            given = self._take("g_idx", "weight_g_idx", rank=1)
            ranked, order = given.long().sort(stable=True)
            place = torch.arange(codes.shape[1], device=order.device)
            is_even = ranked.equal(place * groups // len(place))
            self._expect(is_even, f"as many columns in each of {groups} groups")
            if not order.equal(place):
                codes, found["_order"] = codes[:, order], order.int()
        if self._is_int4:
            return found | {"": (codes[:, ::2] | codes[:, 1::2] << 4).contiguous()}
        return found | {"": (codes ^ 128).contiguous().view(torch.int8)}

    def _read_bytes(self) -> dict[str, Tensor]:
        own = self._format
        assert own.codes is not None
        are_nibbles = own.codes == torch.uint8
        types = (torch.int8, torch.float4_e2m1fn_x2) * are_nibbles
        codes = self._take("weight", "weight_packed", rank=2, types=(own.codes, *types))
        found = {"": codes.view(own.codes)}
        shape = len(codes), codes.shape[1] * (1 + are_nibbles)

        names = "weight_scale", "weight_scale_inv", "scale"
        if own.scales == torch.uint8:
            powers = self._take(*names, types=(torch.uint8, torch.float8_e8m0fnu))
            scales = powers.view(torch.uint8)
        elif own.scales == _FP8:
            scales = self._take(*names, types=(_FP8,))
        else:
            scales = self._take(*names)
            if scales.dtype == torch.uint8:
                scales = scales.view(torch.float8_e8m0fnu)
            self._expect(scales.is_floating_point(), "floats")
            scales = scales.to(own.scales or self._dtype)
        found["_scale"] = self._spread(scales, *shape)

        if self._weights == "nvfp4":
            # Model Optimizer's multiplies, and compressed-tensors' divides.
            divides = "weight_global_scale" in self._left
            scale = self._take_number(
                "weight_global_scale" if divides else "weight_scale_2"
            )
            found["_global_scale"] = 1 / scale if divides else scale
        if self._weights == "fp8_static":
            found["_input_scale"] = self._take_number("input_scale", "activation_scale")
        return found

    def _take_number(self, *names: str) -> Tensor:
        number = self._take(*names, floats=True)
        self._expect(number.numel() == 1, "one number")
        return number.float().reshape(1)
