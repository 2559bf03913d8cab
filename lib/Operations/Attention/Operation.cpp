//===- Operation.cpp - The forward pass of attention ----------------------===//

#include "Operation.h"

#include "kernelgen/Operation/Recording.h"
#include "kernelgen/Support/Error.h"

#include <cmath>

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

`--int8` multiplies q and k [as 8-bit integers](int8.md#attention), for diffusion models.

With `--fp8`, q, k and v are OCP's E4M3 codes, each tensor with one scale. The scores take the
fp8 matrix instruction where the target has one that divides the head. The softmax's weights keep
16 bits, so a launch first widens v into the workspace, and without that instruction q and k too.

Strides are multiples of 16 bytes. Starts are clamped to the tensors, and rows in no
sequence are not written. `sm_90a` always has a persistent grid.)",
      .size = "seq_q",
      .kernels = R"(attention_([0-9]+x[0-9]+x[0-9]+|quantise_|widen_))",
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
           "--heads 2 --kv-heads 1 --head-dim 120 --seqlen 8192 --int8",
           "--heads 2 --kv-heads 1 --head-dim 128 --seqlen 1 --causal --fp8",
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
  Signature tensors;
  auto addHeads = [&](auto role, const char *name, const std::string &side,
                      const char *heads, const char *width,
                      const char *type = "dtype",
                      const std::string &also = "") {
    tensors.push_back(
        role(name, type, {"batch", "seq_" + side, heads, width}, "")
            .strided({maxStride, maxKeyStride, maxStride})
            .when("varlen == 0" + also));
    tensors.push_back(role(name, type, {"total_" + side, heads, width}, "")
                          .strided({maxKeyStride, maxStride})
                          .when("varlen" + also));
  };
  for (auto [type, also] :
       {std::pair("dtype", " && fp8 == 0"), {"f8e4m3", " && fp8"}}) {
    addHeads(kernelgen::read, "q", "q", "heads", "head_dim", type, also);
    addHeads(kernelgen::read, "k", "k", "kv_heads", "head_dim", type, also);
    addHeads(kernelgen::read, "v", "k", "kv_heads", "value_dim", type, also);
  }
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
       read("q_scale", "f32", {"1"}, "Multiplies the queries").when("fp8"),
       read("k_scale", "f32", {"1"}, "Multiplies the keys").when("fp8"),
       read("v_scale", "f32", {"1"}, "Multiplies the values").when("fp8"),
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

void AttentionProblem::addHeads(Parameters &list) {
  constexpr Limits width{8, maxHeadDim, 8};
  list.integer("heads", heads, {1, maxHeads}, "Query heads")
      .required()
      .fromModel();
  list.integer("kv_heads", kvHeads, {1, maxHeads}, "Key and value heads")
      .byDefault("--heads", [this] { return heads; })
      .fromModel();
  list.integer("head_dim", headDim, width, "The width of q and k")
      .required()
      .fromModel();
  list.integer("value_dim", valueDim, width, "The width of v")
      .byDefault("--head-dim, or 128 for 192",
                 [this] { return headDim == 192 ? 128 : headDim; })
      .fromModel();
  list.type("dtype", type, {DataType::BF16, DataType::F16},
            "Of q, k, v and out");
}

void AttentionProblem::addMask(Parameters &list) {
  auto isCausal = [this] { return causal; };
  list.flag("causal", causal,
            "A query sees no later key; the last query lines up with the "
            "last key")
      .negatable();
  list.integer("window", window, {1, maxWindow},
               "A causal query sees this many keys up to its own")
      .orNone();
  list.integer("lookahead", lookahead, {0, maxWindow / 2},
               "It also sees this many later keys")
      .onlyWith("--causal", isCausal)
      .addedLater();
  list.integer("chunk", chunk, {1, maxWindow},
               "Keys form chunks of this length, and it sees only its own")
      .orNone()
      .onlyWith("--causal", isCausal)
      .addedLater();
  list.flag("alibi", alibi,
            "A score falls by its head's slope times the distance to the key")
      .addedLater();
  list.flag("sinks", sinks,
            "Take a logit for each head that joins the denominator");
}

void AttentionProblem::addScores(Parameters &list) {
  list.flag("lse", lse, "Also give each row's log-sum-exp");
  list.positive("scale", scale, "Multiplies the scores")
      .byDefault("1/sqrt(head-dim)", [this] {
        return 1 / std::sqrt(static_cast<double>(headDim));
      });
  list.positive("softcap", softcap, "A scaled score s becomes X tanh(s / X)")
      .orNone()
      .addedLater();
}

Parameters AttentionProblem::parameters() {
  Parameters list;
  addHeads(list);
  addMask(list);
  list.flag("varlen", varlen, "Sequences lie end to end, divided by cu_seqlens")
      .alsoCalled("packed")
      .attribute("packed")
      .stored("packed");
  addScores(list);
  addRecording(list, "score_fn", scoreFn,
               "A Python function that changes each scaled score");
  addRecording(list, "mask_fn", maskFn,
               "A Python function that says which keys a query may see");
  list.flag("int8", int8,
            "Quantise q and k, which makes the scores approximate")
      .addedLater();
  list.flag("fp8", fp8, "Take q, k and v as E4M3 codes, with their scales")
      .addedLater();
  list.lengths("seqlen", lengths,
               "Build only the plans for these lengths; they still serve any")
      .wantedSizes()
      .attribute("lengths");
  list.exp2(exp2);
  list.word("grid", grid, {"default", "persistent"},
            "A workgroup for each tile, or a few that loop over them")
      .tuned()
      .attribute("persistent");
  list.schedule(schedule);
  return list;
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
  Formula::check("score-fn", scoreFn,
                 {"score", "batch", "head", "query", "key"});
  Formula::check("mask-fn", maskFn, {"batch", "head", "query", "key"});
  if (int8 && hasFormula())
    badInput("int8 is true; it excludes score-fn and mask-fn");
  if (fp8 && int8)
    badInput("fp8 is true; it excludes int8");
  for (auto [name, width] :
       {std::pair("head-dim", headDim), {"value-dim", valueDim}})
    if (fp8 && width % maxAlignment != 0)
      badInput(name, " is ", width, "; with fp8 it must be a multiple of ",
               maxAlignment);
  // Keys share scales, and their centre moves all of a query's scores.
  if (int8 && (causal || varlen || sinks || lse || softcap != 0))
    badInput(
        "int8 is true; it excludes causal, varlen, sinks, lse and softcap");
  if (constexpr int64_t widest = 256; int8 && headDim > widest)
    badInput("head-dim is ", headDim, "; with int8 it must be at most ",
             widest);
}

} // namespace kernelgen
