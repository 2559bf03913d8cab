//===- Operation.cpp - The forward pass of attention ----------------------===//

#include "Operation.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

About about() {
  return {
      .name = "attention",
      .summary = "Flash attention, for prefill",
      .description = R"(
`out = softmax(scale · q · kᵀ) · v`. A query that sees no key gives zeros, and an `lse` of
−∞. Its result depends only on the keys that it sees, whatever the others hold. Scores may
have any size that f32 can hold. A sink is neither scaled nor capped. ALiBi comes
after the cap.

Strides are multiples of 16 bytes. Starts are clamped to the tensors, and rows in no
sequence are not written. `sm_90a` always has a persistent grid.)",
      .size = "seq_q",
      .kernels = R"(attention_[0-9]+x[0-9]+x[0-9]+)",
      .examples =
          {("--heads 2 --kv-heads 1 --causal --seqlen 8192 --dtype "
            "bf16|fp16 --head-dim 64|128|192|256"),
           ("--heads 2 --kv-heads 1 --causal --seqlen 8192 --head-dim "
            "128 --grid persistent --exp2 fast|guarded"),
           ("--heads 2 --head-dim 64 --causal --window 128 --sinks "
            "--varlen --lse"),
           "--heads 2 --head-dim 64 --seqlen 100 --softcap 30",
           ("--heads 1 --head-dim 96 --seqlen 1 --causal --window 70 "
            "--lookahead 30 --alibi"),
           ("--heads 1 --head-dim 40 --value-dim 72 --seqlen 1 --causal "
            "--chunk 100"),
           "--heads 2 --head-dim 128"},
      .extremes =
          {"--heads 1 --head-dim 8|512 --causal --chunk 1 --seqlen 1",
           ("--heads 1 --head-dim 64 --causal --lookahead 536870912 --window "
            "1073741824 --seqlen 1"),
           "--heads 1 --head-dim 64 --causal --window 1|1073741824 --seqlen 1"},
      .scheduleFields = {"tile", "waves", "slots", "band", "ahead", "atom",
                         "persistent"}};
}

Signature signature() {
  // With this, a tile's rows lie within a 32-bit byte offset.
  constexpr int64_t maxRowStride = int64_t{1} << 21;
  Signature tensors;
  auto addHeads = [&](auto role, const char *name, const std::string &side,
                      const char *heads, const char *width) {
    tensors.push_back(
        role(name, "dtype", {"batch", "seq_" + side, heads, width}, "")
            .strided({maxStride, maxRowStride, maxStride})
            .when("varlen == 0"));
    tensors.push_back(role(name, "dtype", {"total_" + side, heads, width}, "")
                          .strided({maxRowStride, maxStride})
                          .when("varlen"));
  };
  addHeads(kernelgen::read, "q", "q", "heads", "head_dim");
  addHeads(kernelgen::read, "k", "k", "kv_heads", "head_dim");
  addHeads(kernelgen::read, "v", "k", "kv_heads", "value_dim");
  addHeads(written, "out", "q", "heads", "value_dim");
  tensors.back().filledWith(0);
  tensors.insert(
      tensors.end(),
      {read("cu_seqlens_q", "i32", {"bounds"},
            "Where each sequence starts, and the last ends")
           .when("varlen"),
       read("cu_seqlens_k", "i32", {"bounds"}).when("varlen"),
       read("sinks", "f32", {"heads"}).when("sinks"),
       read("alibi_slopes", "f32", {"batch", "heads"})
           .when("alibi && varlen == 0"),
       read("alibi_slopes", "f32", {"bounds - 1", "heads"})
           .when("alibi && varlen"),
       read("scale", "f32", {"1"}, "In place of the scalar, and of any sign")
           .optional(),
       written("lse", "f32", {"batch", "heads", "seq_q"})
           .when("lse && varlen == 0"),
       written("lse", "f32", {"heads", "total_q"})
           .when("lse && varlen")
           .filledWith(-INFINITY)});
  return tensors;
}

} // namespace

const Declaration &declareAttention() {
  static const Declaration declared =
      declare<AttentionProblem>(about(), signature());
  return declared;
}

Expr AttentionProblem::lengthOf(const std::string &side) const {
  return varlen ? Expr::named("total_" + side) /
                      max(Expr::named("bounds") - 1, Expr(1))
                : Expr::named("seq_" + side);
}

void AttentionProblem::check() const {
  if (heads % kvHeads != 0)
    badInput("heads is ", heads, "; it must be a multiple of kv-heads, ",
             kvHeads);
  if (window != 0 && !causal)
    badInput("window is ", window, "; only causal attention may have one");
  if (chunk != 0 && window + lookahead != 0)
    badInput("chunk is ", chunk, "; it excludes a window and a lookahead");
}

} // namespace kernelgen
