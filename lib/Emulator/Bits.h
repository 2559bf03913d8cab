//===- Bits.h - Bit fields, lane masks and small floats ---------*- C++ -*-===//
//
// The conversions are free of branches, so that loops over lanes vectorise.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_BITS_H
#define KERNELGEN_LIB_EMULATOR_BITS_H

#include <array>
#include <bit>
#include <cstdint>
#include <ios>
#include <ostream>
#include <span>

namespace kernelgen::emu {

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

constexpr unsigned maxLanes = 64;
template <typename T>
using PerLane = std::array<T, maxLanes>;

/// What registers and LDS hold at first: a NaN as f32, f16 and bf16 alike, and
/// far out of range as an index.
constexpr u32 poison = 0x7FC17FC1;

constexpr u64 lowBits(unsigned count) {
  return count >= 64 ? ~u64{0} : (u64{1} << count) - 1;
}

constexpr u64 bitField(u64 value, unsigned first, unsigned count) {
  return value >> first & lowBits(count);
}

/// A field of a descriptor that spans several dwords.
constexpr u64 bitField(std::span<const u32> words, unsigned first,
                       unsigned count) {
  u64 value = words[first / 32] >> first % 32;
  for (unsigned have = 32 - first % 32; have < count; have += 32)
    value |= u64{words[(first + have) / 32]} << have;
  return value & lowBits(count);
}

constexpr i64 signExtend(u64 value, unsigned count) {
  return count ? static_cast<i64>(value << (64 - count)) >> (64 - count) : 0;
}

/// These three give -1 when there is no such bit, as the instructions do.
template <typename T>
constexpr i32 leadingZeros(T value) {
  return value ? std::countl_zero(value) : -1;
}
template <typename T>
constexpr i32 trailingZeros(T value) {
  return value ? std::countr_zero(value) : -1;
}
constexpr i32 leadingSignBits(i32 value) {
  return leadingZeros<u32>(value < 0 ? ~value : value);
}

constexpr u32 reverseBits(u32 value) { return __builtin_bitreverse32(value); }

template <typename Visit>
[[gnu::always_inline]] inline void forEachLane(u64 mask, Visit visit) {
  for (; mask; mask &= mask - 1)
    visit(static_cast<unsigned>(std::countr_zero(mask)));
}

constexpr float asFloat(u32 bits) { return std::bit_cast<float>(bits); }

/// Hosts differ in the sign and payload of the NaNs that they make.
constexpr u32 canonicalBits(float value) {
  u32 bits = std::bit_cast<u32>(value);
  return static_cast<i32>(bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC00000 : bits;
}

constexpr u32 flushSubnormal(u32 bits) {
  return bits & 0x7F800000 ? bits : bits & 0x80000000;
}

/// These two read the low 16 bits.
constexpr float widenBf16(u32 bits) { return asFloat(bits << 16); }
constexpr float widenF16(u32 bits) {
  u32 shifted = (bits & 0x7FFF) << 13;
  u32 exponent = bits & 0x7C00;
  u32 normal = shifted + (exponent == 0x7C00 ? 224U << 23 : 112U << 23);
  u32 subnormal = std::bit_cast<u32>(asFloat(shifted | 113U << 23) - 0x1p-14F);
  return asFloat((exponent ? normal : subnormal) | (bits & 0x8000) << 16);
}

/// These two round to nearest, ties to even.
constexpr u32 narrowToBf16(float value) {
  u32 bits = canonicalBits(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
constexpr u32 narrowToF16(float value) {
  u32 bits = canonicalBits(value);
  u32 magnitude = bits & 0x7FFFFFFF;
  u32 normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Adding a half leaves the subnormal, rounded, in the low bits.
  u32 subnormal = std::bit_cast<u32>(asFloat(magnitude) + 0.5F) & 0x7FF;
  u32 special = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
  u32 finite = magnitude < 113U << 23 ? subnormal : normal;
  return (magnitude < 143U << 23 ? finite : special) | (bits >> 16 & 0x8000);
}

/// With MODE.FP16_OVFL, a finite value does not round to an infinite f16.
constexpr float limitToF16(float value) {
  float magnitude = __builtin_fabsf(value);
  bool overflows = (magnitude > 65504) & (magnitude < __builtin_inff());
  return overflows ? __builtin_copysignf(65504, value) : value;
}

/// Prefers a number to a NaN, and orders -0 below +0.
template <typename T>
constexpr T minimumNumber(T a, T b) {
  bool isNegativeZero = (a == b) & (__builtin_copysign(1.0, a) < 0);
  bool takesFirst = (a < b) | (__builtin_isnan(b) != 0) | isNegativeZero;
  return takesFirst ? a : b;
}
template <typename T>
constexpr T maximumNumber(T a, T b) {
  return -minimumNumber(-a, -b);
}

/// Prints a number in a message.
struct Hex {
  u64 value;

  friend std::ostream &operator<<(std::ostream &stream, Hex hex) {
    return stream << "0x" << std::hex << hex.value << std::dec;
  }
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_BITS_H
