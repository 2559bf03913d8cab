//===- HoistDescriptors.cpp - Build once, then advance --------------------===//

#include "kernelgen/Builder/Val.h"
#include "kernelgen/Transforms/Passes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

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

  Val startOf(Value value) { return wrap(atStart(value)); }
  Value zero() { return Val(0).as(builder, builder.getI32Type()); }

  /// Computes, before the loop, what each iteration adds to a coordinate.
  Value stepOf(Value value) {
    if (motionOf(value) == Motion::Fixed)
      return zero();
    if (value == loop.getInductionVar())
      return loop.getStep();
    Operation *op = value.getDefiningOp();
    Value a = op->getOperand(0), b = op->getOperand(1);
    if (isa<arith::MulIOp>(op) && motionOf(a) == Motion::Fixed)
      std::swap(a, b);
    Val step = wrap(stepOf(a));
    if (isa<arith::MulIOp>(op))
      return (step * startOf(b)).value();
    Val other = wrap(stepOf(b));
    return (isa<arith::AddIOp>(op) ? step + other : step - other).value();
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

/// Descriptors of one tile at several places, as an unrolled loop has. The loop
/// carries the first, and each of the others is the one before it, advanced.
struct Chain {
  SmallVector<kg::DescriptorOp> ops;
  Value start;
  /// What a trip adds to each coordinate.
  std::array<Value, 2> step;
  /// From each op to the next, and from the last to the next trip's first.
  SmallVector<std::array<Value, 2>> moves;

  bool admits(kg::DescriptorOp op, std::array<Value, 2> itsStep) {
    kg::DescriptorOp first = ops.front();
    return op.getView() == first.getView() && op.getType() == first.getType() &&
           op.getValid() == first.getValid() &&
           op.getTwin() == first.getTwin() && op.getRow() == first.getRow() &&
           llvm::equal(step, itsStep, [](Value a, Value b) {
             return isEqualConstantIntOrValue(a, b);
           });
  }
};

void hoistFrom(scf::ForOp loop) {
  if (loop.getOps<kg::DescriptorOp>().empty())
    return;
  IRRewriter rewriter(loop);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, loop);

  LoopValues values(loop);
  SmallVector<Chain> chains;
  for (auto op : llvm::to_vector(loop.getOps<kg::DescriptorOp>())) {
    Motion motion = values.motionOf(op);
    if (motion == Motion::Fixed) {
      rewriter.replaceOp(op, values.atStart(op));
    } else if (motion == Motion::Linear) {
      std::array step{values.stepOf(op.getRow()), values.stepOf(op.getCol())};
      Chain *chain = llvm::find_if(
          chains, [&](Chain &each) { return each.admits(op, step); });
      if (chain == chains.end())
        chains.push_back({{op}, values.atStart(op), step});
      else
        chain->ops.push_back(op);
    }
  }
  if (chains.empty())
    return;

  SmallVector<Value> starts;
  for (Chain &chain : chains) {
    starts.push_back(chain.start);
    std::array rest = chain.step;
    for (auto [from, to] : llvm::zip(chain.ops, llvm::drop_begin(chain.ops))) {
      Val cols = values.startOf(to.getCol()) - values.startOf(from.getCol());
      chain.moves.push_back({values.zero(), cols.value()});
      rest[Col] = (values.startOf(rest[Col]) - cols).value();
    }
    chain.moves.push_back(rest);
  }
  auto advance = [&](OpBuilder &builder, Location location,
                     ArrayRef<BlockArgument> carried) {
    SmallVector<Value> next(carried);
    for (auto [chain, descriptor] : llvm::zip(chains, next))
      for (auto [i, move] : llvm::enumerate(chain.moves)) {
        rewriter.replaceOp(chain.ops[i], descriptor);
        OpBuilder::InsertionGuard guard(builder);
        if (i + 1 < chain.ops.size())
          builder.setInsertionPoint(chain.ops[i + 1]);
        descriptor = kg::AdvanceOp::create(builder, location, descriptor,
                                           move[Row], move[Col]);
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
