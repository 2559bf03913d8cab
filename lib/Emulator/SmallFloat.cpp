//===- SmallFloat.cpp - Floats of 8, 6 and 4 bits -------------------------===//

#include "SmallFloat.h"

#include <algorithm>
#include <cmath>

namespace kernelgen::emu {

SmallFloat::SmallFloat(unsigned exponentBits, unsigned fractionBits, int bias,
                       Specials specials)
    : exponentBits(exponentBits), fractionBits(fractionBits), bias(bias),
      specials(specials), largestFinite(lowBits(bits() - 1)) {
  if (specials == Specials::Ieee)
    largestFinite -= 1 << fractionBits;
  else if (specials == Specials::TopNan)
    --largestFinite;

  u32 sign = 1 << (bits() - 1);
  for (u32 code = 0; code < sign; ++code) {
    int exponent = static_cast<int>(code >> fractionBits);
    u32 fraction = bitField(code, 0, fractionBits);
    u32 significand = fraction | u32{exponent != 0} << fractionBits;
    float value = std::ldexp(static_cast<float>(significand),
                             std::max(exponent, 1) - bias - int(fractionBits));
    if (code > largestFinite)
      value = fraction ? NAN : INFINITY;
    table[code] = value;
    table[sign | code] = -value;
  }
  if (specials == Specials::Fnuz)
    table[sign] = NAN;
}

const SmallFloat *SmallFloat::named(std::string_view name,
                                    const Architecture &arch) {
  using enum Specials;
  static const SmallFloat fp8(4, 3, 7, TopNan), fp8Fnuz(4, 3, 8, Fnuz),
      bf8(5, 2, 15, Ieee), bf8Fnuz(5, 2, 16, Fnuz), fp6(2, 3, 1, None),
      bf6(3, 2, 3, None), fp4(2, 1, 1, None);
  for (auto [spelling, format] :
       {std::pair("fp8", arch.hasFnuzFp8 ? &fp8Fnuz : &fp8),
        {"bf8", arch.hasFnuzFp8 ? &bf8Fnuz : &bf8},
        {"fp6", &fp6},
        {"bf6", &bf6},
        {"fp4", &fp4}})
    if (name == spelling)
      return format;
  return nullptr;
}

u32 SmallFloat::encode(double value, bool saturates) const {
  u32 signBit = 1 << (bits() - 1), sign = std::signbit(value) ? signBit : 0;
  u32 nan = specials == Specials::Fnuz ? signBit : sign | (signBit - 1);
  if (std::isnan(value))
    return nan;

  double magnitude = std::min(std::abs(value), 0x1p20);
  int exponent = std::max(std::ilogb(magnitude), 1 - bias);
  // A significand that rounds up to two carries into the exponent.
  u32 code = ((exponent + bias - 1) << fractionBits) +
             std::lrint(std::ldexp(magnitude, int(fractionBits) - exponent));
  if (code == 0 && specials == Specials::Fnuz)
    return 0;
  if (code <= largestFinite || saturates || specials == Specials::None)
    return sign | std::min(code, largestFinite);
  return specials == Specials::Ieee ? sign | (largestFinite + 1) : nan;
}

} // namespace kernelgen::emu
