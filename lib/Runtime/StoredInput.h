//===- StoredInput.h - A checkpoint's tensor as an input --------*- C++ -*-===//
//
// Checkpoints differ in how they spell the same numbers. Such differences are
// accepted where there is one way to read them, and it changes no value.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_RUNTIME_STOREDINPUT_H
#define KERNELGEN_LIB_RUNTIME_STOREDINPUT_H

#include "kernelgen/Runtime/DeviceBuffer.h"
#include "kernelgen/Runtime/TensorFile.h"

namespace kernelgen {

/// Refuses a type that cannot stand for the input's. A shape that cannot is
/// returned as it is.
std::vector<int64_t> shapeAsInput(const TensorSpec &spec,
                                  const StoredTensor &stored);

/// For a tensor whose type and shape have been accepted.
void writeInput(const TensorSpec &spec, const StoredTensor &stored,
                DeviceBuffer &buffer);

} // namespace kernelgen

#endif // KERNELGEN_LIB_RUNTIME_STOREDINPUT_H
