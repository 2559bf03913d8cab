//===- Operation.cpp - A mixture-of-experts layer -------------------------===//

#include "Operation.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

About about() {
  return {
      .name = "moe",
      .summary = "A mixture-of-experts layer",
      .description = R"(
Each token's output is the weighted sum of its experts' gated MLPs. A call brings ids
and weights, or logits for the [router](formats.md#routing). An id that is no expert's
adds nothing. [Formats](formats.md) has the types and shapes of quantised weights.

By default a token's picks are summed in a fixed order, so every run gives the same
bits. `--combine atomic` needs less workspace, but adds in the output's type and in any
order.)",
      .size = "tokens",
      .kernels =
          R"(moe_(stage[12]_[0-9]+x[0-9]+x[0-9]+|combine|clear|quantise_|pack_))",
      .examples =
          {"--experts 8 --topk 2 --hidden 1024 --inter 512",
           ("--experts 8 --topk 2 --hidden 360 --inter 96 --dtype fp16 --act "
            "gelu --tile SMALL"),
           ("--experts 8 --topk 2 --hidden 256 --inter 128 --act gelu_tanh "
            "--combine atomic --tile 64x128x64"),
           ("--experts 8 --topk 2 --hidden 256 --inter 128 --shared-experts 1 "
            "--local-experts 4 --tile SMALL"),
           ("--experts 8 --topk 2 --hidden 384 --inter 256 --tile 64x128x128 "
            "--weights fp8|fp8_block|mxfp4_a8|int4"),
           ("--experts 8 --topk 2 --hidden 352 --inter 96 --tile 64x128x128 "
            "--weights mxfp4 --biases --interleaved --swiglu-limit 7")},
      .extremes =
          {"--hidden 8 --inter 8 --experts 1 --topk 1",
           "--hidden 8 --inter 8 --experts 4096 --topk 32 --tile SMALL"},
      .scheduleFields = {"tile", "waves", "slots", "band", "ahead", "atom",
                         "persistent", "split", "cluster", "unsorted"}};
}

Signature signature() {
  // Servers pad the rows of their weights, to spread them over the memory's
  // channels. With this limit, a tile's rows lie within a 32-bit byte offset.
  std::vector<int64_t> padded{maxStride, 2 * maxRowLength};
  return {
      read("x", "dtype", {"tokens", "hidden"}),
      read("w1", "codes", {"held", "matrices * inter", "hidden_codes"},
           "Gate, then up")
          .strided(padded),
      read("w2", "codes", {"held", "hidden", "inter_codes"}).strided(padded),
      read("topk_ids", "i32", {"tokens", "topk"}).unless("router_logits"),
      read("topk_weights", "f32", {"tokens", "topk"}).unless("router_logits"),
      read("w1_scale", "scales",
           {"held", "matrices * inter_blocks", "hidden_scales"})
          .when("quantised"),
      read("w2_scale", "scales", {"held", "hidden_blocks", "inter_scales"})
          .when("quantised"),
      read("w1_zero", "u8", {"held", "matrices * inter", "hidden_scales"})
          .when("zero_points"),
      read("w2_zero", "u8", {"held", "hidden", "inter_scales"})
          .when("zero_points"),
      read("w1_global_scale", "f32", {"held", "matrices"}).when("nvfp4"),
      read("w2_global_scale", "f32", {"held"}).when("nvfp4"),
      read("w1_input_scale", "f32", {"1"}).when("static"),
      read("w2_input_scale", "f32", {"1"}).when("static"),
      read("w1_bias", "dtype", {"held", "matrices * inter"}).when("biases"),
      read("w2_bias", "dtype", {"held", "hidden"}).when("biases"),
      read("expert_map", "i32", {"experts + shared_experts"},
           "Each expert's place in the weights, or −1")
          .when("local_experts"),
      read("shared_logits", "f32", {"tokens"}).when("shared_gate"),
      read("router_logits", "f32", {"tokens", "experts"})
          .strided({maxLogitStride})
          .optional(),
      read("router_bias", "f32", {"experts"})
          .when("router_bias")
          .optional("router_logits"),
      written("out", "dtype", {"tokens", "hidden"})};
}

} // namespace

const Declaration &declareMoe() {
  static const Declaration declared = declare<MoeProblem>(about(), signature());
  return declared;
}

Settings MoeProblem::derived() const {
  const OperandFormat &weights = specOf(format).weights;
  Settings names{
      {"held", heldExperts()},
      {"matrices", matrices()},
      {"quantised", weights.isQuantised()},
      {"nvfp4", weights.scaling == Scaling::Nested},
      {"static", specOf(format).activations.scaling == Scaling::Static},
      {"codes", std::string(nameOf(weights.codeType(type)))},
      {"scales", std::string(nameOf(weights.scaleType(type)))}};
  for (auto [name, length] : {std::pair("hidden", hidden), {"inter", inter}}) {
    names[strCat(name, "_codes")] = weights.codeCols(length);
    names[strCat(name, "_scales")] = weights.scaleCols(length);
    names[strCat(name, "_blocks")] = weights.scaleRows(length);
  }
  return names;
}

void MoeProblem::check() const {
  RouteProblem{experts, topK, router}.check();
  if (int64_t spare = std::min(maxTopK - topK, maxExperts - experts);
      sharedExperts > spare)
    badInput("shared-experts is ", sharedExperts, "; it must be from 0 to ",
             spare, ", since they count towards the ", maxTopK,
             " of topk and the ", maxExperts, " experts");
  if (localExperts > experts + sharedExperts)
    badInput("local-experts is ", localExperts, "; it must be from 1 to ",
             experts + sharedExperts);

  const FormatSpec &spec = specOf(format);
  checkDepth("hidden", hidden, spec);
  checkDepth("inter", inter, spec);
  if (interleaved && spec.weights.scaling == Scaling::Block)
    badInput("weights are ", spec.name,
             ", whose scales span rows; they cannot be interleaved");
  if (interleaved && spec.weights.scaling == Scaling::Nested)
    badInput(
        "weights are ", spec.name,
        ", whose gate and up each have a scale; they cannot be interleaved");
  int64_t bytes = matrices() * inter * spec.weights.codeCols(hidden) *
                  bytesOf(spec.weights.codeType(type));
  if (bytes > INT32_MAX)
    badInput("hidden ", hidden, " and inter ", inter, " make one expert's w1 ",
             bytes, " bytes; it must be under 2 GiB");
  if (swigluLimit != 0 && activation != Activation::Silu)
    badInput("act is ", activationNames.nameOf(activation),
             "; with a swiglu-limit it must be silu");
  if (swigluLimit != 0 && bounds.clamp != 0)
    badInput("clamp is ", bounds.clamp,
             "; it excludes swiglu-limit, which clamps too");
  if (ungated && (swigluLimit != 0 || bounds.clamp != 0 || interleaved))
    badInput("ungated is true; it excludes swiglu-limit, clamp and "
             "interleaved, which need a gate and an up");
  if (ungated)
    Formula::check("act-fn", actFn, {"x"});
  else
    Formula::check("act-fn", actFn, {"gate", "up"});
  if (!actFn.empty() &&
      (activation != Activation::Silu || swigluLimit != 0 || bounds.clamp != 0))
    badInput("act-fn is given; it excludes act, swiglu-limit and clamp");
  if (ungated && activation == Activation::Situ)
    badInput("ungated is true; situ needs a gate and an up");
}

} // namespace kernelgen
