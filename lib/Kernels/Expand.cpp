//===- Expand.cpp - From a problem to kernels and plans -------------------===//

#include "kernelgen/Kernels/Expand.h"

#include "Planner.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kernelgen {

Planner::Planner(Operation *problem)
    : module(problem->getParentOfType<ModuleOp>()), gpu(kg::targetOf(module)),
      builder(problem->getLoc(), problem->getContext()) {}

void Planner::limit(StringRef size, int64_t max) {
  builder.setInsertionPointToEnd(module.getBody());
  kg::SizeOp::create(builder, size, max);
}

void Planner::plan(StringRef name, const Expr &when,
                   ArrayRef<std::string> kernels, StringRef reason,
                   int64_t tileRows) {
  SmallVector<Attribute> symbols;
  for (const std::string &kernel : kernels)
    symbols.push_back(FlatSymbolRefAttr::get(builder.getContext(), kernel));
  builder.setInsertionPointToEnd(module.getBody());
  kg::PlanOp::create(builder, name, when.str(), builder.getArrayAttr(symbols),
                     reason, tileRows);
}

void expandProblem(kg::ProblemOp op) {
  Planner planner(op);
  TypeSwitch<Operation *>(op)
      .Case<kg::GemmOp, kg::MoeOp, kg::MoeAlignOp, kg::SoftmaxOp,
            kg::AttentionOp>([&](auto problem) { addPlans(planner, problem); });
}

} // namespace kernelgen
