//===- Kernel.h - The kernel before an int8 layer's product -----*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_GEMM_KERNEL_H
#define KERNELGEN_LIB_OPERATIONS_GEMM_KERNEL_H

#include "Operation.h"

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// Makes `a` and `a_scale` from `x`.
void buildLinearInput(const Site &site, const GemmProblem &problem);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_GEMM_KERNEL_H
