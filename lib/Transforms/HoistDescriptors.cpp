//===- HoistDescriptors.cpp - Build once, then advance --------------------===//

#include "kernelgen/Builder/Val.h"
#include "kernelgen/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_HOISTDESCRIPTORS
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

/// How a value depends on a loop's counter. Later ones are weaker.
enum class Motion { Fixed, Linear, Other };

class LoopValues {
public:
  explicit LoopValues(scf::ForOp loop)
      : loop(loop), builder(loop.getLoc(), loop) {
    for (Operation &op : *loop.getBody())
      for (Value result : op.getResults())
        motions[result] = classify(&op);
  }

  Motion motionOf(Value value) {
    if (loop.isDefinedOutsideOfLoop(value))
      return Motion::Fixed;
    return value == loop.getInductionVar()
               ? Motion::Linear
               : motions.lookup_or(value, Motion::Other);
  }

  /// Computes, before the loop, what `value` is in the first iteration.
  Value atStart(Value value) {
    first.map(loop.getInductionVar(), loop.getLowerBound());
    return recompute(value, first);
  }

  /// Computes, before the loop, what each iteration adds to a coordinate.
  Value stepOf(Value value) {
    if (motionOf(value) == Motion::Fixed)
      return Val(0).as(builder, builder.getI32Type());
    IRMapping second;
    second.map(loop.getInductionVar(),
               (wrap(loop.getLowerBound()) + wrap(loop.getStep())).value());
    Val next = wrap(recompute(value, second));
    return (next - wrap(atStart(value))).value();
  }

private:
  Motion classify(Operation *op) {
    if (!isPure(op) || op->getNumRegions() != 0)
      return Motion::Other;
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return motionOf(operand); });
    if (llvm::is_contained(operands, Motion::Other))
      return Motion::Other;
    size_t moving = llvm::count(operands, Motion::Linear);
    if (moving == 0)
      return Motion::Fixed;
    bool staysLinear =
        isa<arith::AddIOp, arith::SubIOp, kg::DescriptorOp>(op) ||
        (isa<arith::MulIOp>(op) && moving == 1);
    return staysLinear ? Motion::Linear : Motion::Other;
  }

  Value recompute(Value value, IRMapping &mapping) {
    if (!mapping.contains(value) && !loop.isDefinedOutsideOfLoop(value)) {
      Operation *op = value.getDefiningOp();
      for (Value operand : op->getOperands())
        recompute(operand, mapping);
      kg::cloneAndFold(builder, *op, mapping);
    }
    return mapping.lookupOrDefault(value);
  }

  Val wrap(Value value) { return {builder, value}; }

  scf::ForOp loop;
  ImplicitLocOpBuilder builder;
  DenseMap<Value, Motion> motions;
  IRMapping first;
};

void hoistFrom(scf::ForOp loop) {
  LoopValues values(loop);
  IRRewriter rewriter(loop);
  SmallVector<kg::DescriptorOp> moving;
  SmallVector<Value> starts;
  SmallVector<std::pair<Value, Value>> steps;
  for (auto op : llvm::to_vector(loop.getOps<kg::DescriptorOp>())) {
    Motion motion = values.motionOf(op);
    if (motion == Motion::Fixed) {
      rewriter.replaceOp(op, values.atStart(op));
    } else if (motion == Motion::Linear) {
      moving.push_back(op);
      starts.push_back(values.atStart(op));
      Value rows = values.stepOf(op.getRow());
      steps.emplace_back(rows, values.stepOf(op.getCol()));
    }
  }
  if (moving.empty())
    return;

  auto advance = [&](OpBuilder &builder, Location location,
                     ArrayRef<BlockArgument> carried) {
    SmallVector<Value> next;
    for (auto [op, descriptor, step] : llvm::zip(moving, carried, steps)) {
      rewriter.replaceOp(op, descriptor);
      next.push_back(kg::AdvanceOp::create(builder, location, descriptor,
                                           step.first, step.second));
    }
    return next;
  };
  (void)loop.replaceWithAdditionalYields(
      rewriter, starts, /*replaceInitOperandUsesInLoop=*/false, advance);
}

struct HoistDescriptors : impl::HoistDescriptorsBase<HoistDescriptors> {
  /// Inner loops come first, so a descriptor can leave several.
  void runOnOperation() override { getOperation().walk(hoistFrom); }
};

} // namespace
} // namespace kernelgen
