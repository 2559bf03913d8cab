"""What is timed: each row's shapes, and the bundle that serves it."""

import shlex
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

LIBRARY = "libkernelgen_rt.so"
PAGE_SIZE = 16
SWIGLU_LIMIT = 7
# These do not do the row's work, or are our own.
BASELINES = {"read", "copy", "empty", "dense", "grouped_mm", "triton-2", "triton-4"}


@dataclass(frozen=True)
class Moe:
    hidden: int
    inter: int
    experts: int
    topk: int
    tokens: int
    routing: str = "uniform"
    # fp8_block, int4_g128, or mxfp4 with gpt-oss's biases and activation.
    weights: str = "plain"
    # Every token then chooses the last expert.
    last_is_shared: bool = False
    # Otherwise the call brings ids and their weights.
    from_logits: bool = True


@dataclass(frozen=True)
class Align:
    experts: int
    tokens: int
    topk: int = 8
    block: int = 64
    routing: str = "uniform"


@dataclass(frozen=True)
class Attention:
    """Causal."""

    batch: int
    length: int
    heads: int
    kv_heads: int
    width: int = 128
    fp8: bool = False


@dataclass(frozen=True)
class Paged:
    """Each sequence's last `queries` tokens are new."""

    lengths: tuple[int, ...]
    heads: int
    kv_heads: int
    width: int
    fp8: bool = False
    queries: int = 1


@dataclass(frozen=True)
class Mla:
    """One new token in each sequence."""

    lengths: tuple[int, ...]
    heads: int
    # DeepSeek's heads are 192 wide before they are absorbed.
    scale: float = round(192**-0.5, 4)


@dataclass(frozen=True)
class Softmax:
    rows: int
    cols: int


@dataclass(frozen=True)
class RmsNorm:
    rows: int
    cols: int


@dataclass(frozen=True)
class Gemm:
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Linear:
    """In fp8, the rows come quantised, as a norm leaves them."""

    m: int
    n: int
    k: int
    weights: str


@dataclass(frozen=True)
class Int8Gemm:
    """With scales by row and by column, and a bias."""

    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Int8Layer:
    """The same, after rotating and quantising bf16 rows."""

    m: int
    n: int
    k: int
    rotation: int = 256


@dataclass(frozen=True)
class Delta:
    """With the norms of q and k, from raw gates. The heads are Qwen3.5-35B's."""

    batch: int
    length: int
    # The gated norm of the result.
    norm: bool = False
    k_heads: int = 16
    v_heads: int = 32
    width: int = 128


@dataclass(frozen=True)
class Step:
    """A whole model's decode step."""

    model: str
    batch: int
    context: int = 4096

    @property
    def config(self) -> Path:
        return Path(__file__).with_name("models") / f"{self.model}.json"


Product = Gemm | Linear | Int8Gemm | Int8Layer
Shape = (
    Moe | Align | Attention | Paged | Mla | Softmax | RmsNorm | Product | Delta | Step
)


