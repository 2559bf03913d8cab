//===- PlainKernels.cpp - The kernels, plainly ----------------------------===//

#include "kernelgen/Reference/PlainKernels.h"

#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Math.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <numeric>

namespace kernelgen {
namespace {

/// Separate sums let the compiler vectorise, and keep rounding errors small.
float dot(Row a, Row b) {
  constexpr size_t lanes = 16;
  std::array<float, lanes> sums{};
  size_t i = 0;
  for (; i + lanes <= a.size(); i += lanes)
    for (size_t lane = 0; lane < lanes; ++lane)
      sums[lane] += a[i + lane] * b[i + lane];
  double total = std::accumulate(sums.begin(), sums.end(), 0.0);
  for (; i < a.size(); ++i)
    total += a[i] * b[i];
  return static_cast<float>(total);
}

RowSource rowsFrom(const RowSource &source, int64_t first) {
  return [&source, first](int64_t row) { return source(first + row); };
}

constexpr double minusInfinity = -std::numeric_limits<double>::infinity();

/// Replaces logits by their softmax. Returns the logarithm of the denominator.
double normalize(std::span<double> logits) {
  double most = logits.empty() ? minusInfinity : std::ranges::max(logits);
  if (most == minusInfinity) {
    std::ranges::fill(logits, 0);
    return most;
  }
  double sum = 0;
  for (double &logit : logits) {
    logit = std::exp(logit - most);
    sum += logit;
  }
  for (double &logit : logits)
    logit /= sum;
  return most + std::log(sum);
}

} // namespace

std::vector<std::vector<float>> multiplyRows(std::span<const Row> a,
                                             const RowSource &b, int64_t n) {
  std::vector<std::vector<float>> product(a.size(), std::vector<float>(n));
  for (int64_t column = 0; column < n; ++column) {
    Row weights = b(column);
    for (size_t row = 0; row < a.size(); ++row)
      product[row][column] = dot(a[row], weights);
  }
  return product;
}

float activate(Activation activation, float gate) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  double g = gate;
  if (activation == Activation::Silu)
    return g / (1 + std::exp(-g));
  if (activation == Activation::Gelu)
    return g / 2 * std::erfc(-g / sqrt2);
  return g / 2 *
         (1 + std::tanh(sqrt2 * inv_sqrtpi * (g + 0.044715 * g * g * g)));
}

PlainMoe::PlainMoe(const MoeProblem &problem, const MoeInputs &inputs)
    : problem(problem), inputs(inputs), results(problem.experts) {
  for (size_t slot = 0; slot < inputs.ids.size(); ++slot)
    if (int32_t id = inputs.ids[slot]; id >= 0 && id < problem.experts)
      results[id].try_emplace(inputs.rowOfToken[slot / problem.topK]);
  for (int64_t expert = 0; expert < problem.experts; ++expert)
    if (!results[expert].empty())
      runExpert(expert);
}

void PlainMoe::runExpert(int64_t expert) {
  std::vector<Row> tokens;
  for (const auto &[row, result] : results[expert])
    tokens.push_back(inputs.x(row));

  int64_t inter = problem.inter;
  auto hidden =
      multiplyRows(tokens, rowsFrom(inputs.w1, expert * 2 * inter), 2 * inter);
  for (std::vector<float> &row : hidden) {
    for (int64_t i = 0; i < inter; ++i)
      row[i] = roundTo(problem.type,
                       activate(problem.activation, row[i]) * row[inter + i]);
    row.resize(inter);
  }

  auto outputs = multiplyRows(std::vector<Row>(hidden.begin(), hidden.end()),
                              rowsFrom(inputs.w2, expert * problem.hidden),
                              problem.hidden);
  auto output = outputs.begin();
  for (auto &[row, result] : results[expert])
    result = std::move(*output++);
}

std::vector<float> PlainMoe::row(int64_t token) const {
  std::vector<float> sum(problem.hidden);
  for (int64_t slot = token * problem.topK; slot < (token + 1) * problem.topK;
       ++slot) {
    int32_t id = inputs.ids[slot];
    if (id < 0 || id >= problem.experts)
      continue;
    const std::vector<float> &result = results[id].at(inputs.rowOfToken[token]);
    for (size_t i = 0; i < sum.size(); ++i)
      sum[i] += roundTo(problem.type, result[i] * inputs.weights[slot]);
  }
  return sum;
}

AlignedSlots plainAlign(const AlignProblem &problem,
                        std::span<const int32_t> ids) {
  auto padding = static_cast<int32_t>(ids.size());
  std::vector<std::vector<int32_t>> slotsByExpert(problem.experts);
  for (int32_t slot = 0; slot < padding; ++slot)
    if (ids[slot] >= 0 && ids[slot] < problem.experts)
      slotsByExpert[ids[slot]].push_back(slot);

  AlignedSlots aligned;
  for (int32_t expert = 0; expert < problem.experts; ++expert) {
    const std::vector<int32_t> &slots = slotsByExpert[expert];
    aligned.sortedIds.insert(aligned.sortedIds.end(), slots.begin(),
                             slots.end());
    aligned.paddedTotal = roundUp(std::ssize(aligned.sortedIds), problem.block);
    aligned.sortedIds.resize(aligned.paddedTotal, padding);
    aligned.expertIds.resize(aligned.paddedTotal / problem.block, expert);
  }
  int64_t length = padding + (problem.experts + 1) * (problem.block - 1);
  aligned.sortedIds.resize(length, padding);
  aligned.expertIds.resize(divideUp(length, problem.block), -1);
  return aligned;
}

std::vector<float> plainSoftmax(Row x) {
  std::vector<double> logits(x.begin(), x.end());
  normalize(logits);
  return {logits.begin(), logits.end()};
}

AttendedRow plainAttention(const AttentionProblem &problem,
                           const AttentionInputs &inputs, Row q,
                           int64_t query) {
  int64_t place = query + inputs.keys - inputs.queries;
  int64_t end = problem.causal ? place + 1 : inputs.keys;
  int64_t first =
      problem.window ? std::max<int64_t>(end - problem.window, 0) : 0;

  std::vector<double> weights;
  for (int64_t key = first; key < end; ++key)
    weights.push_back(inputs.scale * dot(q, inputs.k(key)));
  if (inputs.sink)
    weights.push_back(*inputs.sink);

  AttendedRow row{std::vector<float>(problem.valueDim),
                  static_cast<float>(normalize(weights))};
  for (int64_t key = first; key < end; ++key) {
    // Such terms change nothing, and subnormal arithmetic is slow.
    auto weight = static_cast<float>(weights[key - first]);
    if (weight < 0x1p-100F)
      continue;
    Row value = inputs.v(key);
    for (size_t i = 0; i < value.size(); ++i)
      row.out[i] += weight * value[i];
  }
  return row;
}

} // namespace kernelgen
