//===- Kernels.h - The kernels of a layer -----------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_MOE_KERNELS_H
#define KERNELGEN_LIB_OPERATIONS_MOE_KERNELS_H

#include "Operation.h"

#include "kernelgen/Kit/ProductPlans.h"
#include "kernelgen/Kit/QuantisedMatrix.h"
#include "kernelgen/Kit/QuantisedRows.h"

namespace kernelgen {

/// Each pick's expert among those that the weights hold, and its weight, as
/// tensors of `picksPerToken` columns.
Tensor pickExperts(KernelBuilder &k, const MoeProblem &problem,
                   bool isUnsorted = false);
Tensor pickWeights(KernelBuilder &k, const MoeProblem &problem,
                   bool isUnsorted = false);

/// The launches that route a layer's tokens, and sort its picks into blocks.
Launches addMoeFront(Planner &planner, const MoeProblem &problem,
                     int64_t block);

inline WeightShape w1Of(const MoeProblem &p) {
  return {"w1",    p.heldExperts(), p.matrices(),
          p.inter, p.hidden,        p.interleaved};
}
inline WeightShape w2Of(const MoeProblem &p) {
  return {"w2", p.heldExperts(), 1, p.hidden, p.inter};
}

/// The rows that those weights multiply.
inline QuantisedRows inputOf(KernelBuilder &k, const Arithmetic &arithmetic,
                             const WeightShape &weights,
                             const std::string &name, const Expr &rows) {
  return {k, RowForm::of(arithmetic, weights.depth), name, rows,
          weights.name + "_input_scale"};
}

/// What the two stages of one plan agree on.
struct MoeVariant {
  MoeProblem problem;
  Schedule schedule;
  /// The plan serves no more.
  int64_t maxTokens;
  bool packed = false;

  ProductKind kind(int64_t matrices = 1) const {
    return {problem.type, matrices, problem.format, packed};
  }
  Expr maxRowTiles() const;
  /// Whether each workgroup of stage 1 quantises `x` for itself.
  bool quantisesInStage1() const;
  /// Whether a tile of stage 1 holds all that share a scale of its output.
  bool requantisesInStage1() const;
};

/// These quantise `x` for stage 1, and `hidden` for stage 2.
void buildMoeQuantiseInput(const Site &site, const MoeVariant &variant);
void buildMoeQuantiseHidden(const Site &site, const MoeVariant &variant);

void buildMoeStage1(const Site &site, const MoeVariant &variant);
void buildMoeStage2(const Site &site, const MoeVariant &variant);

/// Sums each token's picks, after stage 2.
void buildMoeCombine(const Site &site, const MoeProblem &problem);
/// The same within a kernel, for `width` columns of all tokens. Each pick has
/// `parts` rows of `picks`.
void combineColumns(KernelBuilder &k, const MoeProblem &problem,
                    const Tensor &picks, int64_t parts, Val col, int64_t width);
/// Zeroes the output, before a stage 2 that adds to it.
void buildMoeClear(const Site &site, const MoeProblem &problem);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_MOE_KERNELS_H
