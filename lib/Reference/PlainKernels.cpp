//===- PlainKernels.cpp - The kernels, plainly ----------------------------===//

#include "kernelgen/Reference/PlainKernels.h"

#include "kernelgen/Support/Math.h"

#include <algorithm>
#include <array>
#include <cmath>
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

double meanSquare(Row row) { return dot(row, row) / row.size(); }

DoubtMeter::DoubtMeter(const RowSource &b, int64_t n)
    : meanSquares(b(0).size()) {
  for (int64_t index = 0; index < n; ++index) {
    Row row = b(index);
    for (size_t i = 0; i < row.size(); ++i)
      meanSquares[i] += row[i] * row[i];
  }
  for (float &sum : meanSquares)
    sum /= n;
}

double DoubtMeter::operator()(Row doubts) const {
  double sum = 0;
  for (size_t i = 0; i < doubts.size(); ++i)
    sum += double{doubts[i]} * doubts[i] * meanSquares[i];
  return std::sqrt(sum);
}

float activate(Activation activation, float gate) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  double g = gate;
  switch (activation) {
  case Activation::Silu:
    return g / (1 + std::exp(-g));
  case Activation::Gelu:
    return g / 2 * std::erfc(-g / sqrt2);
  case Activation::GeluTanh:
    return g / 2 *
           (1 + std::tanh(sqrt2 * inv_sqrtpi * (g + 0.044715 * g * g * g)));
  }
  return std::numeric_limits<float>::quiet_NaN();
}

UncertainRow plainLinearInput(const LinearInput &input, Row x) {
  bool gated = input.activation == InputActivation::Swiglu;
  std::vector<double> row(x.begin(), x.end() - (gated ? x.size() / 2 : 0));
  for (size_t i = 0; i < row.size(); ++i) {
    if (gated)
      row[i] = double{activate(Activation::Silu, x[i])} * x[row.size() + i];
    else if (input.activation == InputActivation::GeluTanh)
      row[i] = activate(Activation::GeluTanh, x[i]);
  }
  // Each factor of the Kronecker power acts on one base-4 digit of the column.
  for (int64_t step = 1; step < input.rotation; step *= 4) {
    std::vector<double> before = row;
    for (int64_t i = 0; i < std::ssize(row); ++i) {
      int64_t digit = i / step % 4;
      row[i] = 0;
      for (int64_t other = 0; other < 4; ++other)
        row[i] += (digit + other == 3 ? -0.5 : 0.5) *
                  before[i + (other - digit) * step];
    }
  }

  UncertainRow result{{row.begin(), row.end()}, std::vector<float>(row.size())};
  double spread = std::sqrt(meanSquare(result.values));
  if (input.rotation || input.activation != InputActivation::None)
    for (size_t i = 0; i < row.size(); ++i)
      result.errors[i] = usualSumError / 8 * (spread + std::abs(row[i]));
  return result;
}

std::vector<float> plainIntegerProduct(const QuantisedRow &a,
                                       const RowSource &b, Row bScales,
                                       Row bias) {
  std::vector<float> out(bias.size());
  for (size_t column = 0; column < out.size(); ++column) {
    Row weights = b(column);
    int32_t sum = 0;
    for (size_t i = 0; i < weights.size(); ++i)
      sum += static_cast<int32_t>(a.codes[i] * weights[i]);
    out[column] = std::fma(static_cast<float>(sum) * a.scales.front(),
                           bScales[column % bScales.size()], bias[column]);
  }
  return out;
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
    // Such terms change no finite sum, and subnormal arithmetic is slow.
    double exact = weights[key - first];
    auto weight = static_cast<float>(exact < 0x1p-100 ? 0 : exact);
    Row value = inputs.v(key);
    for (size_t i = 0; i < value.size(); ++i)
      row.out[i] += weight * value[i];
  }
  return row;
}

} // namespace kernelgen
