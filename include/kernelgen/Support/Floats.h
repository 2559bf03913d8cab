//===- Floats.h - 16-bit floats, and arrays of any type ---------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_FLOATS_H
#define KERNELGEN_SUPPORT_FLOATS_H

#include "kernelgen/Support/DataType.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

namespace kernelgen {

inline float bf16ToFloat(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

/// Rounds to nearest, ties to even.
inline uint16_t floatToBf16(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value))
    return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

inline float fp16ToFloat(uint16_t bits) {
  uint32_t sign = (bits & 0x8000U) << 16;
  uint32_t magnitude = (bits & 0x7fffU) << 13;
  // Scaling moves the exponent's bias, and normalises subnormals.
  float finite = std::bit_cast<float>(magnitude) * 0x1p112F;
  uint32_t special = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
  return std::bit_cast<float>(sign | special | std::bit_cast<uint32_t>(finite));
}

/// Rounds to nearest, ties to even.
inline uint16_t floatToFp16(float value) {
  uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  float magnitude = std::fabs(value);
  if (std::isnan(value))
    return sign | 0x7e00;
  if (magnitude >= 65520.0F)
    return sign | 0x7c00;
  // Floats near 0.5 are spaced as fp16's subnormals are, so the sum rounds.
  if (magnitude < 0x1p-14F)
    return sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ff);
  uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return sign | ((bits + 0xfff + ((bits >> 13) & 1)) >> 13);
}

bool isFloat(DataType type);

/// The nearest value that a floating-point `type` holds.
float roundTo(DataType type, float value);

/// Convert between floats and as many elements of a floating-point `type`.
void decodeFloats(DataType type, std::span<const std::byte> from,
                  std::span<float> to);
void encodeFloats(DataType type, std::span<const float> from,
                  std::span<std::byte> to);

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_FLOATS_H
