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

Val LaneLowering::splitNibbles(const Codes &codes, unsigned pair) {
  if (codes.coding == Coding::I4Dealt)
    return (codes.word >> 4 * (codes.firstPair + pair)) & twice(0xf);
  Val both = (codes.word >> 8 * pair) & 0xff;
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
    if (codes.coding == Coding::I8) {
      // Among the last bits of 1024, with the sign bit flipped to add 128.
      pair = asPair((spreadBytes(codes.word, i) >> 8) ^ twice(0x6480)) -
             pairOf(half, 1024 + 128);
    } else if (packingOf(codes.coding) == 1) {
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
    } else if (Val nibbles = splitNibbles(codes, i);
               codes.coding != Coding::E2M1) {
      pair = asPair(nibbles | twice(0x6400));
      pair = pair - (codes.zeros ? asPair(wrap(codes.zeros) | twice(0x6400))
                                 : pairOf(half, 1024 + 8));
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
    if (element.isBF16() && (isPower || codes.isExact || !codes.scale)) {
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

Value LaneLowering::widenE4m3(Value byte, Type element) {
  Codes codes{Coding::E4M3, wrap(byte).to(DataType::I32) & 0xff, 2};
  return Registers(unpack(codes, element)).at(builder, 0);
}

void LaneLowering::lower(kg::UnpackOp op) {
  Layout layout = kg::layoutOf(op), source = kg::layoutOf(op.getSource());
  Codes codes{.coding = *codingNames.parse(op.getCoding())};
  int64_t packing = packingOf(codes.coding), reach = layout.shape()[Col];
  if (Value scales = op.getScales()) {
    reach /= kg::shapeOf(scales.getType())[Col];
    codes.scaleLayout = kg::layoutOf(scales);
  }
  Type element = kg::elementOf(op.getType());
  bool dealt = isDealt(codes.coding);
  codes.isExact =
      op.getE4m3Scales() &&
      llvm::is_contained({Coding::E2M1, Coding::E4M3}, codes.coding);
  int64_t byteCount =
      std::min({source.vectorWidth(Col), int64_t{4}, reach / packing});
  // A dealt word holds a quarter of 32 numbers, which may have two scales.
  codes.count = dealt ? std::min<int64_t>(reach, 32) / 4 : byteCount * packing;

  std::map<unsigned, std::pair<Value, Value>> known;
  auto findScale = [&](Point group) {
    unsigned index = codes.scaleLayout.registerAt(group);
    auto &[scale, zeros] = known[index];
    if (scale)
      return known[index];
    scale = registersOf(op.getScales()).at(builder, index);
    if (op.getE4m3Scales())
      scale = widenE4m3(scale, element);
    if (Value tile = op.getZeros()) {
      Value zero =
          registersOf(tile).at(builder, kg::layoutOf(tile).registerAt(group));
      Type bits =
          builder.getIntegerType(8 * kg::elementBytesOf(tile.getType()));
      zeros = ((wrap(bitcast(zero, bits)).to(DataType::I32) & 0xf) * twice(1))
                  .value();
    }
    return known[index];
  };

  Registers result = Registers::unset(layout.registerCount());
  for (const auto &[start, bytes] : source.runs(Col, byteCount)) {
    int64_t row = start[Row], col = start[Col] * packing;
    if (dealt)
      col = col / 32 * 32 + col % 32 / 4;
    codes.word =
        wrap(registersOf(op.getSource()).pick(bytes).packWords(builder));
    for (unsigned first = 0; first < byteCount * packing;
         first += codes.count) {
      auto colOf = [&](unsigned i) {
        return col + (dealt ? i / 2 * 8 + i % 2 : i);
      };
      SmallVector<unsigned> numbers;
      for (unsigned i = first; i < first + codes.count; ++i)
        numbers.push_back(layout.registerAt({row, colOf(i)}));
      codes.firstPair = first / 2;
      if (op.getScales())
        std::tie(codes.scale, codes.zeros) =
            findScale({row, colOf(first) / reach});
      result.set(numbers, Registers(unpack(codes, element)));
    }
  }
  finishUnpacking(op, result);
  tiles[op] = result;
}

} // namespace kernelgen
