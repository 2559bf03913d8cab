//===- Planner.h - Adding kernels and plans to a module ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_KERNELS_PLANNER_H
#define KERNELGEN_LIB_KERNELS_PLANNER_H

#include "kernelgen/Dialect/Dialect.h"
#include "kernelgen/Support/Expr.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace kernelgen {

class Planner {
public:
  /// With a `tuned` choice, it adds plans for that choice's calls alone, and
  /// ends the names of their kernels with `suffix`.
  explicit Planner(mlir::Operation *problem, mlir::DictionaryAttr tuned = {},
                   std::string suffix = "");

  const Target &target() const { return gpu; }

  /// Builds the kernel unless an earlier plan has, and returns its name.
  template <typename Build, typename... Args>
  std::string kernel(const std::string &name, Build build,
                     const Args &...args) {
    std::string symbol = name + suffix;
    if (!module.lookupSymbol(symbol))
      build(module, symbol, args...);
    return symbol;
  }

  void limit(llvm::StringRef size, int64_t max);
  void plan(llvm::StringRef name, const Expr &when,
            llvm::ArrayRef<std::string> kernels, llvm::StringRef reason,
            int64_t tileRows);

private:
  mlir::ModuleOp module;
  Target gpu;
  mlir::ImplicitLocOpBuilder builder;
  mlir::DictionaryAttr tuned;
  std::string suffix;
};

/// As "MxN"; see `avoidTile`.
std::vector<std::string> avoidedTiles(mlir::Operation *problem);

/// The launches that route a layer's tokens, and sort its slots into blocks.
std::vector<std::string> addMoeFront(Planner &planner,
                                     const MoeProblem &problem, int64_t block);

void addPlans(Planner &planner, kg::GemmOp op);
void addPlans(Planner &planner, kg::MoeOp op);
void addPlans(Planner &planner, kg::MoeRouteOp op);
void addPlans(Planner &planner, kg::MoeAlignOp op);
void addPlans(Planner &planner, kg::SoftmaxOp op);
void addPlans(Planner &planner, kg::AttentionOp op);

} // namespace kernelgen

#endif // KERNELGEN_LIB_KERNELS_PLANNER_H
