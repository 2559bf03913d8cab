//===- Unpacking.cpp - Shorter ways from small codes ----------------------===//

#include "AMDGPULowering.h"

using namespace mlir;

namespace kernelgen {

/// Selector 12 gives a zero.
Val AMDGPULowering::permute(Val high, Val low, Val selectors) {
  Type word = builder.getI32Type();
  return wrap(intrinsic("perm", word,
                        {high.as(builder, word), low.as(builder, word),
                         selectors.as(builder, word)}));
}

Val AMDGPULowering::spreadBytes(Val word, unsigned pair) {
  return permute(word, word, 0x010c000c + pair * 0x02000200);
}

/// As an f16, an fp4 has only a high byte, and v_perm_b32 looks up four.
LaneLowering::Values AMDGPULowering::toHalves(const Codes &codes) {
  if (codes.coding != Coding::E2M1)
    return LaneLowering::toHalves(codes);
  auto lookUp = [&](Val magnitudes, Val signs) {
    return permute(0x46444240, 0x3e3c3800, magnitudes & 0x07070707) |
           (signs & int32_t(0x80808080));
  };
  Val even = lookUp(codes.word, codes.word << 4);
  Val odd = lookUp(codes.word >> 4, codes.word);
  Values pairs;
  for (unsigned i = 0; i < codes.count / 2; ++i)
    pairs.push_back(
        bitcast(permute(odd, even, 0x040c000c + i * 0x01000100).value(),
                VectorType::get(2, builder.getF16Type())));
  return pairs;
}

/// A target that multiplies a kind of fp8 can also convert it.
LaneLowering::Values AMDGPULowering::widenFp8(const Codes &codes,
                                              Type element) {
  Type f32 = builder.getF32Type(), result = VectorType::get(2, element);
  Values pairs;
  for (int i = 0; i < int(codes.count) / 2; ++i) {
    Value isHigh = Val(-i).as(builder, builder.getI1Type());
    if (target.arch().fp4Widening == Fp4Widening::Pairs) {
      pairs.push_back(intrinsic(
          element.isBF16() ? "cvt.scalef32.pk.bf16.fp8"
                           : "cvt.scalef32.pk.f16.fp8",
          result, {codes.word.value(), Val(1.0).as(builder, f32), isHigh}));
      continue;
    }
    Value wide = intrinsic("cvt.pk.f32.fp8", VectorType::get(2, f32),
                           {codes.word.value(), isHigh});
    Registers floats(wide);
    pairs.push_back(
        element.isBF16()
            ? Registers(bitcast(wide, VectorType::get(4, element)))
                  .pick({1, 3})
                  .pack(builder)
            : intrinsic("cvt.pkrtz", result,
                        {floats.at(builder, 0), floats.at(builder, 1)}));
  }
  return pairs;
}

/// The four bytes of a word, each under 16, as pairs of f32; and what those are
/// to be multiplied by. Read as fp8, such bytes are evenly spaced.
std::pair<LaneLowering::Values, double> AMDGPULowering::widenNibbles(Val word) {
  const Architecture &arch = target.arch();
  Type f32 = builder.getF32Type();
  bool isFnuz = arch.multiplies(Coding::E4M3Fnuz);
  bool converts = isFnuz || arch.multiplies(Coding::E4M3);
  // LLVM would mask each nibble on its own, and not convert bytes.
  if (!converts)
    word = opaqueVector(word);
  auto byte = [&](int i) { return ((word >> 8 * i) & 0xff).as(builder, f32); };
  Values pairs;
  for (int i = 0; i < 2; ++i)
    pairs.push_back(
        converts ? intrinsic(
                       "cvt.pk.f32.fp8", VectorType::get(2, f32),
                       {word.value(), Val(-i).as(builder, builder.getI1Type())})
                 : Registers({byte(2 * i), byte(2 * i + 1)}).pack(builder));
  return {pairs, !converts ? 1 : isFnuz ? 0x1p10 : 0x1p9};
}

/// No target has arithmetic on pairs of bf16 that we can use, so this stays in
/// f32, where a code less its zero point times a 16-bit scale is exact.
LaneLowering::Values AMDGPULowering::scaleInt4(const Codes &codes) {
  Type f32 = builder.getF32Type(), bf16 = builder.getBF16Type();
  auto twice = [&](Val number) {
    Value one = number.as(builder, f32);
    return wrap(Registers({one, one}).pack(builder));
  };
  Val scale = wrap(codes.scale).to(DataType::F32);
  Val zero = codes.zeros ? (wrap(codes.zeros) & 0xf).to(DataType::F32) : 8.0;
  auto [even, step] = widenNibbles(codes.word & 0x0f0f0f0f);
  Values odd = widenNibbles((codes.word >> 4) & 0x0f0f0f0f).first;
  Val factor = twice(scale * step), offset = twice(scale * zero * -1.0);
  bool rounds = target.arch().roundsToBf16;
  auto scaled = [&](Value pair) {
    Val exact = fma(wrap(pair), factor, offset);
    if (rounds)
      return exact.value();
    // Beside 2^16 times itself, a number keeps 8 bits, rounded to nearest even.
    Val sum = fma(exact, twice(0x1p16), exact);
    return fma(exact, twice(-0x1p16), sum).value();
  };
  Values pairs;
  for (unsigned first = 0; first < codes.count / 2; first += 2) {
    Registers low(scaled(even[first / 2])), high(scaled(odd[first / 2]));
    for (unsigned i = 0; i < std::min(codes.count / 2 - first, 2U); ++i) {
      Value a = low.at(builder, i), b = high.at(builder, i);
      Type pair = VectorType::get(2, bf16);
      pairs.push_back(
          rounds ? LLVM::FPTruncOp::create(builder, pair,
                                           Registers({a, b}).pack(builder))
                       .getResult()
                 : bitcast(permute(wrap(b).bitsAs(DataType::I32),
                                   wrap(a).bitsAs(DataType::I32), 0x07060302)
                               .value(),
                           pair));
    }
  }
  return pairs;
}

LaneLowering::Values AMDGPULowering::unpack(const Codes &codes, Type element) {
  if (codes.coding == Coding::I4 && element.isBF16() && codes.scale &&
      codes.scale.getType().isBF16())
    return scaleInt4(codes);
  if (!codes.scale && target.arch().multiplies(codes.coding) &&
      llvm::is_contained({Coding::E4M3, Coding::E4M3Fnuz}, codes.coding))
    return widenFp8(codes, element);
  if (codes.coding != Coding::E2M1 || !codes.scale ||
      !codes.scale.getType().isInteger())
    return LaneLowering::unpack(codes, element);
  Val byte = wrap(codes.scale).to(DataType::I32) & 0xff;
  StringRef type = element.isBF16() ? "bf16" : "f16";

  Fp4Widening widening = target.arch().fp4Widening;
  if (widening == Fp4Widening::Pairs) {
    Value power = (byte << 23).bitsAs(DataType::F32).value();
    Values pairs;
    for (unsigned i = 0; i < codes.count / 2; ++i)
      pairs.push_back(intrinsic("cvt.scalef32.pk." + type + ".fp4",
                                VectorType::get(2, element),
                                {codes.word.value(), power, i32(i).value()}));
    return pairs;
  }
  // Lanes 16 to 31 take the second byte of the lane that is 16 lower.
  if (widening == Fp4Widening::Octets && codes.count == 8 &&
      codes.scaleLayout.lanes[4] == TileBit{})
    return {intrinsic(
        "cvt.scale.pk8." + type + ".fp4", VectorType::get(8, element),
        {codes.word.value(), (byte * 0x101).value(), i32(0).value()})};
  return LaneLowering::unpack(codes, element);
}

} // namespace kernelgen
