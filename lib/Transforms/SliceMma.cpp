//===- SliceMma.cpp - Products read registers, slice by slice -------------===//

#include "kernelgen/Builder/Memory.h"
#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Transforms/Passes.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_SLICEMMA
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

bool isShared(Value value) { return isa<kg::SharedType>(value.getType()); }

/// Whether `next` directly follows the group, and can take turns with it.
bool joins(ArrayRef<kg::MmaOp> group, kg::MmaOp next) {
  kg::MmaOp last = group.back();
  return last->getNextNode() == next && next.getA() == last.getA() &&
         next.getScalesOf(MmaSide::A) == last.getScalesOf(MmaSide::A) &&
         next.getProperties() == last.getProperties() &&
         next.getOperandTypes() == last.getOperandTypes() &&
         !llvm::is_contained(group, next.getAccumulator().getDefiningOp());
}

/// Where lanes share out the scales of an instruction, each can take those of a
/// whole step in one read, but only by an order of K that cannot be sliced.
bool isSliceable(kg::MmaOp op) {
  const MatrixAtom &atom = *op.findAtom();
  return !atom.isWarpgroup() &&
         (!atom.spreadsBlocks() ||
          (op.getReadAhead() && isShared(op.getA()) && isShared(op.getB()) &&
           llvm::all_of(op.getScales(), isShared)));
}

class Slicer {
public:
  explicit Slicer(MutableArrayRef<kg::MmaOp> group);
  void run();

private:
  Layout layoutOf(MmaSide side, int64_t cols) const {
    return atom.operandLayout(accumulator, side, cols,
                              partner ? &*partner : nullptr);
  }
  Value read(kg::MmaOp op, MmaSide side, int64_t col);
  Value scalesOf(kg::MmaOp op, MmaSide side, int64_t col) {
    return sliceOf(op.getScalesOf(side), op, side, col);
  }
  /// Of scales or zeros, which may be null.
  Value sliceOf(Value scales, kg::MmaOp op, MmaSide side, int64_t col);
  Value multiply(kg::MmaOp op, Value a, Value b, Value sum, int64_t col);

  MutableArrayRef<kg::MmaOp> group;
  ImplicitLocOpBuilder builder;
  const MatrixAtom &atom;
  Layout accumulator;
  /// In numbers, of the product and of a slice.
  int64_t depth, step;
  std::optional<Layout> partner;
  /// Scales are so few that all slices' are read at once, if they lie together.
  /// The key ends with the first column.
  DenseMap<std::tuple<Value, MmaSide, int64_t>, Value> scaleTiles;
};

Slicer::Slicer(MutableArrayRef<kg::MmaOp> group)
    : group(group), builder(group.front().getLoc(), group.front()),
      atom(*group.front().findAtom()),
      accumulator(kg::layoutOf(group.front().getType())),
      depth(group.front().getDepth()),
      step(isSliceable(group.front()) ? std::min(depth, atom.sliceDepth())
                                      : depth) {
  // An operand that is already in registers sets the order of K, and no slice
  // is narrower than the columns that its lanes span.
  for (Value operand : {group.front().getA(), group.front().getB()})
    if (!isShared(operand) && !atom.factors.isScaled) {
      Layout whole = kg::layoutOf(operand);
      while (!(partner = whole.part({whole.shape()[Row], step})))
        step *= 2;
    }
}

Value Slicer::read(kg::MmaOp op, MmaSide side, int64_t col) {
  Value operand = op.getFactor(side);
  if (!atom.readsRegisters(side))
    return operand;
  int64_t packing = packingOf(op.getCoding(side));
  if (!isShared(operand))
    return Val(builder, operand)
        .extract({0, col / packing},
                 {kg::shapeOf(operand.getType())[Row], step / packing})
        .value();
  // Bytes are dear to turn, so they are unpacked as they lie if that can be
  // done.
  auto turn = operand.getDefiningOp<kg::TransposeOp>();
  if (turn && side == MmaSide::B && op.unpacks() && packing == 1 &&
      op.getScales().empty() && layoutOf(side, step).vectorWidth(Row) > 1)
    return Memory(builder, turn.getSource())
        .load(layoutOf(side, step).transposed(), col, 0, inside)
        .unpack(op.getCoding(side),
                *kg::toDataType(kg::elementOf(op.getA().getType())))
        .transpose()
        .value();
  Layout layout =
      atom.factors.isScaled
          ? atom.codeLayout(accumulator, side, step, op.getCoding(side))
          : kg::codeLayoutFor(layoutOf(side, step), op.getCoding(side));
  return Memory(builder, operand)
      .load(layout, 0, col / packing, inside)
      .value();
}