@dataclass(frozen=True)
class Row:
    name: str
    shape: Shape
    # The same work without pages. Its bundle is a peer, and has no label.
    dense: "Row | None" = None

    @property
    def group(self) -> str:
        """The rows that share a mean. Few tokens are bound by memory, and many not."""
        kind, *rest = self.name.split("/")
        match self.shape:
            case _ if kind == "unseen":
                return kind
            case Moe(tokens=tokens):
                return f"{kind}, {'few' if tokens <= 64 else 'many'} tokens"
            case Linear(m=rows):
                return f"{kind} {rest[0]}, {'few' if rows <= 64 else 'many'} rows"
            case Delta():
                return f"{kind} {rest[0]}"
        return kind

    @property
    def options(self) -> str:
        """For kernel-gen. No bundle is told its token count or sequence length."""
        match self.shape:
            case Moe(hidden, inter, experts, topk, weights=weights):
                sizes = f"--hidden {hidden} --inter {inter}"
                if weights != "plain":
                    sizes += f" --weights {weights}"
                if weights == "mxfp4":
                    sizes += f" --biases --interleaved --swiglu-limit {SWIGLU_LIMIT}"
                return f"moe {sizes} --experts {experts} --topk {topk}"
            case Align(experts, block=block):
                return f"align --experts {experts} --block {block}"
            case Attention(_, _, heads, kv_heads, width, fp8):
                sizes = f"--heads {heads} --kv-heads {kv_heads} --head-dim {width}"
                return f"attention {sizes} --causal" + fp8 * " --fp8"
            case Paged(_, heads, kv_heads, width, fp8):
                sizes = f"--heads {heads} --kv-heads {kv_heads} --head-dim {width}"
                cache = f"--page-size {PAGE_SIZE}" + (" --kv-dtype fp8" if fp8 else "")
                return f"paged-attention {sizes} {cache}"
            case Mla(_, heads, scale):
                return f"mla --heads {heads} --page-size {PAGE_SIZE} --scale {scale}"
            case Delta(_, _, norm, k_heads, v_heads, width):
                sizes = f"--k-heads {k_heads} --v-heads {v_heads} --k-dim {width}"
                options = "--l2norm --raw-gates" + (" --norm" if norm else "")
                return f"delta-rule {sizes} --v-dim {width} {options}"
            case Step():
                return f"model {shlex.quote(str(self.shape.config))}"
            case Softmax(_, cols):
                return f"softmax --cols {cols}"
            case RmsNorm(_, cols):
                return f"rms-norm --cols {cols}"
            case Gemm(_, n, k):
                return f"gemm --n {n} --k {k}"
            case Linear(_, n, k, weights):
                layer = f"gemm --n {n} --k {k} --weights {weights}"
                return layer + (" --quantised" if weights == "fp8" else "")
            case Int8Gemm(_, n, k):
                return f"gemm --dtype int8 --n {n} --k {k}"
            case Int8Layer(_, n, k, run):
                return f"gemm --dtype int8 --n {n} --k {k} --input bf16 --rotate {run}"

    @property
    def bundle(self) -> str:
        if isinstance(self.shape, Step):
            return self.shape.model
        name = "-".join(w for w in self.options.split() if not w.startswith("--"))
        flags = [flag for flag in ("--norm", "--fp8") if flag in self.options]
        return name + "".join(flag[1:] for flag in flags)

    def builds_in(self, folder: Path) -> dict[str, Path]:
        """The row's bundle under each label that has one."""
        found = sorted(folder.glob(f"*/{self.bundle}"))
        return {path.parent.name: path for path in found}


QWEN3_30B = (2048, 768, 128, 8)
QWEN3_235B_TP4 = (4096, 384, 128, 8)
QWEN3_5_35B = (2048, 512, 256, 8)
OLMOE = (2048, 1024, 64, 8)
MIXTRAL = (4096, 14336, 8, 2)
DEEPSEEK_V3_TP8 = (7168, 256, 257, 9)
GPT_OSS_20B = (2880, 2880, 32, 4)
GPT_OSS_120B = (2880, 2880, 128, 4)
MINIMAX_H3 = {
    "qkv": (3802, 21504, 5376),
    "mlp_up": (3802, 28672, 5376),
    "mlp_down": (3802, 5376, 14336),
    "attn_out": (3802, 5376, 7168),
}
# Llama-3-8B's gate and up, and 70B's output and down.
LAYERS = ((28672, 4096), (8192, 8192), (8192, 28672))
DELTA_BATCHES = {
    **{f"decode/{batch}": (batch, 1) for batch in (1, 16, 256)},
    "prefill/1x8k": (1, 8192),
    "prefill/16x1k": (16, 1024),
}
DECODE_BATCHES = {
    "1x1k": (1024,),
    "1x32k": (32768,),
    "16x8k": 16 * (8192,),
    "64x4k": 64 * (4096,),
    "uneven": (*31 * (500,), 100_000, *32 * (500,)),
}


def prefill(name: str, dense: Attention) -> Row:
    lengths, sizes = dense.batch * (dense.length,), (dense.heads, dense.kv_heads)
    shape = Paged(lengths, *sizes, dense.width, queries=dense.length)
    return Row(name, shape, Row(name, dense))


def layers(
    name: str, sizes: tuple[int, int, int, int], weights: str, *tokens: int | str
) -> list[Row]:
    """A count of tokens may name its routing, as in '512-skewed'."""
    rows = []
    for label in tokens:
        count, _, routing = str(label).partition("-")
        shape = Moe(*sizes, int(count), routing or "uniform", weights)
        rows.append(Row(f"{name}/{label}", shape))
    return rows


TOKENS = (1, 4, 16, 64, 512, "512-skewed", 4096, "4096-skewed")

