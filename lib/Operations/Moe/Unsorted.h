//===- Unsorted.h - Routing a few tokens within stage 1 ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_MOE_UNSORTED_H
#define KERNELGEN_LIB_OPERATIONS_MOE_UNSORTED_H

#include "Kernels.h"

#include "Operations/Align/Kernel.h"

namespace kernelgen {

/// The experts that any token has picked, in ascending order. Each takes one
/// row tile, whose rows are the tokens.
class ExpertsInUse {
public:
  /// Whether one wave can find them, and a tile's rows serve every pick.
  static bool canServe(const MoeProblem &problem);

  /// Routes all tokens. The kernel must publish before it calls the rest.
  ExpertsInUse(KernelBuilder &k, const MoeVariant &variant);

  Val count() const { return list.loadNumber(0, mostInUse, inside); }
  Val at(Val rowTile) const { return list.loadNumber(0, rowTile, inside); }

  /// Writes what align would have, for stage 2. One workgroup is enough.
  void writeTables(const SortedPicks &sorted) const;

private:
  void route();
  void listMarked();

  KernelBuilder &k;
  const MoeProblem &p;
  int64_t mostTokens, mostInUse;
  Val tokens;
  /// In shared memory: each token's picks, a mark for each expert, and those in
  /// use followed by their count.
  Memory ids, weights, marks, list;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_MOE_UNSORTED_H
