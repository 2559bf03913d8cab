//===- Strides.h - Where a tensor's elements lie ----------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_STRIDES_H
#define KERNELGEN_RUNTIME_STRIDES_H

#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Runtime/Manifest.h"

namespace kernelgen {

/// One of the caller's tensors. An empty one may have any address and strides.
struct TensorRef {
  DataType type = DataType::BF16;
  std::span<const int64_t> shape;
  DeviceAddress address = 0;
  /// In elements, one for each axis; or empty for row-major and contiguous.
  std::span<const int64_t> strides;
  /// The tag of a packed tensor, whose type and shape stay those of the plain.
  std::string_view layout;
};

/// A tensor's strides with all that cannot matter taken out: an axis that has
/// one element has stride 0, and so has every axis of an empty tensor.
struct Footprint {
  std::array<int64_t, maxRank> strides{};
  /// From the first element to the end of the last.
  int64_t bytes = 0;
  /// The greatest power of two, up to `maxAlignment`, that divides the address
  /// and every stride but the last, in bytes.
  int64_t alignment = maxAlignment;
};

/// Refuses strides that `spec` does not allow. The shape must have its rank.
Footprint footprintOf(const TensorSpec &spec, const TensorRef &tensor);

/// Whether each tensor lies wholly in the gaps of the other, as slices of one
/// tensor do. It is false for some odd pairs that share nothing.
bool areInterleaved(const TensorSpec &specA, const TensorRef &a,
                    const TensorSpec &specB, const TensorRef &b);

/// How a test lays a tensor out.
struct TensorLayout {
  /// As in TensorRef.
  std::vector<int64_t> strides;
  /// The elements between an aligned address and the first of the tensor.
  int64_t offset = 0;
};

/// By the tensor's name. Any other tensor is contiguous and aligned.
using TensorLayouts = std::map<std::string, TensorLayout, std::less<>>;

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_STRIDES_H
