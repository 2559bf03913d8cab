//===- Plans.cpp - The kernels are those of paged attention ---------------===//

#include "Operation.h"

#include "Operations/PagedAttention/Kernels.h"
#include "kernelgen/Kit/Planner.h"

namespace kernelgen {

void planMla(Planner &planner) {
  planPaged(planner, planner.problem<MlaProblem>());
}

} // namespace kernelgen
