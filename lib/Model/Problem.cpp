//===- Problem.cpp - What a bundle computes -------------------------------===//

#include "kernelgen/Model/Problem.h"

#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Json.h"

#include <cfloat>
#include <nlohmann/json.hpp>

using nlohmann::json;

namespace kernelgen {
namespace {

constexpr EnumNames<Activation, 3> activationNames{
    {"silu", "gelu", "gelu_tanh"}};
constexpr EnumNames<Combine, 2> combineNames{{"reduce", "atomic"}};

using Fault = std::optional<std::string>;

Fault firstOf(std::initializer_list<Fault> faults) {
  for (const Fault &fault : faults)
    if (fault)
      return fault;
  return std::nullopt;
}

Fault checkType(DataType type) {
  if (type == DataType::BF16 || type == DataType::F16)
    return std::nullopt;
  return strCat("dtype is ", nameOf(type), "; it must be bf16 or fp16");
}

Fault checkCount(std::string_view name, int64_t value, int64_t most) {
  if (value >= 1 && value <= most)
    return std::nullopt;
  return strCat(name, " is ", value, "; it must be from 1 to ", most);
}

Fault checkRow(std::string_view name, int64_t value) {
  if (value > 0 && value <= maxRowLength && value % rowGranule == 0)
    return std::nullopt;
  return strCat(name, " is ", value, "; it must be a multiple of ", rowGranule,
                " from ", rowGranule, " to ", maxRowLength);
}

Fault check(const MoeProblem &moe) {
  if (Fault fault =
          firstOf({checkType(moe.type), checkRow("hidden", moe.hidden),
                   checkRow("inter", moe.inter),
                   checkCount("experts", moe.experts, maxExperts),
                   checkCount("topk", moe.topK, maxTopK)}))
    return fault;
  if (moe.topK > moe.experts)
    return strCat("topk is ", moe.topK,
                  "; it must be at most the number of experts, ", moe.experts);
  int64_t bytes = 2 * moe.inter * moe.hidden * bytesOf(moe.type);
  if (bytes >= maxExpertBytes)
    return strCat("hidden ", moe.hidden, " and inter ", moe.inter,
                  " make one expert's w1 ", bytes,
                  " bytes; it must be under 2 GiB");
  return std::nullopt;
}

Fault check(const AlignProblem &align) {
  return firstOf({checkCount("experts", align.experts, maxExperts),
                  checkCount("block", align.block, maxAlignBlock)});
}

Fault check(const GemmProblem &gemm) {
  return firstOf({gemm.isInteger() ? Fault() : checkType(gemm.type),
                  checkCount("n", gemm.n, maxGemmColumns),
                  checkRow("k", gemm.k)});
}

Fault check(const SoftmaxProblem &softmax) {
  if (!isFloat(softmax.type))
    return strCat("dtype is ", nameOf(softmax.type),
                  "; it must be f32, bf16 or fp16");
  return checkCount("cols", softmax.cols, maxRowLength);
}

Fault checkWidths(int64_t head, int64_t value) {
  if (head == 192 ? value == 128
                  : head == value && (head == 64 || head == 128 || head == 256))
    return std::nullopt;
  return strCat("head-dim is ", head, " and value-dim is ", value,
                "; they must both be 64, 128 or 256, or be 192 and 128");
}

Fault check(const AttentionProblem &attention) {
  if (Fault fault =
          firstOf({checkType(attention.type),
                   checkCount("heads", attention.heads, maxHeads),
                   checkCount("kv-heads", attention.kvHeads, maxHeads),
                   checkWidths(attention.headDim, attention.valueDim)}))
    return fault;
  if (attention.heads % attention.kvHeads != 0)
    return strCat("heads is ", attention.heads,
                  "; it must be a multiple of kv-heads, ", attention.kvHeads);
  if (attention.window < 0 || attention.window > maxWindow)
    return strCat("window is ", attention.window, "; it must be from 1 to ",
                  maxWindow, ", or 0 for none");
  if (attention.window != 0 && !attention.causal)
    return strCat("window is ", attention.window,
                  "; only causal attention may have one");
  // Kernels hold the scale in f32, times log2(e).
  if (attention.scale >= FLT_MIN && attention.scale <= FLT_MAX / 2)
    return std::nullopt;
  return strCat("scale is ", attention.scale,
                "; it must be above 0, and within the range of f32");
}

json describe(const MoeProblem &moe) {
  return {{"kind", "moe"},
          {"dtype", nameOf(moe.type)},
          {"hidden", moe.hidden},
          {"inter", moe.inter},
          {"experts", moe.experts},
          {"topk", moe.topK},
          {"activation", nameOf(moe.activation)},
          {"combine", nameOf(moe.combine)}};
}

Fault check(const RouteProblem &) { return "route is not implemented"; }

json describe(const RouteProblem &) { return {{"kind", "route"}}; }

json describe(const AlignProblem &align) {
  return {
      {"kind", "align"}, {"experts", align.experts}, {"block", align.block}};
}

json describe(const GemmProblem &gemm) {
  return {{"kind", "gemm"},
          {"dtype", nameOf(gemm.type)},
          {"n", gemm.n},
          {"k", gemm.k}};
}

json describe(const SoftmaxProblem &softmax) {
  return {{"kind", "softmax"},
          {"dtype", nameOf(softmax.type)},
          {"cols", softmax.cols}};
}

json describe(const AttentionProblem &attention) {
  return {{"kind", "attention"},           {"dtype", nameOf(attention.type)},
          {"heads", attention.heads},      {"kv_heads", attention.kvHeads},
          {"head_dim", attention.headDim}, {"value_dim", attention.valueDim},
          {"causal", attention.causal},    {"window", attention.window},
          {"sinks", attention.sinks},      {"packed", attention.packed},
          {"lse", attention.lse},          {"scale", attention.scale}};
}

Problem readProblem(const JsonField &field) {
  std::string kind = field["kind"].asString();
  if (kind == "moe")
    return MoeProblem{field["dtype"].asDataType(),
                      field["hidden"].asInteger(),
                      field["inter"].asInteger(),
                      field["experts"].asInteger(),
                      field["topk"].asInteger(),
                      field["activation"].asEnum(activationNames),
                      field["combine"].asEnum(combineNames)};
  if (kind == "align")
    return AlignProblem{field["experts"].asInteger(),
                        field["block"].asInteger()};
  if (kind == "gemm")
    return GemmProblem{field["dtype"].asDataType(), field["n"].asInteger(),
                       field["k"].asInteger()};
  if (kind == "softmax")
    return SoftmaxProblem{field["dtype"].asDataType(),
                          field["cols"].asInteger()};
  if (kind == "attention")
    return AttentionProblem{
        field["dtype"].asDataType(),    field["heads"].asInteger(),
        field["kv_heads"].asInteger(),  field["head_dim"].asInteger(),
        field["value_dim"].asInteger(), field["causal"].asBool(),
        field["window"].asInteger(),    field["sinks"].asBool(),
        field["packed"].asBool(),       field["lse"].asBool(),
        field["scale"].asNumber()};
  field["kind"].mustBe("one of moe, align, gemm, softmax, attention");
}

} // namespace

std::string_view nameOf(Activation activation) {
  return activationNames.nameOf(activation);
}

std::optional<Activation> parseActivation(std::string_view name) {
  return activationNames.parse(name);
}

std::string_view nameOf(Combine combine) {
  return combineNames.nameOf(combine);
}

std::optional<Combine> parseCombine(std::string_view name) {
  return combineNames.parse(name);
}

std::optional<std::string> findFault(const Problem &problem) {
  return std::visit([](const auto &each) { return check(each); }, problem);
}

std::string problemToJson(const Problem &problem) {
  return std::visit([](const auto &each) { return describe(each); }, problem)
      .dump();
}

Problem problemFromJson(std::string_view text) {
  const std::string source = "the manifest's problem";
  Problem problem = readProblem(JsonField::parse(text, source));
  if (Fault fault = findFault(problem))
    badInput(source, ": ", *fault);
  return problem;
}

} // namespace kernelgen
