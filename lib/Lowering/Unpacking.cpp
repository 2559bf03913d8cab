//===- Unpacking.cpp - Codes become 16-bit floats -------------------------===//
//
// Without an instruction for it, two codes at a time are moved into the bits of
// a pair of f16, which holds every such number exactly, and then scaled.
//
//===----------------------------------------------------------------------===//

#include "LaneLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <map>

using namespace mlir;

namespace kernelgen {
namespace {

/// The same 16 bits in both halves of a word.
constexpr int32_t twice(uint32_t half) {
  return static_cast<int32_t>(half << 16 | half);
}

} // namespace

Val LaneLowering::pairOf(Type element, double value) {
  auto type = VectorType::get(2, element);
  return wrap(arith::ConstantOp::create(
      builder,
      SplatElementsAttr::get(type, builder.getFloatAttr(element, value))));
}

Val LaneLowering::splitNibbles(Val word, unsigned byte) {
  Val both = (word >> 8 * byte) & 0xff;
  return (both | (both << 12)) & twice(0xf);
}

Val LaneLowering::spreadBytes(Val word, unsigned pair) {
  Val two = word >> 16 * pair;
  return ((two & 0xff) << 8) | ((two & 0xff00) << 16);
}

LaneLowering::Values LaneLowering::toHalves(const Codes &codes) {
  Type half = builder.getF16Type();
  auto asPair = [&](Val bits) {
    return wrap(bitcast(bits.value(), VectorType::get(2, half)));
  };
  Values pairs;
  for (unsigned i = 0; i < codes.count / 2; ++i) {
    Val pair;
    if (packingOf(codes.coding) == 1) {
      Val high = spreadBytes(codes.word, i);
      Val magnitude = (high & twice(0x7f00)) >> 1, top;
      if (codes.coding == Coding::E4M3) {
        // Only NaN's code carries into the exponent's top bit.
        top = (magnitude + twice(0x80)) & twice(0x4000);
      } else {
        // Here NaN is the sign alone, whose magnitude borrows nothing.
        Val isNaN = high & (twice(0x8000) - magnitude) & twice(0x8000);
        top = isNaN - (isNaN >> 6);
      }
      pair = asPair(magnitude | top | (high & twice(0x8000))) *
             pairOf(half, codes.coding == Coding::E4M3 ? 0x1p8 : 0x1p7);
    } else if (Val nibbles = splitNibbles(codes.word, i);
               codes.coding == Coding::I4) {
      pair = asPair(nibbles | twice(0x6400)) - pairOf(half, 1024 + 8);
    } else {
      pair =
          asPair(((nibbles & twice(7)) << 9) | ((nibbles & twice(8)) << 12)) *
          pairOf(half, 0x1p14);
    }
    pairs.push_back(pair.value());
  }
  return pairs;
}

LaneLowering::Values LaneLowering::unpack(const Codes &codes, Type element) {
  Values pairs = toHalves(codes);
  Type f32 = builder.getF32Type(), result = VectorType::get(2, element);
  bool isPower = codes.scale && codes.scale.getType().isInteger();
  if (element.isF16() && !isPower) {
    for (Value &pair : pairs)
      if (codes.scale)
        pair = (wrap(pair) *
                wrap(Registers({codes.scale, codes.scale}).pack(builder)))
                   .value();
    return pairs;
  }

  Val factor = 1.0;
  if (isPower) {
    // Byte 0 is a subnormal. Byte 255 would be infinity, and must be NaN.
    Val bits = max((wrap(codes.scale).to(DataType::I32) & 0xff) << 23, 1 << 22);
    Val power = bits.bitsAs(DataType::F32);
    factor = fma(power, 0.0, power);
  } else if (codes.scale) {
    factor = wrap(codes.scale).to(DataType::F32);
  }
  for (Value &pair : pairs) {
    Values products;
    for (unsigned i = 0; i < 2; ++i) {
      Val number = wrap(wrap(Registers(pair).at(builder, i)).as(builder, f32));
      products.push_back(fma(number, factor, -0.0).value());
    }
    Value wide = Registers(products).pack(builder);
    if (element.isBF16() && (isPower || !codes.scale)) {
      // These are exact, but for subnormals of e4m3 under 2^-130.
      Registers parts(bitcast(wide, VectorType::get(4, element)));
      pair = parts.pick({1, 3}).pack(builder);
      continue;
    }
    // A NaN of 16-bit factors has no low bits, so the shortcut keeps it.
    auto rounding = arith::TruncFOp::create(builder, result, wide);
    rounding.setFastmath(arith::FastMathFlags::nnan);
    pair = shortcut(rounding, wide);
    rounding.setFastmath(std::nullopt);
    pair = pair ? pair : rounding;
  }
  return pairs;
}

void LaneLowering::lower(kg::UnpackOp op) {
  Layout layout = kg::layoutOf(op), source = kg::layoutOf(op.getSource());
  Codes codes{.coding = *codingNames.parse(op.getCoding())};
  int64_t packing = packingOf(codes.coding), reach = layout.shape()[Col];
  if (Value scales = op.getScales()) {
    reach /= kg::shapeOf(scales.getType())[Col];
    codes.scaleLayout = kg::layoutOf(scales);
  }
  bool isDealt = codes.coding == Coding::E2M1Dealt;
  int64_t byteCount =
      std::min({source.vectorWidth(Col), int64_t{4}, reach / packing});
  codes.count = byteCount * packing;

  Registers result = Registers::unset(layout.registerCount());
  std::map<unsigned, Value> scales;
  for (const auto &[start, bytes] : source.runs(Col, byteCount)) {
    int64_t row = start[Row], col = start[Col] * packing;
    if (isDealt)
      col = col / 32 * 32 + col % 32 / 4;
    SmallVector<unsigned> numbers;
    for (unsigned i = 0; i < codes.count; ++i)
      numbers.push_back(
          layout.registerAt({row, col + (isDealt ? i / 2 * 8 + i % 2 : i)}));
    codes.word =
        wrap(registersOf(op.getSource()).pick(bytes).packWords(builder));
    if (op.getScales()) {
      unsigned index = codes.scaleLayout.registerAt({row, col / reach});
      Value &scale = scales[index];
      codes.scale = scale =
          scale ? scale : registersOf(op.getScales()).at(builder, index);
    }
    result.set(numbers, Registers(unpack(codes, kg::elementOf(op.getType()))));
  }
  tiles[op] = result;
}

} // namespace kernelgen
