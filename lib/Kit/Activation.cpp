//===- Activation.cpp - The gate's function -------------------------------===//

#include "kernelgen/Kit/Activation.h"

#include "kernelgen/Kit/Quantise.h"

#include <numbers>

namespace kernelgen {
namespace {

using std::numbers::log2e;

/// 1 / (1 + 2^x). A flushed power vanishes beside the 1.
Val logistic(Val x) { return (1.0 + x.flushingExp2()).reciprocal(); }

/// The normal distribution function, from formula 7.1.26 of Abramowitz and
/// Stegun. Its absolute error is below 1e-7.
Val normalCdf(Val x) {
  constexpr double p = 0.3275911;
  constexpr std::array highestFirst{1.061405429, -1.453152027, 1.421413741,
                                    -0.284496736, 0.254829592};
  Val t = fma(x.abs(), p / std::numbers::sqrt2, 1.0).reciprocal();
  Val series = highestFirst.front() / 2;
  for (double coefficient : llvm::drop_begin(highestFirst))
    series = fma(t, series, coefficient / 2);
  Val tail = series * t * (x * x * (-log2e / 2)).flushingExp2();
  return select(x < 0.0, tail, 1.0 - tail);
}

/// Each activation is the gate times this factor.
Val factorOf(Activation activation, Val gate) {
  switch (activation) {
  case Activation::Silu:
  case Activation::Situ:
    return sigmoid(gate);
  case Activation::Gelu:
    return normalCdf(gate);
  case Activation::GeluTanh: {
    // (1 + tanh(y)) / 2 is the logistic function of 2y.
    double scale = -2 * log2e * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return logistic(gate * fma(gate * gate, 0.044715 * scale, scale));
  }
  case Activation::Relu2:
    return max(gate, 0.0);
  }
  llvm_unreachable("unknown activation");
}

/// Unlike min, it keeps a NaN.
Val atMost(Val x, Val limit) { return select(x > limit, limit, x); }

} // namespace

Val sigmoid(Val x) { return logistic(x * -log2e); }

Val softCap(Val x, Val cap) { return (x * cap.reciprocal()).tanh() * cap; }

GateScalars::GateScalars(KernelBuilder &k, Activation activation,
                         const GateBounds &bounds) {
  if (bounds.clamp != 0)
    clamp = k.scalar("clamp");
  if (activation == Activation::Situ)
    gateCap = k.scalar("gate_cap");
  if (gateCap && bounds.upCap != 0)
    upCap = k.scalar("up_cap");
}

Val activate(Activation activation, Val gate, Val up,
             const GateScalars &bounds) {
  if (bounds.clamp) {
    gate = atMost(gate, *bounds.clamp);
    up = clampMagnitude(up, *bounds.clamp);
  }
  Val linear = bounds.gateCap ? softCap(gate, *bounds.gateCap) : gate;
  return linear * factorOf(activation, gate) *
         (bounds.upCap ? softCap(up, *bounds.upCap) : up);
}

Val clampedSwiglu(Val limit, Val gate, Val up) {
  gate = atMost(gate, limit);
  up = clampMagnitude(up, limit);
  return gate * logistic(gate * (-1.702 * log2e)) * (up + 1.0);
}

} // namespace kernelgen
