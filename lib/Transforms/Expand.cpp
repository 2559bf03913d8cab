//===- Expand.cpp - Problem ops become kernels and plans ------------------===//

#include "kernelgen/Kernels/Expand.h"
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
    auto problems = module.getOps<kg::ProblemOp>();
    if (problems.empty())
      return success();
    kg::ProblemOp problem = *problems.begin();
    if (!llvm::hasSingleElement(*module.getBody()))
      return problem.emitOpError("must be alone in its module, since a bundle "
                                 "solves one problem");
    if (!module->hasAttr(kg::targetKey))
      return problem.emitOpError("cannot be expanded without a kg.target");
    if (failed(kg::reportErrors(problem, [&] { expandProblem(problem); })))
      return failure();
    problem.erase();
    return success();
  }
};

} // namespace
} // namespace kernelgen
