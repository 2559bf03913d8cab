//===- Array.h - Python's arrays, through DLPack ----------------*- C++ -*-===//

#ifndef KERNELGEN_PYTHON_NATIVE_ARRAY_H
#define KERNELGEN_PYTHON_NATIVE_ARRAY_H

#include "kernelgen/Runtime/Gpu.h"
#include "kernelgen/Runtime/Program.h"

#include <nanobind/ndarray.h>

namespace kernelgen::python {

namespace nb = nanobind;

/// The memory that a program's kernels can reach.
struct Place {
  /// None for the host.
  std::optional<GpuApi> api;
  int ordinal = 0;
};

/// Describes an array without running Python, or fails with a Python error.
using QuickView = int (*)(void *object, nb::dlpack::dltensor *tensor);

/// Null unless the type has DLPack's C exchange API. PyTorch's `__dlpack__`
/// takes microseconds for each tensor.
QuickView quickViewOf(nb::handle type);

inline DeviceAddress addressOf(const nb::dlpack::dltensor &view) {
  return reinterpret_cast<DeviceAddress>(view.data) + view.byte_offset;
}

/// A view of an array, which it keeps alive. Nothing is ever copied or
/// converted. Making, copying or destroying one needs the GIL.
class Array {
public:
  /// `name` is for messages.
  Array(nb::handle object, std::string_view name, Place place, bool written);

  /// Refuses an array whose elements are not those of `spec`.
  TensorRef asTensor(const TensorSpec &spec) const;
  /// Refuses an array that is not contiguous.
  Workspace asMemory(std::string_view name) const;

private:
  nb::dlpack::dltensor viewSlowly(std::string_view name, bool written);

  nb::object owner;
  nb::ndarray<nb::ro> exported;
  nb::dlpack::dtype type;
  DeviceAddress address = 0;
  size_t rank = 0;
  bool hasStrides = false;
  /// Copies, as another thread may reshape the array while a call runs.
  std::array<int64_t, maxRank> shape, strides;
};

} // namespace kernelgen::python

#endif // KERNELGEN_PYTHON_NATIVE_ARRAY_H
