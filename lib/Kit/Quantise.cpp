//===- Quantise.cpp - Floats as codes and scales --------------------------===//

#include "kernelgen/Kit/Quantise.h"

#include <bit>
#include <cmath>

namespace kernelgen {
namespace {

using enum DataType;

constexpr int mantissaBits = 23, exponentBias = 127;
constexpr int32_t mantissaMask = 0x7fffff, infinity = 0x7f800000;
constexpr int32_t quietNaN = 0x7fc00000, signBit = INT32_MIN;
/// Adding it leaves the nearest integer in the sum's low bits.
constexpr double integerMagic = 0x1.8p23;

struct SmallFloat {
  int mantissaBits, leastExponent, signShift;
};

SmallFloat shapeOf(Coding coding) {
  return coding == Coding::E2M1 ? SmallFloat{1, 0, 28} : SmallFloat{3, -6, 24};
}

/// Rounds |x| by adding a power of two beside which an f32 has just the
/// coding's steps.
Val roundMagnitude(Val x, SmallFloat shape) {
  Val exponent = max(x.bitsAs(I32) & infinity,
                     (exponentBias + shape.leastExponent) << mantissaBits);
  Val magic = (exponent + ((mantissaBits - shape.mantissaBits) << mantissaBits))
                  .bitsAs(F32);
  return x.abs() + magic - magic;
}

} // namespace

Val magnitudeBits(Val x) { return x.bitsAs(I32) & ~signBit; }

Scale scaleFor(Val peak, const OperandFormat &format) {
  double most = greatestCode(format.coding);
  Val isFinite = peak < infinity;
  if (!format.hasPowers()) {
    Val finite = max(peak.bitsAs(F32) / most, double{leastScale});
    Val value = select(isFinite, finite.bitsAs(I32), quietNaN).bitsAs(F32);
    return {value, value, 1.0 / value};
  }
  // The sum carries into the exponent if the peak's mantissa exceeds the
  // most's.
  auto limit = std::bit_cast<int32_t>(static_cast<float>(most));
  Val exponent =
      (peak + (mantissaMask - (limit & mantissaMask))) >> mantissaBits;
  Val byte = max(exponent - std::ilogb(most), 0);
  Val value = max(byte << mantissaBits, 1 << (mantissaBits - 1));
  Scale scale{select(isFinite, byte, 255).to(I8),
              select(isFinite, value, quietNaN).bitsAs(F32),
              ((2 * exponentBias - byte) << mantissaBits).bitsAs(F32)};
  if (format.scaling != Scaling::Power)
    scale.stored = scale.value;
  return scale;
}

Val valueOfPower(Val byte) {
  Val bits =
      max((byte.to(I32) & 0xff) << mantissaBits, 1 << (mantissaBits - 1));
  return select(bits < infinity, bits, quietNaN).bitsAs(F32);
}

/// Each thread keeps a peak of its own until the row's end.
Scale scaleOfRows(Sweep &sweep, const OperandFormat &format,
                  llvm::function_ref<Val(const Vals &)> make) {
  auto raise = [&](const Vals &tiles, const Vals &peaks) -> Vals {
    Val bits = magnitudeBits((make ? make(tiles) : tiles[0]).to(DataType::F32));
    return {max(peaks[0], bits.reduceInThread(kg::Combiner::Max, Col))};
  };
  Val peaks = sweep.fold({sweep.partials(DataType::I32, 0)}, raise)[0];
  return scaleFor(peaks.reduce(kg::Combiner::Max, Col), format);
}

Val roundToCoding(Val x, Coding coding) {
  Val magnitude = roundMagnitude(x, shapeOf(coding));
  return (magnitude.bitsAs(I32) | (x.bitsAs(I32) & signBit)).bitsAs(F32);
}

Val encode(Val x, Coding coding) {
  if (coding == Coding::I8)
    return (x + integerMagic).bitsAs(I32).to(I8);

  // With its least exponent moved to f32's, a number's bits are its code's.
  SmallFloat shape = shapeOf(coding);
  Val low = roundMagnitude(x, shape) *
            std::ldexp(1.0, 1 - exponentBias - shape.leastExponent);
  Val code = low.bitsAs(I32) >> (mantissaBits - shape.mantissaBits);
  Val sign = (x.bitsAs(I32) & signBit) >> shape.signShift;

  code = coding == Coding::E4M3Fnuz ? select(code == 0, 0, code | sign)
                                    : code | sign;
  if (packingOf(coding) == 1)
    return code.to(I8);

  int64_t cols = x.layout().shape()[Col];
  Val pairs = (code & 0xf).reshape(2);
  auto half = [&](int64_t col) {
    return pairs.extract({0, col}, {pairs.layout().shape()[Row], 1});
  };
  return (half(0) | (half(1) << 4)).reshape(cols / 2).to(I8);
}

Val encodeOrNaN(Val x, Coding coding) {
  return select(magnitudeBits(x) <= infinity, encode(x, coding),
                coding == Coding::E4M3Fnuz ? INT8_MIN : INT8_MAX);
}

/// As `encode` does, backwards.
Val decodeE4m3(Val codes) {
  SmallFloat shape = shapeOf(Coding::E4M3);
  Val wide = codes.to(I32), magnitude = wide & 0x7f;
  Val low =
      (magnitude << (mantissaBits - shape.mantissaBits)) | (wide & signBit);
  return select(magnitude == 0x7f, quietNaN, low).bitsAs(F32) *
         std::ldexp(1.0, exponentBias - 1 + shape.leastExponent);
}

Val clampMagnitude(Val x, Val most) {
  Val least = -0.0 - most;
  return select(x > most, most, select(x < least, least, x));
}

Val encodeClamped(Val x, Coding coding) {
  // FNUZ is half of E4M3, and has a number where that has NaN.
  return encodeOrNaN(coding == Coding::E4M3Fnuz
                         ? clampMagnitude(x * 2.0, 480.0)
                         : clampMagnitude(x, greatestCode(coding)),
                     coding);
}

} // namespace kernelgen
