//===- Planner.cpp - Which kernels serve which calls ----------------------===//

#include "kernelgen/Kit/Planner.h"

#include "kernelgen/Support/Error.h"

using namespace mlir;

namespace kernelgen {

Planner::Planner(ModuleOp module, Problem problem,
                 std::vector<std::string> avoided, const TunedChoice *tuned,
                 std::string suffix)
    : module(module), solved(std::move(problem)), tensorSpecs(solved.tensors()),
      scalars(solved.scalars()), gpu(kg::targetOf(module)),
      builder(module.getLoc(), module.getContext()),
      avoided(std::move(avoided)), tuned(tuned), suffix(std::move(suffix)) {}

void Planner::limit(StringRef size, int64_t max) {
  if (tuned)
    return;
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
  auto plan =
      kg::PlanOp::create(builder, name, when.str(),
                         builder.getArrayAttr(symbols), reason, tileRows);
  if (!tuned)
    return;
  plan.setName(tuned->name + "_" + name.str());
  plan.setPredicate((tuned->when && when).str());
  plan.setReason(tuned->reason);
}

bool Planner::avoids(const TileSize &tile) const {
  return llvm::is_contained(avoided, strCat(tile.m, 'x', tile.n));
}

} // namespace kernelgen
