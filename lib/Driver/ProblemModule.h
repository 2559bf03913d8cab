//===- ProblemModule.h - From a problem to its op ---------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_DRIVER_PROBLEMMODULE_H
#define KERNELGEN_LIB_DRIVER_PROBLEMMODULE_H

#include "kernelgen/Driver/Compile.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace kernelgen {

/// It holds one problem op, which has not been verified.
mlir::OwningOpRef<mlir::ModuleOp> moduleOf(mlir::MLIRContext &context,
                                           const Problem &problem,
                                           const CompileOptions &options);

} // namespace kernelgen

#endif // KERNELGEN_LIB_DRIVER_PROBLEMMODULE_H
