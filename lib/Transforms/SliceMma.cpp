//===- SliceMma.cpp - Products read registers, slice by slice -------------===//

#include "kernelgen/Builder/Memory.h"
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
         next.getOperandTypes() == last.getOperandTypes() &&
         !llvm::is_contained(group, next.getAccumulator().getDefiningOp());
}

void slice(MutableArrayRef<kg::MmaOp> group) {
  kg::MmaOp first = group.front();
  ImplicitLocOpBuilder builder(first.getLoc(), first);
  const MatrixAtom &atom = *first.findAtom();
  Layout accumulator = kg::layoutOf(first.getType());
  int64_t depth = kg::shapeOf(first.getA().getType())[Col];

  // An operand that is already in registers sets the order of K, and no slice
  // is narrower than the columns that its lanes span.
  int64_t step = std::min(depth, atom.sliceDepth());
  std::optional<Layout> partner;
  for (Value operand : {first.getA(), first.getB()})
    if (!isShared(operand)) {
      Layout whole = kg::layoutOf(operand);
      while (!(partner = whole.part({whole.shape()[Row], step})))
        step *= 2;
    }
  auto read = [&](Value operand, MmaSide side, int64_t col) {
    if (!isShared(operand))
      return Val(builder, operand)
          .extract({0, col}, {kg::shapeOf(operand.getType())[Row], step})
          .value();
    Layout layout = atom.operandLayout(accumulator, side, step,
                                       partner ? &*partner : nullptr);
    return Memory(builder, operand).load(layout, 0, col, inside).value();
  };

  auto sums = llvm::map_to_vector(
      group, [](kg::MmaOp op) -> Value { return op.getAccumulator(); });
  auto readSlice = [&](int64_t col) {
    SmallVector<Value> operands{read(first.getA(), MmaSide::A, col)};
    for (kg::MmaOp op : group)
      operands.push_back(read(op.getB(), MmaSide::B, col));
    return operands;
  };
  SmallVector<Value> next;
  for (int64_t col = 0; col < depth; col += step) {
    SmallVector<Value> operands = next.empty() ? readSlice(col) : next;
    bool readsAhead = first.getReadAhead() && col + step < depth;
    if (readsAhead)
      next = readSlice(col + step);
    for (auto [sum, b] : llvm::zip(sums, llvm::drop_begin(operands)))
      sum = kg::MmaOp::create(builder, operands.front(), b, sum, {}, {});
    if (readsAhead)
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
      if ((!isShared(op.getA()) && !isShared(op.getB())) ||
          op.findAtom()->isWarpgroup())
        return;
      if (groups.empty() || !joins(groups.back(), op))
        groups.emplace_back();
      groups.back().push_back(op);
    });
    for (SmallVector<kg::MmaOp> &group : groups)
      slice(group);
  }
};

} // namespace
} // namespace kernelgen