ROWS = [
    *layers("moe/qwen3-30b", QWEN3_30B, "plain", *TOKENS),
    *layers("moe/mixtral", MIXTRAL, "plain", *TOKENS),
    *layers("fp8/qwen3.5-35b", QWEN3_5_35B, "fp8_block", *TOKENS),
    *(
        Row(
            f"fp8/deepseek-v3-tp8/{t}",
            Moe(*DEEPSEEK_V3_TP8, t, "uniform", "fp8_block", True, from_logits=False),
        )
        for t in (16, 512, 4096)
    ),
    *layers("mxfp4/gpt-oss-20b", GPT_OSS_20B, "mxfp4", *TOKENS[:3], 32, *TOKENS[3:]),
    *layers("int4/qwen3-30b", QWEN3_30B, "int4_g128", 1, 4, 16, 32),
    *(
        Row(f"align/{experts}/{tokens}", Align(experts, tokens))
        for experts in (128, 256, 384)
        for tokens in (1, 32, 512, 4096)
    ),
    *(
        Row(f"{name}/{length}", Attention(16384 // length, length, 16, 16, fp8=fp8))
        for name, fp8 in (("attention", False), ("attention-fp8", True))
        for length in (1024, 4096, 16384)
    ),
    *(
        Row(f"decode/{width}/{cache}/{name}", Paged(lengths, q, kv, width, fp8))
        for q, kv, width in ((32, 8, 128), (24, 4, 256))
        for cache, fp8 in (("bf16", False), ("fp8", True))
        for name, lengths in DECODE_BATCHES.items()
    ),
    *(
        Row(f"mla/{heads}/{batch}x8k", Mla(batch * (8192,), heads))
        for heads in (16, 128)
        for batch in (1, 64)
    ),
    *(
        prefill(f"prefill/{length}", Attention(16384 // length, length, 32, 8))
        for length in (1024, 4096, 16384)
    ),
    Row("softmax/32768x4096", Softmax(32768, 4096)),
    Row("softmax/1024x131072", Softmax(1024, 131072)),
    *(Row(f"rms-norm/{rows}x4096", RmsNorm(rows, 4096)) for rows in (1, 64, 32768)),
    *(Row(f"gemm/{n}", Gemm(n, n, n)) for n in (4096, 8192)),
    *(
        Row(f"linear/{name}/{m}x{n}x{k}", Linear(m, n, k, weights))
        for name, weights in (("bf16", "plain"), ("fp8", "fp8"), ("int4", "int4_g128"))
        for n, k in LAYERS
        for m in ((1, 4, 16, 32, 4096) if name == "int4" else (1, 16, 4096))
    ),
    *(Row(f"int8-gemm/{name}", Int8Gemm(*mnk)) for name, mnk in MINIMAX_H3.items()),
    *(Row(f"int8-layer/{name}", Int8Layer(*mnk)) for name, mnk in MINIMAX_H3.items()),
    *(
        Row(f"{kind}/{name}", Delta(batch, length, norm))
        for kind, norm in (("delta", False), ("delta-norm", True))
        for name, (batch, length) in DELTA_BATCHES.items()
    ),
    *(
        Row(f"step/{model}/{batch}", Step(model, batch))
        for model in ("llama-3.1-8b", "llama-3.1-8b-int4", "qwen3-30b-fp8")
        for batch in (1, 16)
    ),
    # No size is tuned for these, but the tiles for 25 to 104 rows rest on them.
    *layers("untuned/qwen3-235b-tp4", QWEN3_235B_TP4, "plain", 37, 1000),
    # These have had no part in any choice.
    *layers("unseen/olmoe", OLMOE, "plain", 2, 7, 100, "700-skewed", 1300),
    *layers("unseen/qwen3-235b-tp4", QWEN3_235B_TP4, "plain", 3, 2500),
    *layers("unseen/fp8-qwen3-30b", QWEN3_30B, "fp8_block", 2, 24, "1500-skewed"),
    *layers("unseen/gpt-oss-120b", GPT_OSS_120B, "mxfp4", 2, 24, "1500-skewed"),
    *(
        Row(f"unseen/int4/{m}x5120x13824", Linear(m, 5120, 13824, "int4_g128"))
        for m in (2, 24)
    ),
    Row("unseen/delta/decode/48", Delta(48, 1, norm=True)),
    Row("unseen/delta/prefill/5x700", Delta(5, 700, norm=True)),
    Row("unseen/attention-gqa/3000", Attention(4, 3000, 32, 4)),
]


def select(patterns: list[str]) -> list[Row]:
    """The rows that match a pattern, or lie under one."""
    chosen: list[Row] = []
    for pattern in patterns or ["*"]:
        found = [row for row in ROWS if fnmatchcase(f"{row.name}/", f"{pattern}/*")]
        if not found:
            sys.exit(f"no row matches '{pattern}'; `list` shows them")
        chosen += [row for row in found if row not in chosen]
    return chosen
