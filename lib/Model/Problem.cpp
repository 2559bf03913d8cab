//===- Problem.cpp - What a bundle computes -------------------------------===//

#include "kernelgen/Model/Problem.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"

#include <cfloat>

namespace kernelgen {
namespace {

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

Fault checkFloat(std::string_view name, DataType type) {
  if (isFloat(type))
    return std::nullopt;
  return strCat(name, " is ", nameOf(type), "; it must be f32, bf16 or fp16");
}

Fault checkPositive(std::string_view name, double value) {
  // Kernels hold it in f32, and may multiply it by log2(e).
  if (value >= FLT_MIN && value <= FLT_MAX / 2)
    return std::nullopt;
  return strCat(name, " is ", value,
                "; it must be above 0, and within the range of f32");
}

Fault checkIntegerDepth(std::string_view name, int64_t value) {
  if (value <= maxIntegerDepth)
    return std::nullopt;
  return strCat(name, " is ", value, "; a sum of more than ", maxIntegerDepth,
                " int8 products could overflow int32");
}

Fault check(const RouteProblem &route) {
  const auto &[experts, topK, router] = route;
  if (Fault fault = firstOf({checkCount("experts", experts, maxExperts),
                             checkCount("topk", topK, maxTopK),
                             checkPositive("route-scale", router.scale)}))
    return fault;
  if (topK > experts)
    return strCat("topk is ", topK,
                  "; it must be at most the number of experts, ", experts);
  if (router.groups < 1 || experts % router.groups != 0)
    return strCat("groups is ", router.groups,
                  "; it must divide the number of experts, ", experts);
  // Kernels pick each of the best groups, like the best experts, in code of its
  // own.
  if (Fault fault = checkCount("top-groups", router.topGroups,
                               std::min(router.groups, maxTopK)))
    return fault;
  int64_t members = experts / router.groups;
  if (router.topGroups * members < topK)
    return strCat("top-groups is ", router.topGroups, ", which leaves ",
                  router.topGroups * members,
                  " experts; it must leave at least topk, ", topK);
  if (router.bias && router.groups > 1 && members < 2)
    return strCat("groups is ", router.groups,
                  "; with a router bias, each must have at least two experts");
  return std::nullopt;
}

/// Of a row that the format's products sum over.
Fault checkDepth(std::string_view name, int64_t value, const FormatSpec &spec) {
  if (int64_t reach = spec.weights.reach; reach && value % reach != 0)
    return strCat(name, " is ", value, ", which splits a scale block of ",
                  spec.name, "; it must be a multiple of ", reach);
  if (spec.weights.coding == Coding::I8)
    return checkIntegerDepth(name, value);
  return std::nullopt;
}

Fault checkWeights(const MoeProblem &moe) {
  const FormatSpec &spec = specOf(moe.format);
  if (Fault fault = firstOf({checkDepth("hidden", moe.hidden, spec),
                             checkDepth("inter", moe.inter, spec)}))
    return fault;
  if (moe.interleaved && spec.weights.scaling == Scaling::Block)
    return strCat("weights are ", spec.name,
                  ", whose scales span rows; they cannot be interleaved");
  int64_t bytes = 2 * moe.inter * spec.weights.codeCols(moe.hidden) *
                  bytesOf(spec.weights.codeType(moe.type));
  if (bytes >= maxExpertBytes)
    return strCat("hidden ", moe.hidden, " and inter ", moe.inter,
                  " make one expert's w1 ", bytes,
                  " bytes; it must be under 2 GiB");
  return std::nullopt;
}

Fault checkClamp(const MoeProblem &moe) {
  if (moe.swigluLimit == 0)
    return std::nullopt;
  if (moe.activation != Activation::Silu)
    return strCat("act is ", activationNames.nameOf(moe.activation),
                  "; with a swiglu-limit it must be silu");
  return checkPositive("swiglu-limit", moe.swigluLimit);
}

Fault check(const MoeProblem &moe) {
  if (Fault fault =
          firstOf({checkType(moe.type), checkRow("hidden", moe.hidden),
                   checkRow("inter", moe.inter),
                   check(RouteProblem{moe.experts, moe.topK, moe.router})}))
    return fault;
  int64_t spare = std::min(maxTopK - moe.topK, maxExperts - moe.experts);
  if (moe.sharedExperts < 0 || moe.sharedExperts > spare)
    return strCat("shared-experts is ", moe.sharedExperts,
                  "; it must be from 0 to ", spare,
                  ", since they count towards the ", maxTopK,
                  " of topk and the ", maxExperts, " experts");
  if (moe.localExperts != 0)
    if (Fault fault = checkCount("local-experts", moe.localExperts,
                                 moe.experts + moe.sharedExperts))
      return fault;
  return firstOf({checkWeights(moe), checkClamp(moe)});
}

Fault check(const AlignProblem &align) {
  return firstOf({checkCount("experts", align.experts, maxExperts),
                  checkCount("block", align.block, maxAlignBlock)});
}

Fault checkInput(const LinearInput &input, int64_t k) {
  int64_t rotation = input.rotation;
  if (rotation != 0 && rotation != 16 && rotation != 64 && rotation != 256)
    return strCat("rotate is ", rotation, "; it must be 16, 64 or 256");
  if (rotation != 0 && k % rotation != 0)
    return strCat("k is ", k,
                  "; it must be a multiple of the rotation's group, ",
                  rotation);
  return checkFloat("input", input.type);
}

Fault check(const GemmProblem &gemm) {
  if (!gemm.isInteger() && checkType(gemm.type))
    return strCat("dtype is ", nameOf(gemm.type),
                  "; it must be bf16, fp16 or int8");
  if (Fault fault = firstOf(
          {checkCount("n", gemm.n, maxGemmColumns), checkRow("k", gemm.k)}))
    return fault;
  if (gemm.isInteger())
    return firstOf({checkIntegerDepth("k", gemm.k),
                    checkFloat("out-dtype", gemm.outType),
                    gemm.input ? checkInput(*gemm.input, gemm.k) : Fault()});
  if (gemm.singleScale || gemm.input || gemm.outType != GemmProblem().outType)
    return strCat("dtype is ", nameOf(gemm.type),
                  "; with out-dtype, single-scale or input it must be int8");
  return std::nullopt;
}

Fault check(const SoftmaxProblem &softmax) {
  return firstOf({checkFloat("dtype", softmax.type),
                  checkCount("cols", softmax.cols, maxRowLength)});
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
  return checkPositive("scale", attention.scale);
}

} // namespace

std::optional<std::string> findFault(const Problem &problem) {
  return std::visit([](const auto &each) { return check(each); }, problem);
}

} // namespace kernelgen
