//===- StreamExpander.cpp - What all ways to pipeline share ---------------===//

#include "StreamExpander.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// What direct loads cannot take goes through registers.
Staging stagingOf(kg::StreamOp stream) {
  Staging usual = kg::targetOf(stream).arch().staging;
  auto isDirect = [&](kg::FetchOp fetch) {
    kg::Place place = fetch.getPlace();
    if (stream.getRagged())
      place.inside = {};
    return kg::canLoadToShared(place, fetch.getType());
  };
  return usual != Staging::Direct ||
                 llvm::all_of(stream.getFetch().getOps<kg::FetchOp>(), isDirect)
             ? usual
             : Staging::Registers;
}

std::optional<int64_t> plainStepsOf(kg::StreamOp stream) {
  auto isConstant = [](Value value) {
    return matchPattern(value, m_Constant());
  };
  auto isPlain = [&](Operation &op) {
    if (auto read = dyn_cast<kg::LoadOp>(op))
      return isa<BlockArgument>(read.getMemory()) &&
             read.getMemory().getParentBlock() == op.getBlock() &&
             llvm::all_of(read.getPlace().coordinates, isConstant);
    if (auto product = dyn_cast<kg::MmaOp>(op))
      return kg::isTile(product.getA().getType()) &&
             kg::isTile(product.getB().getType());
    return isa<kg::ExtractOp, kg::PhaseOp, kg::YieldOp>(op) ||
           op.hasTrait<OpTrait::ConstantLike>();
  };
  // Unrolled, gathers of both codes and scales would run out of scalar
  // registers.
  auto gathers = llvm::count_if(
      stream.getFetch().getOps<kg::FetchOp>(),
      [](kg::FetchOp fetch) { return fetch.getPlace().isIndexed(Row); });
  if (gathers > 1 &&
      kg::targetOf(stream).arch().staging == Staging::TensorMover)
    return std::nullopt;
  APInt steps;
  if (!matchPattern(stream.getSteps(), m_ConstantInt(&steps)) ||
      steps.isNonPositive() ||
      !llvm::all_of(stream.getCompute().front(), isPlain))
    return std::nullopt;
  return steps.getSExtValue();
}

} // namespace

StreamExpander::StreamExpander(kg::StreamOp stream)
    : stream(stream), builder(stream.getLoc(), stream),
      arch(kg::targetOf(stream).arch()),
      waves(stream->getParentOfType<kg::KernelOp>().getWaves()),
      staging(stagingOf(stream)), slots(stream.getSlots()),
      plainSteps(plainStepsOf(stream)) {
  if (staging == Staging::Registers)
    slots = std::min<int64_t>(slots, 2);
  size_t count = stream.getFetch().front().back().getNumOperands();
  for (Value tile : stream.getCompute().getArguments().slice(1, count)) {
    // Lanes that carry a tile can turn it, once, for all that read it.
    bool isTurned = arch.staging == Staging::Registers && !tile.use_empty() &&
                    llvm::all_of(tile.getUsers(),
                                 llvm::IsaPred<kg::TransposeOp, kg::ScrubOp>);
    auto type = cast<kg::SharedType>(tile.getType());
    if (isTurned)
      type = type.getTransposedType();
    rings.push_back(
        {kg::AllocOp::create(builder, type.getRingType(slots)), isTurned});
  }
  // Other waves may still be reading what an earlier iteration fetched.
  if (kg::mayRepeat(stream))
    barrier();
}

Values StreamExpander::expand() {
  if (readsAhead())
    return expandReadingAhead();
  return staging == Staging::Registers ? expandThroughRegisters()
                                       : expandIntoRing();
}

SmallVector<StreamExpander::Fetch> StreamExpander::fetchesOf(Val step,
                                                             bool isFirst) {
  Block &block = stream.getFetch().front();
  IRMapping mapping;
  mapping.map(block.getArgument(0), number(step).value());
  for (Operation &op : block.without_terminator())
    if (!isa<kg::FetchOp>(op))
      kg::cloneAndFold(builder, op, mapping);

  SmallVector<Fetch> fetches;
  for (auto [tile, ring] : llvm::zip(block.back().getOperands(), rings)) {
    auto op = tile.getDefiningOp<kg::FetchOp>();
    kg::Place place = op.getPlace();
    place.memory = mapping.lookupOrDefault(place.memory);
    for (Value &coordinate : place.coordinates)
      coordinate = mapping.lookupOrDefault(coordinate);
    if (isFirst && stream.getRagged())
      place.inside = {};
    fetches.push_back({place, ring, op.getType()});
  }
  return fetches;
}

