//===- Reference.h - The trials of attention over pages ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_REFERENCE_H
#define KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_REFERENCE_H

#include "Operation.h"

#include "Operations/Attention/Reference.h"

namespace kernelgen {

std::shared_ptr<Reference> pagedReference(const Problem &declared,
                                          const PagedProblem &problem);

CallSizes pagedSizesOf(const Dispatcher &dispatcher,
                       const PagedProblem &problem, const AttentionCase &given);

/// Pages are shuffled. Slots and entries that no query sees hold NaN and wild
/// numbers.
Verdict checkPaged(const Program &program, const PagedProblem &problem,
                   const AttentionCase &given, Random &random,
                   const Plan *forced = nullptr);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_PAGEDATTENTION_REFERENCE_H
