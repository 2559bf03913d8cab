//===- Operation.h - Linear attention, and its convolution ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_DELTARULE_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_DELTARULE_OPERATION_H

#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareDeltaRule();
void planDeltaRule(Planner &planner);
const Declaration &declareCausalConv();
void planCausalConv(Planner &planner);

/// A position plus a tile is then still an i32.
inline constexpr int64_t maxRecurrentTokens = int64_t{1} << 30;
/// The tokens of a decode step with drafts. A longer sequence is a prompt.
inline constexpr int64_t mostDecodeTokens = 16;
/// Transformers and flash-linear-attention add this to a row's sum of squares.
inline constexpr double l2normEps = 1e-6;

/// How a batch's sequences use their slots.
struct SlotUse {
  bool fresh = false, keepStates = false;

  void addTo(Parameters &list);
};

enum class NormGate { Silu, Sigmoid };
inline constexpr EnumNames<NormGate, 2> normGateNames{{"silu", "sigmoid"}};

/// For each token: S = e^g S; S += k (x) beta (v - S^T k); out = scale S^T q.
struct DeltaProblem {
  DataType type = DataType::BF16;
  int64_t keyHeads = 0, valueHeads = 0, keyDim = 0, valueDim = 0;
  bool l2norm = false, channelDecay = false, rawGates = false, norm = false;
  double scale = 0, decayBound = 0, eps = 1e-6;
  NormGate normGate = NormGate::Silu;
  SlotUse slots;

  int64_t keyHeadsShare() const { return valueHeads / keyHeads; }
  /// Of each head and token.
  int64_t decays() const { return channelDecay ? keyDim : 1; }

  Parameters parameters();

  static constexpr auto declaration = declareDeltaRule;
  void check() const;
  Settings derived() const;
  std::shared_ptr<Reference> reference() const;
};

/// out[t] = act(bias + sum over j of weight[j] x[t + j - (taps - 1)]).
struct ConvProblem {
  DataType type = DataType::BF16;
  int64_t channels = 0, taps = 4;
  bool bias = false, silu = true;
  SlotUse slots;

  Parameters parameters();

  static constexpr auto declaration = declareCausalConv;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_DELTARULE_OPERATION_H
