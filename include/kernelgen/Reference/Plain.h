//===- Plain.h - Arithmetic that references share ---------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_PLAIN_H
#define KERNELGEN_REFERENCE_PLAIN_H

#include "kernelgen/Operation/Activation.h"
#include "kernelgen/Reference/Quantise.h"

#include <functional>
#include <span>
#include <vector>

namespace kernelgen {

/// Gives a matrix's rows by number, so that it need never exist whole. A row
/// may last only until the next is asked for.
using RowSource = std::function<Row(int64_t)>;

/// Each row of `a` times each of the first `n` rows of `b`, unrounded.
std::vector<std::vector<float>> multiplyRows(std::span<const Row> a,
                                             const RowSource &b, int64_t n);

float dot(Row a, Row b);
double meanSquare(Row row);

/// The root mean square that `doubts` about a row of `a` put into its product.
class DoubtMeter {
public:
  DoubtMeter(const RowSource &b, int64_t n);

  double operator()(Row doubts) const;

private:
  /// Of each column of `b`.
  std::vector<float> meanSquares;
};

/// How far right kernels' sums and activations in f32 may lie from ours,
/// relative to the root mean square of their row.
inline constexpr double usualSumError = 0x1p-16;

float activate(Activation activation, float gate, double cap = 0);
/// The two factors of a gated activation.
std::pair<float, float> gateAndUp(Activation activation,
                                  const GateBounds &bounds, float gate,
                                  float up);
/// cap tanh(x / cap), or x if the cap is 0.
double softCap(double x, double cap);

/// Replaces logits by their softmax, or zeros if all are -inf. Returns the
/// logarithm of the denominator.
double normalize(std::span<double> logits);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_PLAIN_H
