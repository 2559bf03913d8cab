//===- VectorDot.cpp - Dot products within a lane -------------------------===//

#include "VectorTable.h"

#include <algorithm>
#include <cmath>

namespace kernelgen::emu {
namespace {

/// Bits 0 and 1 of `signs` say whether `a` and `b` hold signed elements.
template <unsigned Bits>
i64 dotIntegers(u32 a, u32 b, u32 signs) {
  auto element = [](u32 from, unsigned at, bool isSigned) -> i64 {
    return isSigned ? signExtend(from >> at, Bits) : bitField(from, at, Bits);
  };
  i64 sum = 0;
  for (unsigned at = 0; at < 32; at += Bits)
    sum += element(a, at, signs & 1) * element(b, at, signs & 2);
  return sum;
}

template <unsigned Bits>
u32 dot(u32 a, u32 b, u32 c, u32 signs) {
  return dotIntegers<Bits>(a, b, signs) + c;
}

template <unsigned Bits>
u32 dotSaturating(u32 a, u32 b, i32 c, u32 signs) {
  return std::clamp<i64>(dotIntegers<Bits>(a, b, signs) + c, INT32_MIN,
                         INT32_MAX);
}

template <float (*Widen)(u32)>
float dotPairs(u32 a, u32 b, float c) {
  return std::fma(Widen(a >> 16), Widen(b >> 16),
                  std::fma(Widen(a), Widen(b), c));
}

float widenNormalF16(u32 bits) {
  return widenF16(bits & 0x7C00 ? bits : bits & 0x8000);
}

u32 dotFlushing(u32 a, u32 b, u32 c) {
  return flushSubnormal(canonicalBits(
      dotPairs<widenNormalF16>(a, b, asFloat(flushSubnormal(c)))));
}

// clang-format off
template <unsigned Bits>
void addIntegerDots(VectorTable &t) {
  auto name = [](const char *accumulates, const char *types, const char *suffix = "") {
    return "dot" + std::to_string(32 / Bits) + accumulates + types + std::to_string(Bits) + suffix;
  };
  constexpr auto dotSigned = [](u32 a, u32 b, u32 c) { return dot<Bits>(a, b, c, 3); };
  t.add<dotSigned>(name("", "_i32_i"), "b:bbb");
  t.add<dotSigned>(name("c", "_i32_i"), "b:bbD");
  t.add<dot<Bits>>(name("", "_u32_u"), "b:bbbZ");
  t.add<dot<Bits>>(name("", "_i32_iu"), "b:bbbS");
  t.add<[](u32 a, u32 b, i32 c) { return dotSaturating<Bits>(a, b, c, 3); }>(name("", "_i32_i", ".clamp"), "b:bbb");
  t.add<dotSaturating<Bits>>(name("", "_i32_iu", ".clamp"), "b:bbbS");
}
// clang-format on

} // namespace

void addDotProducts(VectorTable &table) {
  addIntegerDots<16>(table);
  addIntegerDots<8>(table);
  addIntegerDots<4>(table);
  table.add<dotPairs<widenF16>>("dot2_f32_f16", "f:ppf");
  table.add<dotPairs<widenF16>>("dot2c_f32_f16 dot2acc_f32_f16", "f:ppD");
  table.add<dotFlushing>("dot2_f32_f16.flush", "f:ppf");
  table.add<dotFlushing>("dot2c_f32_f16.flush", "f:ppD");
  table.add<dotPairs<widenF16>>("dot2_f16_f16", "h:pph");
  table.add<dotPairs<widenBf16>>("dot2_f32_bf16", "f:ppf");
  table.add<dotPairs<widenBf16>>("dot2c_f32_bf16 dot2acc_f32_bf16", "f:ppD");
  table.add<dotPairs<widenBf16>>("dot2_bf16_bf16", "g:ppg");
}

} // namespace kernelgen::emu