Value Slicer::sliceOf(Value scales, kg::MmaOp op, MmaSide side, int64_t col) {
  if (!scales)
    return {};
  auto [rows, count] = kg::shapeOf(scales.getType());
  int64_t reach = depth / count;
  int64_t span = atom.spreadsBlocks() ? step : depth, first = col / span * span;
  Value &tile = scaleTiles[{scales, side, first}];
  if (!tile && isShared(scales)) {
    Layout layout = atom.scaleLayout(accumulator, side, span);
    if (op.unpacks()) {
      layout = layoutOf(side, step);
      for (int64_t cols = step; cols < depth; cols *= 2)
        layout.registers.push_back(TileBit::col(log2Of(cols)));
      layout = layout.grouped(reach);
    }
    tile =
        Memory(builder, scales).load(layout, 0, first / reach, inside).value();
  }
  return Val(builder, tile ? tile : scales)
      .extract({0, (col - first) / reach},
               {rows, std::max<int64_t>(step / reach, 1)})
      .value();
}

Value Slicer::multiply(kg::MmaOp op, Value a, Value b, Value sum, int64_t col) {
  SmallVector<Value> scales{scalesOf(op, MmaSide::A, col),
                            scalesOf(op, MmaSide::B, col)};
  std::array codings{op.getCoding(MmaSide::A), op.getCoding(MmaSide::B)};
  if (op.unpacks()) {
    Type type =
        kg::tileType(layoutOf(MmaSide::B, step), kg::elementOf(a.getType()));
    Value zeros = sliceOf(op.getZeros(), op, MmaSide::B, col);
    if (Value factors = scales.pop_back_val(); b.getType() != type)
      b = kg::UnpackOp::create(builder, type, codingNames.nameOf(codings[1]), b,
                               factors, zeros, op.getE4m3Scales());
    codings = {};
  }
  llvm::erase(scales, Value());
  return kg::MmaOp::create(builder, a, b, sum, scales, codings,
                           /*readAhead=*/false,
                           atom.isWarpgroup() ? op.getRows() : Value());
}

void Slicer::run() {
  kg::MmaOp first = group.front();
  auto sums = llvm::map_to_vector(
      group, [](kg::MmaOp op) -> Value { return op.getAccumulator(); });
  auto readSlice = [&](int64_t col) {
    if (col == 0 || atom.spreadsBlocks())
      for (kg::MmaOp op : group) {
        for (MmaSide side : {MmaSide::A, MmaSide::B})
          scalesOf(op, side, col);
        sliceOf(op.getZeros(), op, MmaSide::B, col);
      }
    // A lone product is done with its left operand row by row, which makes room
    // for the next slice's if that comes last.
    bool leftLast = atom.factors.isScaled && first.getReadAhead() && col > 0 &&
                    group.size() == 1;
    SmallVector<Value> operands{leftLast ? Value()
                                         : read(first, MmaSide::A, col)};
    for (kg::MmaOp op : group)
      operands.push_back(read(op, MmaSide::B, col));
    if (leftLast)
      operands.front() = read(first, MmaSide::A, col);
    return operands;
  };
  SmallVector<Value> next;
  for (int64_t col = 0; col < depth; col += step) {
    SmallVector<Value> operands = next.empty() ? readSlice(col) : next;
    bool readsAhead = first.getReadAhead() && col + step < depth;
    if (readsAhead)
      next = readSlice(col + step);
    for (auto [op, sum, b] : llvm::zip(group, sums, llvm::drop_begin(operands)))
      sum = multiply(op, operands.front(), b, sum, col);
    // Scaled operands are so large that two slices' might not fit.
    if (readsAhead || (atom.factors.isScaled && step < depth))
      kg::PhaseOp::create(builder);
  }
  for (auto [op, sum] : llvm::zip(group, sums)) {
    op.replaceAllUsesWith(sum);
    op.erase();
  }
}

struct SliceMma : impl::SliceMmaBase<SliceMma> {
  void runOnOperation() override {
    SmallVector<SmallVector<kg::MmaOp>> groups;
    getOperation().walk([&](kg::MmaOp op) {
      if (llvm::none_of(op->getOperands(), isShared) ||
          (op.findAtom()->isWarpgroup() && !op.unpacks()))
        return;
      if (groups.empty() || !joins(groups.back(), op))
        groups.emplace_back();
      groups.back().push_back(op);
    });
    for (SmallVector<kg::MmaOp> &group : groups)
      Slicer(group).run();
  }
};

} // namespace
} // namespace kernelgen
