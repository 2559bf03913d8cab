//===- SmallFloat.h - Floats of 8, 6 and 4 bits -----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_SMALLFLOAT_H
#define KERNELGEN_LIB_EMULATOR_SMALLFLOAT_H

#include "Architecture.h"

#include <string_view>

namespace kernelgen::emu {

class SmallFloat {
public:
  /// Takes the manuals' names: "fp8", "bf8", "fp6", "bf6" and "fp4". Gives null
  /// for any other.
  static const SmallFloat *named(std::string_view name,
                                 const Architecture &arch);

  unsigned bits() const { return 1 + exponentBits + fractionBits; }
  /// The value of each code.
  const std::array<float, 256> &values() const { return table; }
  /// Rounds to nearest, ties to even. A format with no NaN always saturates.
  u32 encode(double value, bool saturates) const;

private:
  enum class Specials : uint8_t {
    None,
    /// An exponent of all ones is an infinity or a NaN.
    Ieee,
    /// The largest magnitude is a NaN.
    TopNan,
    /// Negative zero is a NaN.
    Fnuz
  };

  SmallFloat(unsigned exponentBits, unsigned fractionBits, int bias,
             Specials specials);

  unsigned exponentBits;
  unsigned fractionBits;
  int bias;
  Specials specials;
  u32 largestFinite;
  std::array<float, 256> table{};
};

/// The power of two that an E8M0 byte stands for; 255 is a NaN.
constexpr float e8m0(u32 byte) {
  return byte == 0 ? 0x1p-127F : asFloat(byte << 23 | u32{byte == 255} << 22);
}

/// Element `index` of one lane, in registers that are `stride` apart.
constexpr u32 packedElement(const u32 *lane, size_t stride, unsigned index,
                            unsigned bits) {
  unsigned first = index * bits;
  u64 window = lane[first / 32 * stride];
  if (first % 32 + bits > 32)
    window |= u64{lane[(first / 32 + 1) * stride]} << 32;
  return bitField(window, first % 32, bits);
}

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_SMALLFLOAT_H
