//===- MoeRoute.h - From a token's logits to its experts --------*- C++ -*-===//

#ifndef KERNELGEN_LIB_KERNELS_MOEROUTE_H
#define KERNELGEN_LIB_KERNELS_MOEROUTE_H

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// A kernel in which each token has a few threads of one workgroup.
class RouteBuilder : public KernelBuilder {
public:
  /// A token has `slotCount` slots, of which the router fills the first. In a
  /// layer, the caller may leave the router's tensors out.
  RouteBuilder(mlir::ModuleOp module, llvm::StringRef name,
               const RouteProblem &problem, int64_t slotCount, bool isInLayer);

  /// Tiles with a row for each token, and a column for each slot or more.
  struct Choices {
    Val ids, weights;
  };
  Choices route();

  /// The workgroup's tokens in a tensor that has `cols` for each.
  Memory rowsOf(const Tensor &tensor, int64_t cols) const;

  Expr tokens = Expr::named("tokens");
  /// The workgroups that cover them.
  Expr workgroups;
  Layout slotLayout;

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

#endif // KERNELGEN_LIB_KERNELS_MOEROUTE_H
