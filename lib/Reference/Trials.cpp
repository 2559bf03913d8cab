//===- Trials.cpp - One run against the reference -------------------------===//

#include "kernelgen/Reference/Trials.h"

#include "TrialCall.h"
#include "kernelgen/Reference/Routing.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>

namespace kernelgen {
namespace {

constexpr int64_t referenceFlops = 2'000'000'000;
constexpr int64_t leastSampledRows = 16;

/// The inputs give a GEMM's outputs a deviation of 1. A short row can be far
/// smaller by cancellation, which does not make its rounding errors smaller.
constexpr double leastGemmScale = 1.0 / 16;

/// Which row of the random matrix each input row holds. Where the reference
/// cannot afford them all, it computes a sample, and every input row copies one
/// of the sample at random. So no row of the output goes unjudged.
std::vector<int64_t> sampleRows(int64_t rows, int64_t flopsPerRow,
                                Random &random) {
  int64_t sample = std::max(referenceFlops / std::max<int64_t>(flopsPerRow, 1),
                            leastSampledRows);
  std::vector<int64_t> sourceOf(rows);
  for (int64_t row = 0; row < rows; ++row)
    sourceOf[row] = row < sample ? row : random.below(sample);
  return sourceOf;
}

/// The type of an expected tensor. A reference may have kept more precision.
DataType checkExpectedTensor(const TensorSpec &output,
                             const StoredTensor &stored,
                             const CallSizes &sizes) {
  if (std::vector<int64_t> shape = shapeOf(output, sizes);
      stored.shape != shape)
    badInput("the expected '", output.name, "' has shape ",
             formatShape(stored.shape), "; with these inputs it must be ",
             formatShape(shape));
  if (stored.dtype == storedName(output.type))
    return output.type;
  if (isFloat(output.type) && stored.dtype == storedName(DataType::F32))
    return DataType::F32;
  badInput("the expected '", output.name, "' has type ", stored.dtype,
           "; it must be ", storedName(output.type),
           bytesOf(output.type) == 2 ? " or F32" : "");
}

} // namespace

Verdict checkMoe(const Program &program, const MoeProblem &problem,
                 std::span<const int32_t> ids, Random &random,
                 const InvocationOptions &options) {
  auto [type, hidden, inter, experts, topK] =
      std::tuple(problem.type, problem.hidden, problem.inter, problem.experts,
                 problem.topK);
  int64_t tokens = std::ssize(ids) / topK;
  ExpertLoads loads = countLoads(ids, experts);
  // The deviations keep every stage's values near 1, where the activation
  // bends.
  RandomMatrix x(type, tokens, hidden, 1, random);
  RandomMatrix w1(type, experts * 2 * inter, hidden, 1 / std::sqrt(hidden),
                  random);
  RandomMatrix w2(type, experts * hidden, inter, 2 / std::sqrt(inter), random);
  std::vector<int64_t> rowOfToken =
      sampleRows(tokens, 6 * hidden * inter * std::ssize(loads), random);
  // No weight is so small that losing its slot could pass.
  std::vector<float> weights(ids.size());
  for (float &weight : weights)
    weight = random.between(0.25, 0.75);

  Invocation call(program, program.dispatcher().bindSizes({{"tokens", tokens}}),
                  options);
  int64_t rowBytes = hidden * bytesOf(type);
  checkBytes(call, "x", tokens * rowBytes);
  checkBytes(call, "w1", experts * 2 * inter * rowBytes);
  checkBytes(call, "w2", experts * inter * rowBytes);
  checkBytes(call, "out", tokens * rowBytes);
  x.upload(call.buffer("x"), 0, tokens, rowOfToken);
  for (const auto &[expert, load] : loads) {
    w1.upload(call.buffer("w1"), expert * 2 * inter, 2 * inter);
    w2.upload(call.buffer("w2"), expert * hidden, hidden);
  }
  writeAll(call, "topk_ids", ids);
  writeAll<float>(call, "topk_weights", weights);

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  PlainMoe reference(
      problem, {x.rows(), w1.rows(), w2.rows(), rowOfToken, ids, weights});
  judgeRows(
      call, {"out", type, hidden, toleranceOf(problem)},
      [&](int64_t token) { return reference.row(token); }, verdict);
  return verdict;
}

Verdict checkAlign(const Program &program, const AlignProblem &problem,
                   std::span<const int32_t> ids, int64_t topK,
                   const InvocationOptions &options) {
  Sizes sizes{{"tokens", std::ssize(ids) / topK}, {"topk", topK}};
  Invocation call(program, program.dispatcher().bindSizes(sizes), options);
  writeAll(call, "topk_ids", ids);

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  auto judge = [&](std::string_view name, std::span<const int32_t> expected) {
    verdict.judgeIntegers(name, DataType::I32,
                          call.buffer(name).readAll<std::byte>(),
                          std::as_bytes(expected));
  };
  AlignedSlots reference = plainAlign(problem, ids);
  judge("num_tokens_post_pad", {&reference.paddedTotal, 1});
  judge("expert_ids", reference.expertIds);
  judge("sorted_token_ids", reference.sortedIds);
  return verdict;
}

Verdict checkGemm(const Program &program, const GemmProblem &problem, int64_t m,
                  bool withBias, Random &random,
                  const InvocationOptions &options) {
  auto [type, n, k] = std::tuple(problem.type, problem.n, problem.k);
  RandomMatrix a(type, m, k, 1, random);
  RandomMatrix b(type, n, k, 1 / std::sqrt(k), random);
  RandomMatrix bias(type, 1, n, withBias ? 0.5 : 0, random);
  std::vector<int64_t> sourceOf = sampleRows(m, 2 * n * k, random);

  Invocation call(
      program,
      program.dispatcher().bindSizes({{"m", m}, {"has_bias", withBias}}),
      options);
  checkBytes(call, "a", m * k * bytesOf(type));
  checkBytes(call, "b", n * k * bytesOf(type));
  checkBytes(call, "out", m * n * bytesOf(type));
  a.upload(call.buffer("a"), 0, m, sourceOf);
  b.upload(call.buffer("b"), 0, n);
  if (withBias) {
    checkBytes(call, "bias", n * bytesOf(type));
    bias.upload(call.buffer("bias"), 0, 1);
  }

  Verdict verdict;
  if (!runCall(call, verdict) || m == 0)
    return verdict;
  std::vector<Row> sample(std::ranges::max(sourceOf) + 1);
  for (size_t row = 0; row < sample.size(); ++row)
    sample[row] = a.row(row);
  auto product = multiplyRows(sample, b.rows(), n);
  for (std::vector<float> &row : product)
    std::ranges::transform(row, bias.row(0), row.begin(), std::plus());
  judgeRows(
      call, {"out", type, n, toleranceOf(type), leastGemmScale},
      [&](int64_t row) { return product[sourceOf[row]]; }, verdict);
  return verdict;
}

Verdict checkExpected(Invocation &call, const TensorFile &expected,
                      const std::optional<Problem> &problem) {
  if (call.outputs().empty())
    badInput("the bundle has no output to check");
  std::map<const TensorSpec *, DataType> storedTypes;
  for (const TensorSpec *output : call.outputs())
    storedTypes[output] =
        checkExpectedTensor(*output, expected.at(output->name), call.sizes());

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  const MoeProblem *moe =
      problem ? std::get_if<MoeProblem>(&*problem) : nullptr;
  for (const TensorSpec *output : call.outputs()) {
    const StoredTensor &stored = expected.at(output->name);
    if (!isFloat(output->type)) {
      verdict.judgeIntegers(output->name, output->type,
                            call.buffer(output->name).readAll<std::byte>(),
                            stored.data);
      continue;
    }
    int64_t columns = stored.shape.empty() ? 1 : stored.shape.back();
    auto expectedRow = [&](int64_t row) {
      int64_t rowBytes = columns * bytesOf(storedTypes[output]);
      std::vector<float> values(columns);
      decodeFloats(storedTypes[output],
                   stored.data.subspan(row * rowBytes, rowBytes), values);
      return values;
    };
    double tolerance = moe ? toleranceOf(*moe) : toleranceOf(output->type);
    // A logarithm's error is absolute.
    bool isLse = problem && output->name == "lse";
    judgeRows(
        call,
        {output->name, output->type, columns, tolerance, isLse ? 1.0 : 0.0},
        expectedRow, verdict);
  }
  return verdict;
}

} // namespace kernelgen
