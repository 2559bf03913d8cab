//===- Math.h - Integer helpers ---------------------------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_MATH_H
#define KERNELGEN_SUPPORT_MATH_H

#include <cstdint>
#include <optional>
#include <span>

namespace kernelgen {

/// For `value` at least 0 and `divisor` above 0.
constexpr int64_t divideUp(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor != 0);
}

constexpr int64_t roundUp(int64_t value, int64_t multiple) {
  return divideUp(value, multiple) * multiple;
}

/// The bytes in an array of this shape, or nothing if that overflows.
inline std::optional<int64_t> arrayBytes(std::span<const int64_t> shape,
                                         int64_t elementBytes) {
  int64_t bytes = elementBytes;
  for (int64_t extent : shape)
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      return std::nullopt;
  return bytes;
}

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_MATH_H
