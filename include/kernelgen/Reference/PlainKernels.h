//===- PlainKernels.h - The kernels, plainly --------------------*- C++ -*-===//
//
// What each kernel must compute, with the same roundings and none of the
// tiling.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_REFERENCE_PLAINKERNELS_H
#define KERNELGEN_REFERENCE_PLAINKERNELS_H

#include "kernelgen/Model/Problem.h"
#include "kernelgen/Reference/Quantise.h"

#include <functional>
#include <map>
#include <span>
#include <vector>

namespace kernelgen {

/// Gives a matrix's rows by number, so that it need never exist whole. A row
/// may last only until the next is asked for.
using RowSource = std::function<Row(int64_t)>;

/// Each row of `a` times each of the first `n` rows of `b`, unrounded.
std::vector<std::vector<float>> multiplyRows(std::span<const Row> a,
                                             const RowSource &b, int64_t n);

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

float activate(Activation activation, float gate);

struct Choice {
  /// Best first.
  std::vector<int32_t> ids;
  std::vector<float> weights;
  /// No rounding error in f32 could change the ids, or their order.
  bool isClear = true;
};

/// `bias` is empty unless the router has one.
Choice plainRoute(const RouteProblem &problem, Row logits, Row bias);

struct MoeInputs {
  RowSource x;
  /// As they are multiplied. Rows count on through the experts that are held.
  RowSource w1, w2;
  /// For each token, its row of `x`. Tokens that share one share the work.
  std::span<const int64_t> rowOfToken;
  std::span<const int32_t> ids;
  std::span<const float> weights;
  /// A row for each expert that is held.
  RowSource w1Bias, w2Bias;
  std::span<const int32_t> expertMap;
  double sumError = usualSumError;
};

/// Does the products once, and combines a token's slots when asked for its row.
/// What the inputs' spans point at must outlive it.
class PlainMoe {
public:
  PlainMoe(const MoeProblem &problem, const MoeInputs &inputs);

  /// The sum in f32, before its last rounding.
  std::vector<float> row(int64_t token) const;
  /// The root mean square by which codes on a rounding boundary may move it.
  double doubt(int64_t token) const;

  /// The places of the experts that some slot uses.
  std::vector<int64_t> expertsInUse() const;

private:
  /// A row of `x`, and the weight on it.
  using Input = std::pair<int64_t, float>;
  struct Slot {
    int64_t place;
    Input input;
    float weight;
  };
  /// Stage 2's, before any weight on it.
  struct Result {
    std::vector<float> row;
    double doubt = 0;
  };

  std::vector<Slot> slotsOf(int64_t token) const;
  UncertainRow finishStage1(int64_t place, std::vector<float> sums,
                            float weight) const;
  void runExpert(int64_t place);

  MoeProblem problem;
  MoeInputs inputs;
  /// By the expert's place.
  std::map<int64_t, std::map<Input, Result>> results;
};

/// What the input side of an int8 layer quantises.
UncertainRow plainLinearInput(const LinearInput &input, Row x);

/// One row of an int8 product in f32, given `b`'s codes. `bScales` has one for
/// each of its rows or one for all, and `bias` one for each.
std::vector<float> plainIntegerProduct(const QuantisedRow &a,
                                       const RowSource &b, Row bScales,
                                       Row bias);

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
