//===- Matrix.cpp - MFMA and WMMA -----------------------------------------===//

#include "AMDGPULowering.h"

#include <map>

using namespace mlir;

namespace kernelgen {

Value AMDGPULowering::multiply(const MatrixAtom &atom, const Fragment &first,
                               const Fragment &second, Value sum) {
  auto number = [&](unsigned bits, int64_t value = 0) {
    return Val(value).as(builder, builder.getIntegerType(bits));
  };
  auto formatOf = [&](const Fragment &fragment) {
    return number(32, fragment.coding == Coding::E2M1 ? 4 : 0);
  };
  Value a = first.data, b = second.data;
  Value no = number(1), isSigned = number(1, -1), zero = number(32);
  // Nothing is broadcast, negated, clamped or hinted at.
  Values arguments;
  switch (atom.form) {
  case MatrixAtom::Form::Mfma:
    arguments = {a, b, sum, zero, zero, zero};
    break;
  case MatrixAtom::Form::MfmaWidened:
    for (unsigned i = 0; i < atom.operand.registerCount(); ++i) {
      auto widened = [&](Value data) {
        return wrap(Registers(data).at(builder, i)).to(DataType::F32).value();
      };
      sum = intrinsic(StringRef(atom.intrinsic), sum.getType(),
                      {widened(a), widened(b), sum, zero, zero, zero});
    }
    return sum;
  case MatrixAtom::Form::MfmaWithFormats:
    // For two literal zeros as scales, LLVM takes the form that has none.
    arguments = {a, b, sum, formatOf(first), formatOf(second)};
    for (const Fragment &fragment : {first, second})
      arguments.append({number(32, fragment.scaleByte),
                        fragment.scales ? fragment.scales : zero});
    break;
  case MatrixAtom::Form::Wmma:
    arguments = {a, b, sum};
    break;
  case MatrixAtom::Form::WmmaWithSigns:
    arguments = {isSigned, a, isSigned, b, sum, no};
    break;
  case MatrixAtom::Form::WmmaWithSignsAndHints:
    arguments = {isSigned, a, isSigned, b, sum, no, no, no};
    break;
  case MatrixAtom::Form::WmmaWithModifiers:
    arguments = {no, a, no, b, number(16), sum, no, no};
    break;
  case MatrixAtom::Form::WmmaWithSumModifier:
    arguments = {a, b, number(16), sum, no, no};
    break;
  case MatrixAtom::Form::WmmaWithFormats:
    arguments = {formatOf(first),
                 a,
                 formatOf(second),
                 b,
                 number(16),
                 sum,
                 zero,
                 zero,
                 first.scales,
                 zero,
                 zero,
                 second.scales,
                 no,
                 no};
    break;
  case MatrixAtom::Form::Warpgroup:
    llvm_unreachable("not an instruction of AMD's");
  }
  return intrinsic(StringRef(atom.intrinsic), sum.getType(), arguments);
}

AMDGPULowering::Fragment AMDGPULowering::fragmentOf(kg::MmaOp op, MmaSide side,
                                                    int64_t row, int64_t step) {
  const MatrixAtom &atom = *op.findAtom();
  Fragment fragment{.coding = op.getCoding(side)};
  // Without scales, both operands give a thread the same columns, so any one
  // order will do.
  auto take = [&](Value tile, size_t first, size_t count) {
    Layout held = kg::layoutOf(tile);
    TileBits cols = held.registers;
    std::erase_if(cols, [](TileBit bit) { return bit.axis != Col; });
    if (!atom.factors.isScaled)
      std::ranges::sort(cols, {}, &TileBit::index);
    SmallVector<unsigned> indices;
    for (size_t i = first; i < first + count; ++i)
      indices.push_back(held.registerAt({row, positionOf(cols, i)[Col]}));
    return registersOf(tile).pick(indices);
  };

  size_t count = atom.operand.registerCount() / packingOf(fragment.coding);
  Registers data = take(op.getFactor(side), step * count, count);
  size_t bits = 8 * count * bytesOf(atom.factors.type);
  fragment.data = atom.factors.type == DataType::I8 ? data.packWords(builder)
                                                    : data.pack(builder);
  if (unsigned width = atom.operandBits)
    fragment.data = bitcast(
        fragment.data, packedType(builder.getIntegerType(width), bits / width));
  if (Value scales = op.getScalesOf(side)) {
    // An instruction that takes one byte can pick it from a word.
    int64_t each = atom.scales.registerCount();
    int64_t held = std::min<int64_t>(op.getDepth() / atom.depth() * each, 4);
    fragment.scaleByte = step * each % held;
    fragment.scales =
        take(scales, step * each - fragment.scaleByte, held).packWords(builder);
  }
  return fragment;
}

LogicalResult AMDGPULowering::lower(kg::MmaOp op) {
  if (!llvm::all_of(op.getOperandTypes(), kg::isTile))
    return op.emitOpError("reads shared memory; run kg-slice-mma first");
  const MatrixAtom &atom = *op.findAtom();
  Layout layout = kg::layoutOf(op);

  size_t width = atom.result.registerCount();
  Values sums;
  for (size_t i = 0; i < layout.registerCount(); i += width)
    sums.push_back(
        registersOf(op.getAccumulator()).slice(i, width).pack(builder));

  // K is the outer loop, so that an instruction never waits for the one before.
  for (int64_t step = 0; step < op.getDepth() / atom.depth(); ++step) {
    std::map<std::pair<MmaSide, int64_t>, Fragment> fragments;
    auto cached = [&](MmaSide side, int64_t row) {
      Fragment &fragment = fragments[{side, row}];
      if (!fragment.data)
        fragment = fragmentOf(op, side, row, step);
      return fragment;
    };
    for (auto [i, sum] : llvm::enumerate(sums)) {
      auto [row, col] = positionOf(layout.registers, i * width);
      Fragment b = cached(MmaSide::B, col);
      sum = multiply(atom, b, cached(MmaSide::A, row), sum);
    }
  }
  tiles[op] = Registers(sums);
  return success();
}

} // namespace kernelgen