IRMapping StreamExpander::mapArguments(Val step, Slot slot,
                                       ValueRange carried) {
  Values arguments{number(step).value()};
  for (const Ring &ring : rings) {
    Memory tile = slotOf(ring, slot);
    arguments.push_back((ring.isTurned ? tile.transpose() : tile).value());
  }
  llvm::append_range(arguments, carried);
  IRMapping mapping;
  mapping.map(stream.getCompute().getArguments(), arguments);
  return mapping;
}

Values StreamExpander::yieldedBy(const IRMapping &mapping) {
  return llvm::map_to_vector(
      stream.getCompute().front().back().getOperands(),
      [&](Value value) { return mapping.lookupOrDefault(value); });
}

Values StreamExpander::compute(Val step, Slot slot, ValueRange carried,
                               function_ref<void()> afterLastRead) {
  Block &block = stream.getCompute().front();
  IRMapping mapping = mapArguments(step, slot, carried);
  Operation *lastRead = &block.front();
  for (Value tile : block.getArguments().slice(1, rings.size()))
    for (Operation *op : kg::readersOf(tile))
      if (lastRead->isBeforeInBlock(op))
        lastRead = op;
  // Reads that are spread over a phase last until its end.
  for (Operation *op = lastRead; op; op = op->getNextNode())
    if (isa<kg::PhaseOp>(op)) {
      lastRead = op;
      break;
    }

  for (Operation &op : block) {
    if (!isa<kg::YieldOp>(op))
      builder.clone(op, mapping);
    if (&op == lastRead && afterLastRead)
      afterLastRead();
  }
  return yieldedBy(mapping);
}

Val StreamExpander::rowsOf(const Fetch &fetch, const Layout &layout) {
  Val rows = wrap(fetch.place.coordinates[Row]);
  return rows.isTile() ? rows.convert(layout.collapsed(Col)) : rows;
}

Memory StreamExpander::slotOf(const Ring &ring, Slot slot) {
  Type type = cast<kg::SharedType>(ring.memory.getType()).getSlotType();
  return {builder,
          kg::SliceOp::create(builder, type, ring.memory,
                              number(slot.position).value(), slot.inBytes)};
}

Values StreamExpander::when(Val condition, ValueRange otherwise,
                            function_ref<Values()> body) {
  if (APInt known; matchPattern(condition.value(), m_ConstantInt(&known)))
    return known.isZero() ? Values(otherwise) : body();
  auto branch = scf::IfOp::create(
      builder, condition.value(),
      [&](OpBuilder &, Location) { scf::YieldOp::create(builder, body()); },
      [&](OpBuilder &, Location) { scf::YieldOp::create(builder, otherwise); });
  return branch.getResults();
}

Values StreamExpander::loop(Val end, ValueRange inits,
                            function_ref<Values(Val, ValueRange)> body) {
  if (APInt known;
      matchPattern(end.value(), m_ConstantInt(&known)) && known.isNonPositive())
    return inits;
  Value zero = number(0).value(), one = number(1).value();
  auto loop = scf::ForOp::create(
      builder, zero, end.value(), one, inits,
      [&](OpBuilder &, Location, Value step, ValueRange carried) {
        scf::YieldOp::create(builder, body(wrap(step), carried));
      });
  return loop.getResults();
}

/// Odd steps come first. After the loop, they would keep all that their fetches
/// need in registers throughout it.
Values StreamExpander::loopOverSlots(
    int64_t end, ValueRange inits,
    function_ref<Values(Val, int64_t, ValueRange)> body) {
  int64_t odd = end % slots;
  Values carried(inits);
  for (int64_t step = 0; step < odd; ++step)
    carried = body(number(step), step, carried);
  return loop(number(end / slots), carried, [&](Val trip, ValueRange values) {
    Values results(values);
    for (int64_t step = odd; step < odd + slots; ++step)
      results = body(trip * slots + step, step % slots, results);
    return results;
  });
}

} // namespace kernelgen
