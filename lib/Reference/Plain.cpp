//===- Plain.cpp - Arithmetic that references share -----------------------===//

#include "kernelgen/Reference/Plain.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace kernelgen {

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

double normalize(std::span<double> logits) {
  constexpr double minusInfinity = -std::numeric_limits<double>::infinity();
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

double softCap(double x, double cap) {
  return cap == 0 ? x : cap * std::tanh(x / cap);
}

float activate(Activation activation, float gate, double cap) {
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
  case Activation::Relu2:
    return g < 0 ? 0 : g * g;
  case Activation::Situ:
    return softCap(g, cap) / (1 + std::exp(-g));
  }
  return std::numeric_limits<float>::quiet_NaN();
}

std::pair<float, float> gateAndUp(Activation activation,
                                  const GateBounds &bounds, float gate,
                                  float up) {
  if (auto limit = static_cast<float>(bounds.clamp); limit != 0) {
    gate = std::min(gate, limit);
    up = std::clamp(up, -limit, limit);
  }
  return {activate(activation, gate, bounds.gateCap),
          activation == Activation::Situ ? softCap(up, bounds.upCap) : up};
}

} // namespace kernelgen
