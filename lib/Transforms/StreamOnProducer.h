//===- StreamOnProducer.h - Other waves fill the rings ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_TRANSFORMS_STREAMONPRODUCER_H
#define KERNELGEN_LIB_TRANSFORMS_STREAMONPRODUCER_H

#include "kernelgen/Dialect/Dialect.h"

namespace kernelgen {

/// Rewrites a kernel as a kg.roles. `streams` are all of its, outer ones first.
mlir::LogicalResult splitIntoRoles(kg::KernelOp kernel,
                                   llvm::ArrayRef<kg::StreamOp> streams);

} // namespace kernelgen

#endif // KERNELGEN_LIB_TRANSFORMS_STREAMONPRODUCER_H
