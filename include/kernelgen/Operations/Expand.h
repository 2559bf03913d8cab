//===- Expand.h - From a problem to kernels and plans -----------*- C++ -*-===//

#ifndef KERNELGEN_OPERATIONS_EXPAND_H
#define KERNELGEN_OPERATIONS_EXPAND_H

#include "kernelgen/Operation/Guidance.h"
#include "kernelgen/Operation/Problem.h"

#include "mlir/IR/BuiltinOps.h"

namespace kernelgen {

/// Gives the kg dialect an op for each operation, whose attributes are its
/// parameters.
void registerProblemOps(mlir::DialectRegistry &registry);
bool isProblemOp(mlir::Operation *op);
/// Throws for an attribute that is unknown or not allowed.
Problem problemOf(mlir::Operation *op);

/// Appends to a module that names its target the kernels that solve the
/// problem, the plans that choose among them, and the limits of its run-time
/// sizes.
void expandProblem(mlir::ModuleOp module, const Problem &problem,
                   const Guidance &guidance = {});

} // namespace kernelgen

#endif // KERNELGEN_OPERATIONS_EXPAND_H
