//===- Kernel.h - From a token's logits to its experts ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ROUTE_KERNEL_H
#define KERNELGEN_LIB_OPERATIONS_ROUTE_KERNEL_H

#include "Operation.h"

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// A kernel in which each token has a few threads of one workgroup.
class RouteBuilder : public KernelBuilder {
public:
  /// A token has `pickCount` picks, of which the router fills the first.
  RouteBuilder(const Site &site, const RouteProblem &problem,
               int64_t pickCount);

  /// Tiles with a row for each token, and a column for each pick or more.
  struct Choices {
    Val ids, weights;
  };
  Choices route();

  /// The workgroup's tokens in a tensor that has `cols` for each.
  Memory rowsOf(const Tensor &tensor, int64_t cols) const;

  Expr tokens = Expr::named("tokens");
  /// The workgroups that cover them.
  Expr workgroups;
  Layout pickLayout;

private:
  Layout spread(int64_t cols, int64_t vector) const;
  Val dropGroups(Val keys);

  RouteProblem problem;
  int64_t groupSize, paddedGroupSize;
  Layout expertLayout;
  Val firstToken, tokenCount;
  std::optional<Memory> logits, bias;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ROUTE_KERNEL_H
