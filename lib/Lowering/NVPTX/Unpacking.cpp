//===- Unpacking.cpp - Shorter ways from nibbles and fp8 ------------------===//

#include "NVPTXLowering.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// An fp4 lands among bf16's least exponents, and lacks a factor of 2^126. An
/// E8M0 byte up to this can hold that too, which saves a product for each pair.
constexpr int32_t mostSmallPower = 128, lackingExponent = 126;
/// Times a biased exponent, that power of two in both halves of a word.
constexpr int32_t exponentOfPair = 0x00800080;

bool isFp4(Coding coding) {
  return coding == Coding::E2M1 || coding == Coding::E2M1Dealt;
}

} // namespace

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
  bool isInteger = !isFp4(codes.coding);
  bool isPower = codes.scale && codes.scale.getType().isInteger();
  if (!element.isBF16() || packingOf(codes.coding) != 2 || !codes.scale ||
      (isInteger && isPower))
    return LaneLowering::unpack(codes, element);
  Type word = builder.getI32Type();
  auto apply = [&](StringRef instruction, Val a, Val b) {
    return wrap(ptx(word, instruction + " $0, $1, $2;",
                    {a.as(builder, word), b.as(builder, word)}));
  };

  // (bits & mask) | rest. Of two constants, ptxas would make two instructions.
  auto maskInto = [&](Val bits, Val mask, Val rest) {
    return wrap(ptx(word, "lop3.b32 $0, $1, $2, $3, 0xea;",
                    {bits.as(builder, word), mask.as(builder, word),
                     rest.as(builder, word)}));
  };

  Val factors;
  if (isPower) {
    Val byte = wrap(codes.scale).to(DataType::I32) & 0xff;
    factors = (min(byte, mostSmallPower) + lackingExponent) * exponentOfPair;
  } else {
    factors = wrap(
        bitcast(Registers({codes.scale, codes.scale}).pack(builder), word));
  }

  constexpr int32_t magnitudeBits = 0x01c001c0, signBits = int32_t(0x80008000);
  Values pairs;
  for (unsigned i = 0; i < codes.count / 2; ++i) {
    Val numbers;
    if (isInteger) {
      // 128 + n, less 128 + the zero point.
      Val nibbles = codes.coding == Coding::I4Dealt
                        ? codes.word >> 4 * (codes.firstPair + i)
                        : splitNibbles(codes, i);
      numbers =
          apply("sub.rn.bf16x2", maskInto(nibbles, 0x000f000f, 0x43004300),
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
    if (!isInteger && !isPower)
      numbers = apply("mul.rn.bf16x2", numbers,
                      (127 + lackingExponent) * exponentOfPair);
    pairs.push_back(bitcast(apply("mul.rn.bf16x2", numbers, factors).value(),
                            VectorType::get(2, element)));
  }
  return pairs;
}

/// Few weights have a scale that is not small. A wave that holds one multiplies
/// all of its numbers again.
void NVPTXLowering::finishUnpacking(kg::UnpackOp op, Registers &numbers) {
  constexpr auto topBits = int32_t(0x80808080), notANumber = 0x7fc07fc0;
  Type element = kg::elementOf(op.getType()), word = builder.getI32Type();
  if (!element.isBF16() || !isFp4(*codingNames.parse(op.getCoding())) ||
      !op.getScales() || op.getE4m3Scales() ||
      !kg::elementOf(op.getScales().getType()).isInteger())
    return;
  Registers scales = registersOf(op.getScales());
  Values scaleWords, pairs;
  Val all = i32(0);
  for (size_t i = 0; i < scales.size(); i += 4) {
    size_t count = std::min<size_t>(4, scales.size() - i);
    scaleWords.push_back(scales.slice(i, count).packWords(builder));
    all = all | wrap(scaleWords.back());
  }
  Layout layout = kg::layoutOf(op), groups = kg::layoutOf(op.getScales());
  int64_t reach = layout.shape()[Col] / groups.shape()[Col];
  std::vector<Run> runs = layout.runs(Col, 2);
  for (const Run &run : runs)
    pairs.push_back(bitcast(numbers.pick(run.registers).pack(builder), word));

  auto multiply = [&](OpBuilder &, Location) {
    Values products;
    for (auto [run, pair] : llvm::zip(runs, pairs)) {
      unsigned index =
          groups.registerAt({run.start[Row], run.start[Col] / reach});
      // LLVM would keep each byte in a register from its first use.
      Val byte =
          wrap(ptx(word, "bfe.u32 $0, $1, " + Twine(index % 4 * 8) + ", 8;",
                   scaleWords[index / 4]));
      Val rest =
          (max(byte, mostSmallPower) - mostSmallPower + 127) * exponentOfPair;
      products.push_back(
          ptx(word, "mul.rn.bf16x2 $0, $1, $2;",
              {pair, select(byte == 0xff, notANumber, rest).value()}));
    }
    scf::YieldOp::create(builder, products);
  };
  auto branch = scf::IfOp::create(
      builder, inAnyLane((((all & topBits) == 0) ^ 1).value()), multiply,
      [&](OpBuilder &, Location) { scf::YieldOp::create(builder, pairs); });
  for (auto [run, pair] : llvm::zip(runs, branch.getResults()))
    numbers.set(run.registers,
                Registers(bitcast(pair, VectorType::get(2, element))));
}

} // namespace kernelgen
