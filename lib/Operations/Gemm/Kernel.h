//===- Kernel.h - The kernels that come before a product --------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_GEMM_KERNEL_H
#define KERNELGEN_LIB_OPERATIONS_GEMM_KERNEL_H

#include "Operation.h"

#include "kernelgen/Kit/QuantisedRows.h"

namespace kernelgen {

/// Makes `a` and `a_scale` from `x`.
void buildLinearInput(const Site &site, const GemmProblem &problem);

/// Whether a product that reads rows in that form needs them made first.
bool needsRows(const GemmProblem &problem, const RowForm &form);
/// Those rows: the caller's, or else workspace.
QuantisedRows rowsFor(KernelBuilder &k, const GemmProblem &problem,
                      const RowForm &form);
/// Quantises, converts or permutes the caller's rows into them.
void buildRows(const Site &site, const GemmProblem &problem,
               const RowForm &form);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_GEMM_KERNEL_H
