//===- Kernel.h - From a token's logits to its experts ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ROUTE_KERNEL_H
#define KERNELGEN_LIB_OPERATIONS_ROUTE_KERNEL_H

#include "Operation.h"

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// Routes a few tokens at a time, each with some threads of one workgroup.
class TokenRouter {
public:
  /// A token has `pickCount` picks, of which the router fills the first.
  TokenRouter(KernelBuilder &k, const RouteProblem &problem, int64_t pickCount);

  /// Those of a kernel that does nothing else.
  static unsigned wavesFor(const Site &site, const RouteProblem &problem);
  /// Whether a token's threads are those of one wave.
  static bool fitsWave(const RouteProblem &problem);

  /// The tokens from `first` on, as many as the workgroup takes at a time.
  struct Tokens {
    Val first, count;
  };
  Tokens from(Val first) const {
    return {first, min(allTokens - first, height)};
  }
  /// Their rows of a tensor that has `cols` for each.
  static Memory rowsOf(const Tensor &tensor, int64_t cols, Tokens tokens);

  /// Tiles with a row for each token, and a column for each pick or more.
  struct Choices {
    Val ids, weights;
  };
  Choices route(Tokens tokens);

  const int64_t height;
  Layout pickLayout;

private:
  Layout spread(int64_t cols, int64_t vector) const;
  Val dropGroups(Val keys);

  KernelBuilder &k;
  RouteProblem problem;
  int64_t groupSize, paddedGroupSize;
  Layout expertLayout;
  Val allTokens;
  Tensor allLogits;
  std::optional<Memory> bias;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ROUTE_KERNEL_H
