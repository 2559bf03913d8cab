//===- Reference.h - The experts, plainly, and their trials -----*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_MOE_REFERENCE_H
#define KERNELGEN_LIB_OPERATIONS_MOE_REFERENCE_H

#include "Operation.h"

#include "Operations/Align/Reference.h"
#include "Operations/Route/Reference.h"

namespace kernelgen {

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
  /// Of each stage's input, for a format that has them.
  std::array<float, 2> staticScales{};
  /// With a shared gate, each token's weight for the shared experts.
  std::span<const float> sharedWeights;
};

/// Does the products once, and combines a token's picks when asked for its row.
/// What the inputs' spans point at must outlive it.
class PlainMoe {
public:
  PlainMoe(const MoeProblem &problem, const MoeInputs &inputs);

  /// The sum in f32, before its last rounding.
  std::vector<float> row(int64_t token) const;
  /// The root mean square by which codes on a rounding boundary may move it.
  double doubt(int64_t token) const;

  /// The places of the experts that some pick uses.
  std::vector<int64_t> expertsInUse() const;

private:
  /// A row of `x`, and the weight on it.
  using Input = std::pair<int64_t, float>;
  struct Pick {
    int64_t place;
    Input input;
    float weight;
  };
  /// Stage 2's, before any weight on it.
  struct Result {
    std::vector<float> row;
    double doubt = 0;
  };

  std::vector<Pick> picksOf(int64_t token) const;
  UncertainRow finishStage1(int64_t place, std::vector<float> sums,
                            float weight) const;
  void runExpert(int64_t place);

  MoeProblem problem;
  MoeInputs inputs;
  /// By the expert's place.
  std::map<int64_t, std::map<Input, Result>> results;
};

/// Atomic adds round once for each pick, so a large top-k is allowed more.
double toleranceOf(const MoeProblem &problem);

/// Where each routed and shared expert is held. Those with `loads` come first,
/// but for one of three or more; the rest get values out of range.
std::vector<int32_t> randomExpertMap(const MoeProblem &problem,
                                     const ExpertLoads &loads, Random &random);

/// Only the weights of the experts in `ids` are written.
Verdict checkMoe(const Program &program, const MoeProblem &problem,
                 std::span<const int32_t> ids, Random &random,
                 const InvocationOptions &options = {});

/// From `router_logits` that choose at most `maxInUse` experts, or top-k.
Verdict checkRoutedMoe(const Program &program, const MoeProblem &problem,
                       int64_t tokens, int64_t maxInUse, Random &random,
                       const InvocationOptions &options = {});

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_MOE_REFERENCE_H
