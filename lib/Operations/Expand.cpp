//===- Expand.cpp - From a problem to kernels and plans -------------------===//

#include "kernelgen/Operations/Expand.h"

#include "Operations/Custom/Operation.h"
#include "kernelgen/Kit/Planner.h"

using namespace mlir;

namespace kernelgen {

#define OPERATION(Name)                                                        \
  const Declaration &declare##Name();                                          \
  void plan##Name(Planner &);
#include "Operations/Operations.def"

namespace {

void addPlans(Planner planner, const Declaration &operation) {
  if (operation.name == customName)
    planCustom(planner);
#define OPERATION(Name)                                                        \
  if (&operation == &declare##Name())                                          \
    plan##Name(planner);
#include "Operations/Operations.def"
}

void addTunedPlans(ModuleOp module, const Problem &problem,
                   const Guidance &guidance) {
  // Choices that are alike but for their sizes share their kernels.
  std::map<Settings, size_t> numbers;
  for (const TunedChoice &choice : guidance.tuned) {
    Settings changes;
    if (!choice.schedule.empty())
      changes["schedule"] = choice.schedule;
    // An arm that the user has asked for stands.
    if (choice.exp2 != "auto" && problem.settings()["exp2"] == Setting("auto"))
      changes["exp2"] = choice.exp2;
    size_t number = numbers.try_emplace(changes, numbers.size()).first->second;
    addPlans({module, problem.with(changes), guidance.avoided, &choice,
              "_tuned" + std::to_string(number)},
             problem.declaration());
  }
  // Kernels outside every plan pack weights, and the usual plans bring theirs.
  DenseSet<StringRef> launched;
  for (kg::PlanOp plan : module.getOps<kg::PlanOp>())
    launched.insert_range(
        plan.getKernels().getAsValueRange<FlatSymbolRefAttr>());
  for (kg::KernelOp kernel :
       llvm::make_early_inc_range(module.getOps<kg::KernelOp>()))
    if (!launched.contains(kernel.getName()))
      kernel.erase();
}

} // namespace

void expandProblem(ModuleOp module, const Problem &problem,
                   const Guidance &guidance) {
  addTunedPlans(module, problem, guidance);
  addPlans({module, problem, guidance.avoided}, problem.declaration());
}

} // namespace kernelgen
