//===- StreamReadingAhead.cpp - Products that never wait for a barrier ----===//
//
// Where a step reads each slice of its operands while the one before is
// multiplied, only its first slice has nothing to hide behind. Here the step
// before reads that one too:
//
//   read the last slice, barrier, refill the slot | the last product but one
//   await the next slot, barrier, read its first  | the last product
//
// So the matrix unit has work through both barriers, even with one wave on a
// SIMD, and a slot is refilled as soon as it has been read.
//
//===----------------------------------------------------------------------===//

#include "StreamExpander.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// The places in a step's code at which it takes part in the pipeline.
struct Seams {
  /// The reads that its first phase needs.
  SmallVector<kg::LoadOp> firstReads;
  Operation *lastRead = nullptr;
  /// Where the phase of that read ends.
  Operation *lastLine = nullptr;
};

int64_t registersOf(Value value) {
  Type type = value.getType();
  return kg::isTile(type)
             ? kg::layoutOf(type).registerCount() * kg::elementBytesOf(type) / 4
             : 0;
}

bool isMultipliedBefore(Operation *op, Operation *line) {
  if (isa<kg::MmaOp, kg::YieldOp>(op))
    return op->isBeforeInBlock(line);
  return llvm::any_of(op->getUsers(), [&](Operation *user) {
    return isMultipliedBefore(user, line);
  });
}

/// Absent unless products follow the phase of the last read.
std::optional<Seams> findSeams(Block &step) {
  auto phases = step.getOps<kg::PhaseOp>();
  if (phases.empty())
    return std::nullopt;
  Seams seams;
  for (kg::LoadOp read : step.getOps<kg::LoadOp>()) {
    seams.lastRead = read;
    if (isMultipliedBefore(read, *phases.begin()))
      seams.firstReads.push_back(read);
  }
  for (Operation *op = seams.lastRead; op; op = op->getNextNode()) {
    if (seams.lastLine && isa<kg::MmaOp>(op))
      return seams;
    if (!seams.lastLine && isa<kg::PhaseOp>(op))
      seams.lastLine = op;
  }
  return std::nullopt;
}

} // namespace

bool StreamExpander::readsAhead() {
  std::optional<Seams> seams = findSeams(stream.getCompute().front());
  if (!plainSteps || !seams)
    return false;
  // Two steps' first reads are then in registers together.
  constexpr unsigned simds = 4;
  uint64_t needed = 0;
  for (Value sums : stream.getInits())
    needed += registersOf(sums);
  for (Value read : seams->firstReads)
    needed += 2 * registersOf(read);
  return needed < arch.registersPerSimd / llvm::divideCeil(waves, simds);
}

Values StreamExpander::expandReadingAhead() {
  Block &block = stream.getCompute().front();
  Seams seams = *findSeams(block);
  bool inRing = staging != Staging::Registers;
  int64_t count = *plainSteps, ahead = inRing ? slots : 2;
  size_t sumCount = stream.getInits().size();

  // Steps hand on their sums, the first reads, and tiles that lanes carry.
  SmallVector<Val> inLanes;
  unsigned transfers = 0;
  auto fetch = [&](Val step, int64_t slot, bool isFirst = false) {
    if (inRing)
      transfers = issueTiles(fetchesOf(step, isFirst), {slot});
    else
      inLanes = loadTiles(fetchesOf(step, isFirst));
  };
  auto readFirst = [&](int64_t slot, int64_t newerSteps) {
    if (inRing)
      kg::WaitOp::create(builder, newerSteps * transfers);
    barrier();
    IRMapping mapping = mapArguments(0, {slot}, {});
    Values reads;
    for (kg::LoadOp read : seams.firstReads) {
      for (Value coordinate : read.getPlace().coordinates)
        builder.clone(*coordinate.getDefiningOp(), mapping);
      reads.push_back(builder.clone(*read, mapping)->getResult(0));
    }
    for (Val tile : inLanes)
      reads.push_back(tile.value());
    return reads;
  };
  // `left` steps follow this one, or at least that many if it is `ahead`.
  auto multiply = [&](Val step, int64_t slot, int64_t left,
                      ValueRange carried) {
    IRMapping mapping =
        mapArguments(step, {slot}, carried.take_front(sumCount));
    ValueRange reads = carried.drop_front(sumCount);
    for (auto [read, value] : llvm::zip(seams.firstReads, reads))
      mapping.map(read.getResult(), value);
    inLanes.clear();
    for (Value tile : reads.drop_front(seams.firstReads.size()))
      inLanes.push_back(wrap(tile));

    int64_t nextSlot = (slot + 1) % slots;
    Values next;
    for (Operation &op : block.without_terminator()) {
      if (!llvm::is_contained(seams.firstReads, &op))
        builder.clone(op, mapping);
      if (&op == seams.lastRead && left > 0) {
        if (inRing ? left == ahead : slots == 1)
          barrier();
        storeTiles(std::exchange(inLanes, {}), nextSlot);
        if (left == ahead)
          fetch(step + ahead, slot);
      }
      if (&op == seams.lastLine && left > 0)
        next = readFirst(nextSlot, std::min(left, ahead) - 1);
    }
    if (!isa_and_present<kg::PhaseOp>(block.back().getPrevNode()))
      kg::PhaseOp::create(builder);
    Values results = yieldedBy(mapping);
    llvm::append_range(results, next);
    return results;
  };

  for (int64_t step = 0; step < std::min(ahead, count); ++step) {
    fetch(step, step, /*isFirst=*/step == 0);
    if (step == 0)
      storeTiles(std::exchange(inLanes, {}), 0);
  }
  Values carried(stream.getInits());
  llvm::append_range(carried, readFirst(0, std::min(ahead, count) - 1));
  int64_t firstDrained = std::max<int64_t>(count - ahead, 0);
  carried = loopOverSlots(firstDrained, carried,
                          [&](Val step, int64_t slot, ValueRange values) {
                            return multiply(step, slot, ahead, values);
                          });
  for (int64_t step = firstDrained; step < count; ++step)
    carried = multiply(step, step % slots, count - 1 - step, carried);
  return carried;
}

} // namespace kernelgen
