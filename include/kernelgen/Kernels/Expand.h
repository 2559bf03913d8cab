//===- Expand.h - From a problem to kernels and plans -----------*- C++ -*-===//

#ifndef KERNELGEN_KERNELS_EXPAND_H
#define KERNELGEN_KERNELS_EXPAND_H

#include "kernelgen/Dialect/Dialect.h"

namespace kernelgen {

/// Appends to the op's module the kernels that solve it, the plans that choose
/// among them, and the limits of its run-time sizes. Throws, before it has
/// built anything, if a schedule that the op asks for is bad.
void expandProblem(kg::ProblemOp op);

} // namespace kernelgen

#endif // KERNELGEN_KERNELS_EXPAND_H
