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
  /// E2M1, dealt out to the four lanes that hold a row of a wgmma's operand. Of
  /// each 32 numbers, word g has those at 2g + 8i in its low half and their
  /// right neighbours in its high half, at the bits below.
  E2M1Dealt,
  /// I4, dealt likewise. Each number is nibble i of its half.
  I4Dealt,
};

inline constexpr EnumNames<Coding, 8> codingNames{
    {"none", "i8", "e4m3", "e4m3fnuz", "e2m1", "i4", "e2m1_dealt", "i4_dealt"}};

/// By i. The first is where a bf16 has its sign and its least exponents.
inline constexpr std::array<int, 4> dealtSignBits{15, 12, 14, 13};
inline constexpr std::array<int, 4> dealtMagnitudeBits{6, 3, 0, 9};

constexpr bool isDealt(Coding coding) { return coding >= Coding::E2M1Dealt; }

/// How many numbers share one element of their tensor.
constexpr int64_t packingOf(Coding coding) {
  return coding >= Coding::E2M1 ? 2 : 1;
}

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_CODING_H
