//===- PlainKernels.h - The kernels, plainly --------------------*- C++ -*-===//
//
// What each kernel must compute, with the same roundings and none of the
// tiling.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_REFERENCE_PLAINKERNELS_H
#define KERNELGEN_REFERENCE_PLAINKERNELS_H

#include "kernelgen/Model/Problem.h"

#include <functional>
#include <map>
#include <span>
#include <vector>

namespace kernelgen {

using Row = std::span<const float>;

/// Gives a matrix's rows by number, so that it need never exist whole.
using RowSource = std::function<Row(int64_t)>;

/// Each row of `a` times each of the first `n` rows of `b`, unrounded.
std::vector<std::vector<float>> multiplyRows(std::span<const Row> a,
                                             const RowSource &b, int64_t n);

float activate(Activation activation, float gate);

struct MoeInputs {
  RowSource x;
  /// Rows count on through the experts.
  RowSource w1, w2;
  /// For each token, its row of `x`. Tokens that share one share the work.
  std::span<const int64_t> rowOfToken;
  std::span<const int32_t> ids;
  std::span<const float> weights;
};

/// Does the products once, and combines a token's slots when asked for its row.
/// What the inputs' spans point at must outlive it.
class PlainMoe {
public:
  PlainMoe(const MoeProblem &problem, const MoeInputs &inputs);

  /// The sum in f32, before its last rounding.
  std::vector<float> row(int64_t token) const;

private:
  void runExpert(int64_t expert);

  MoeProblem problem;
  MoeInputs inputs;
  /// By expert and row of `x`: stage 2's result, before the routing weight.
  std::vector<std::map<int64_t, std::vector<float>>> results;
};

struct AlignedSlots {
  std::vector<int32_t> sortedIds;
  std::vector<int32_t> expertIds;
  int32_t paddedTotal = 0;
};

AlignedSlots plainAlign(const AlignProblem &problem,
                        std::span<const int32_t> ids);

/// A row of only -inf gives zeros.
std::vector<float> plainSoftmax(Row x);

/// One head of one sequence.
struct AttentionInputs {
  int64_t queries = 0, keys = 0;
  RowSource k, v;
  double scale = 0;
  std::optional<float> sink;
};

struct AttendedRow {
  std::vector<float> out;
  float lse = 0;
};

/// Nothing is rounded: how a kernel rounds its probabilities depends on its
/// tiles.
AttendedRow plainAttention(const AttentionProblem &problem,
                           const AttentionInputs &inputs, Row q, int64_t query);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_PLAINKERNELS_H
