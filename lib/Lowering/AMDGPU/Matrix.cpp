//===- Matrix.cpp - MFMA and WMMA -----------------------------------------===//

#include "AMDGPULowering.h"

using namespace mlir;

namespace kernelgen {

Value AMDGPULowering::multiply(const MatrixAtom &atom, Value first,
                               Value second, Value sum) {
  if (atom.operandBits) {
    Type integers =
        cast<VectorType>(first.getType()).clone(builder.getI16Type());
    first = bitcast(first, integers);
    second = bitcast(second, integers);
  }
  auto zero = [&](unsigned bits) {
    return Val(0).as(builder, builder.getIntegerType(bits));
  };
  Values arguments;
  switch (atom.form) {
  case MatrixAtom::Form::Mfma: // No broadcasts among blocks or lanes.
    arguments = {first, second, sum, zero(32), zero(32), zero(32)};
    break;
  case MatrixAtom::Form::Wmma:
    arguments = {first, second, sum};
    break;
  case MatrixAtom::Form::WmmaWithModifiers: // No negation, and no reuse hints.
    arguments = {zero(1),  first, zero(1), second,
                 zero(16), sum,   zero(1), zero(1)};
    break;
  default:
    llvm_unreachable("not an instruction of AMD's");
  }
  return LLVM::CallIntrinsicOp::create(
             builder, sum.getType(),
             builder.getStringAttr("llvm.amdgcn." + StringRef(atom.intrinsic)),
             arguments)
      .getResult(0);
}

LogicalResult AMDGPULowering::lower(kg::MmaOp op) {
  if (!llvm::all_of(op.getOperandTypes(), kg::isTile))
    return op.emitOpError("reads shared memory; run kg-slice-mma first");
  const MatrixAtom &atom = *op.findAtom();
  Layout layout = kg::layoutOf(op), left = kg::layoutOf(op.getA());

  // Both operands give a thread the same columns, so any order will do.
  SmallVector<int64_t> cols;
  for (unsigned i = 0; i < left.registerCount(); ++i)
    if (auto [row, col] = positionOf(left.registers, i); row == 0)
      cols.push_back(col);
  llvm::sort(cols);

  size_t width = atom.result.registerCount();
  Values sums;
  for (size_t i = 0; i < layout.registerCount(); i += width)
    sums.push_back(
        registersOf(op.getAccumulator()).slice(i, width).pack(builder));

  // K is the outer loop, so that an instruction never waits for the one before.
  size_t depth = atom.operand.registerCount();
  for (size_t k = 0; k < cols.size(); k += depth) {
    DenseMap<std::pair<Value, int64_t>, Value> fragments;
    auto fragmentOf = [&](Value operand, int64_t row) {
      Value &fragment = fragments[{operand, row}];
      if (!fragment) {
        Layout held = kg::layoutOf(operand);
        auto indices = llvm::map_to_vector(
            ArrayRef(cols).slice(k, depth),
            [&](int64_t col) { return held.registerAt({row, col}); });
        fragment = registersOf(operand).pick(indices).pack(builder);
      }
      return fragment;
    };
    for (auto [i, sum] : llvm::enumerate(sums)) {
      auto [row, col] = positionOf(layout.registers, i * width);
      Value b = fragmentOf(op.getB(), col);
      sum = multiply(atom, b, fragmentOf(op.getA(), row), sum);
    }
  }
  tiles[op] = Registers(sums);
  return success();
}

} // namespace kernelgen
