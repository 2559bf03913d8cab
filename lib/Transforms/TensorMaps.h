//===- TensorMaps.h - Describing a view to the copy engine ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_TRANSFORMS_TENSORMAPS_H
#define KERNELGEN_LIB_TRANSFORMS_TENSORMAPS_H

#include "kernelgen/Dialect/Dialect.h"

namespace kernelgen {

/// The argument through which the engine can fetch such tiles, which is added
/// if it is new; or null if no map can describe the place.
mlir::Value tensorMapFor(const kg::Place &place, kg::SharedType tile,
                         kg::KernelOp kernel);

} // namespace kernelgen

#endif // KERNELGEN_LIB_TRANSFORMS_TENSORMAPS_H
