//===- Expand.cpp - Problem ops become kernels and plans ------------------===//

#include "kernelgen/Operations/Expand.h"
#include "kernelgen/Dialect/Dialect.h"
#include "kernelgen/Transforms/Passes.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_EXPAND
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

struct Expand : impl::ExpandBase<Expand> {
  void runOnOperation() override {
    if (failed(expand(getOperation())))
      signalPassFailure();
  }

  static LogicalResult expand(ModuleOp module) {
    auto problem = llvm::find_if(
        *module.getBody(), [](Operation &op) { return isProblemOp(&op); });
    if (problem == module.end())
      return success();
    if (!llvm::hasSingleElement(*module.getBody()))
      return problem->emitOpError("must be alone in its module, since a bundle "
                                  "solves one problem");
    if (!module->hasAttr(kg::targetKey))
      return problem->emitOpError("cannot be expanded without a kg.target");
    if (failed(kg::reportErrors(
            &*problem, [&] { expandProblem(module, problemOf(&*problem)); })))
      return failure();
    problem->erase();
    return success();
  }
};

} // namespace
} // namespace kernelgen
