//===- Kernel.h - The kernel and its tiles ----------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_KERNEL_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_KERNEL_H

#include "Operation.h"

#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

kg::KernelOp buildAttention(const Site &site, const AttentionProblem &problem,
                            const Schedule &schedule);

/// Attention's tile is queries x keys x columns of the values. From the
/// smallest up; `rowsUpTo` counts queries.
std::vector<ScheduleRow> attentionSchedules(Family family,
                                            const AttentionProblem &problem);

Schedule parseAttentionSchedule(std::string_view text, const Target &target,
                                const AttentionProblem &problem);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_KERNEL_H
