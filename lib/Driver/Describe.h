//===- Describe.h - The manifest that a module implies ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_DRIVER_DESCRIBE_H
#define KERNELGEN_LIB_DRIVER_DESCRIBE_H

#include "kernelgen/Dialect/Dialect.h"
#include "kernelgen/Runtime/Manifest.h"

namespace kernelgen {

struct ModuleDescription {
  std::vector<TensorSpec> tensors;
  std::vector<ScalarSpec> scalars;
  TargetSpec target;
};

/// Reads the caller's tensors, the workspace and the launches off the kernels'
/// arguments and the plans. Throws if they contradict each other.
ModuleDescription describeModule(mlir::ModuleOp module);

} // namespace kernelgen

#endif // KERNELGEN_LIB_DRIVER_DESCRIBE_H
