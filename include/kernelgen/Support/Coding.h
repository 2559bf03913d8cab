//===- Coding.h - What the bytes of a tensor mean ---------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_CODING_H
#define KERNELGEN_SUPPORT_CODING_H

#include "kernelgen/Support/Names.h"

#include <cstdint>

namespace kernelgen {

/// How numbers of under 16 bits are stored. Of two in a byte, the low nibble is
/// the first.
enum class Coding {
  /// Not in bytes: a 16-bit float.
  None,
  I8,
  /// OCP's fp8: up to 448, with -0, and NaN at 0x7f and 0xff.
  E4M3,
  /// gfx942's fp8: half of what E4M3 reads, and 0x80 is its only NaN.
  E4M3Fnuz,
  /// 0, 0.5, 1, 1.5, 2, 3, 4 and 6, under a sign bit.
  E2M1,
  /// The nibble less 8.
  I4,
};

inline constexpr EnumNames<Coding, 6> codingNames{
    {"none", "i8", "e4m3", "e4m3fnuz", "e2m1", "i4"}};

/// How many numbers share one element of their tensor.
constexpr int64_t packingOf(Coding coding) {
  return coding == Coding::E2M1 || coding == Coding::I4 ? 2 : 1;
}

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_CODING_H
