//===- Pipeline.h - The dialects, and the order of passes -------*- C++ -*-===//

#ifndef KERNELGEN_DRIVER_PIPELINE_H
#define KERNELGEN_DRIVER_PIPELINE_H

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace kernelgen {

struct PipelineOptions {
  bool hoistDescriptors = true;
  bool pinSgprs = true;
};

/// Only the dialects that kernels use: each more one slows every start.
void registerDialects(mlir::DialectRegistry &registry);

/// From problem ops or tile ops to scheduled ops.
void addSchedulingPasses(mlir::OpPassManager &module,
                         const PipelineOptions &options);

/// From scheduled ops to the LLVM dialect.
void addLoweringPasses(mlir::OpPassManager &module);

/// Names the passes for kernel-opt, and the pipelines as `kg-schedule` and
/// `kg-lower`.
void registerPasses();

} // namespace kernelgen

#endif // KERNELGEN_DRIVER_PIPELINE_H
