//===- Unpacking.cpp - Shorter ways from nibbles and fp8 ------------------===//

#include "NVPTXLowering.h"

using namespace mlir;

namespace kernelgen {

LaneLowering::Values NVPTXLowering::toHalves(const Codes &codes) {
  if (codes.coding != Coding::E4M3)
    return LaneLowering::toHalves(codes);
  Values pairs;
  for (unsigned i = 0; i < codes.count / 2; ++i)
    pairs.push_back(intrinsic(
        "e4m3x2.to.f16x2.rn", VectorType::get(2, builder.getF16Type()),
        (codes.word >> 16 * i).as(builder, builder.getI16Type())));
  return pairs;
}

/// Hopper multiplies pairs of bf16, subnormals included. It also shifts by
/// multiplying at twice the rate of its other integer instructions.
LaneLowering::Values NVPTXLowering::unpack(const Codes &codes, Type element) {
  if (!element.isBF16() || packingOf(codes.coding) != 2 || !codes.scale)
    return LaneLowering::unpack(codes, element);
  Type word = builder.getI32Type();
  auto apply = [&](StringRef instruction, Val a, Val b) {
    return wrap(ptx(word, instruction + " $0, $1, $2;",
                    {a.as(builder, word), b.as(builder, word)}));
  };

  Val factors;
  if (codes.scale.getType().isInteger()) {
    // Byte 0 is a subnormal. Byte 255 would be infinity, and must be NaN.
    Val byte = wrap(codes.scale).to(DataType::I32) & 0xff;
    Value powers = max(byte * 0x00800080, 0x00400040).value();
    factors = wrap(
        ptx(word, "fma.rn.bf16x2 $0, $1, $2, $1;", {powers, i32(0).value()}));
  } else {
    factors = wrap(
        bitcast(Registers({codes.scale, codes.scale}).pack(builder), word));
  }

  constexpr int32_t magnitudeBits = 0x01c001c0, signBits = int32_t(0x80008000);
  bool isInteger =
      codes.coding == Coding::I4 || codes.coding == Coding::I4Dealt;
  Values pairs;
  for (unsigned i = 0; i < codes.count / 2; ++i) {
    Val numbers;
    if (isInteger) {
      // 128 + n, less 128 + the zero point.
      numbers =
          apply("sub.rn.bf16x2", splitNibbles(codes, i) | 0x43004300,
                codes.zeros ? wrap(codes.zeros) | 0x43004300 : 0x43084308);
    } else if (codes.coding == Coding::E2M1Dealt) {
      auto moved = [&](const std::array<int, 4> &bits) {
        int distance = bits[0] - bits[codes.firstPair + i];
        return distance < 0 ? codes.word >> -distance : codes.word << distance;
      };
      numbers = (moved(dealtMagnitudeBits) & magnitudeBits) |
                (moved(dealtSignBits) & signBits);
    } else {
      Val byte = (codes.word >> 8 * i) & 0xff;
      numbers = (apply("mul.lo.u32", byte, 0x00040040) & magnitudeBits) |
                (apply("mul.lo.u32", byte, 0x01001000) & signBits);
    }
    // An fp4 is now among bf16's least exponents, and lacks a factor of 2^126.
    if (!isInteger)
      numbers = apply("mul.rn.bf16x2", numbers, 0x7e807e80);
    pairs.push_back(bitcast(apply("mul.rn.bf16x2", numbers, factors).value(),
                            VectorType::get(2, element)));
  }
  return pairs;
}

} // namespace kernelgen
