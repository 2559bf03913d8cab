//===- Kernels.h - The kernels and their tiles ------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_KERNELS_H
#define KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_KERNELS_H

#include "Operation.h"

#include "kernelgen/Kit/KeySource.h"
#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

/// Adds the kernels and plans of paged-attention or of mla.
void planPaged(Planner &planner, const PagedProblem &problem);

/// Shares out the keys of all sequences evenly. In calls for which `defers`
/// holds, it leaves some to the kernel for prefill.
kg::KernelOp buildSplitAttention(const Site &site, const PagedProblem &problem,
                                 const Schedule &schedule, const Expr &defers);
kg::KernelOp buildPagedPrefill(const Site &site, const PagedProblem &problem,
                               const Schedule &schedule);

inline KeyFormat formatOf(const PagedProblem &problem) {
  return {problem.coding(), problem.latent};
}

/// A tile is rows x keys x columns of the values.
struct PagedSchedules {
  /// For up to 16 rows, up to `mostSplitRows`, and more.
  Schedule decode;
  std::optional<Schedule> drafts, prefill;
};
PagedSchedules pagedSchedules(const Architecture &arch,
                              const PagedProblem &problem);

Schedule parsePagedSchedule(std::string_view text, const Target &target,
                            const PagedProblem &problem);

int64_t leastKeys(const Schedule &schedule, const Architecture &arch,
                  const PagedProblem &problem);

/// Two, if there is room for the next item's queries.
unsigned querySlotsOf(const Schedule &schedule, const Architecture &arch,
                      const PagedProblem &problem);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_KERNELS_H
