//===- OverlapProducts.cpp - Waiting for products late --------------------===//

#include "kernelgen/Builder/Val.h"
#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Dialect/Holds.h"
#include "kernelgen/Transforms/Passes.h"

#include "mlir/IR/Matchers.h"

#include <deque>

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_OVERLAPPRODUCTS
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

/// A run of products that may not have finished.
struct Flight {
  SmallVector<Value> results;
  /// The channels whose oldest slot it is the last to read.
  SmallVector<Value> channels;
  /// A loop's last run may not have been started at all, and then the first
  /// `ownChannels` have no slot to release.
  Value wasStarted;
  size_t ownChannels = 0;
};

/// Whether `op` can come between two waves' accesses to shared memory.
bool synchronises(Operation *op) {
  return op
      ->walk([](Operation *nested) {
        auto reduce = dyn_cast<kg::ReduceOp>(nested);
        auto vote = dyn_cast<kg::AnyOp>(nested);
        auto store = dyn_cast<kg::StoreOp>(nested);
        return isa<kg::ArriveOp, kg::BarrierOp, kg::DeallocOp, kg::FetchAddOp,
                   kg::PublishOp, kg::ScanOp>(nested) ||
                       (vote && !vote.getInWave()) ||
                       (reduce && kg::scratchBytes(reduce)) ||
                       (store &&
                        isa<kg::SharedType>(store.getMemory().getType()))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// The last products of a trip, if nothing needs them before the next.
SmallVector<kg::MmaOp> tailOf(scf::ForOp loop) {
  Operation *yield = loop.getBody()->getTerminator(),
            *op = yield->getPrevNode();
  while (isa_and_present<kg::ReleaseOp>(op))
    op = op->getPrevNode();
  // A pair has one ring's worth in flight for two, so it frees each slot early.
  // So does a trip that waits for all of its waves anyway.
  if (!isa_and_present<kg::MmaOp>(op) || synchronises(loop) ||
      loop->getParentOfType<kg::KernelOp>().getPaired() ||
      matchPattern(loop.getUpperBound(), m_One()))
    return {};
  SmallVector<kg::MmaOp> run = kg::runOf(cast<kg::MmaOp>(op));
  for (kg::MmaOp mma : run)
    // The next trip would unpack into registers that are still being read.
    if (!mma->hasOneUse() || *mma->user_begin() != yield ||
        llvm::any_of(mma->getOperands(), [](Value operand) {
          return operand.getDefiningOp<kg::UnpackOp>();
        }))
      return {};
  return run;
}

class BlockScheduler {
public:
  explicit BlockScheduler(Block &block)
      : block(block), builder(block.getParentOp()->getLoc(),
                              block.getParentOp()->getContext()) {}

  /// Leaves the newest `kept` flights in the air at the block's end.
  void run(size_t kept);

private:
  void awaitOperandsOf(Operation *op);
  void awaitAllBut(size_t pending);
  void start(kg::MmaOp mma);
  void enter(Operation *op);

  Block &block;
  ImplicitLocOpBuilder builder;
  std::deque<Flight> flights;
};

void BlockScheduler::awaitAllBut(size_t pending) {
  if (flights.size() <= pending)
    return;
  SmallVector<Flight> landed(flights.begin(), flights.end() - pending);
  flights.erase(flights.begin(), flights.end() - pending);
  SmallVector<Value> results;
  for (const Flight &flight : landed)
    llvm::append_range(results, flight.results);
  auto await = kg::AwaitOp::create(builder, ValueRange(results).getTypes(),
                                   results, pending);
  for (auto [before, after] : llvm::zip(results, await.getResults()))
    before.replaceUsesWithIf(after, [&](OpOperand &use) {
      return await->isBeforeInBlock(
          block.findAncestorOpInBlock(*use.getOwner()));
    });

  auto release = [&](ArrayRef<Value> channels) {
    for (Value channel : channels)
      kg::ReleaseOp::create(builder, channel);
  };
  for (const Flight &flight : landed) {
    if (flight.ownChannels) {
      auto branch = scf::IfOp::create(builder, flight.wasStarted, false);
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(branch.thenBlock());
      release(ArrayRef(flight.channels).take_front(flight.ownChannels));
    }
    release(ArrayRef(flight.channels).drop_front(flight.ownChannels));
  }
}

void BlockScheduler::awaitOperandsOf(Operation *op) {
  // One product may go on adding to another's sums, in the same registers.
  if (auto mma = dyn_cast<kg::MmaOp>(op);
      mma && mma.getAccumulator().hasOneUse())
    for (Flight &flight : flights)
      llvm::erase(flight.results, mma.getAccumulator());
  size_t pending = flights.size();
  for (auto [age, flight] : llvm::enumerate(llvm::reverse(flights)))
    for (Value result : flight.results)
      for (Operation *user : result.getUsers())
        if (op->isAncestor(user))
          pending = std::min(pending, age);
  awaitAllBut(pending);
}

void BlockScheduler::start(kg::MmaOp mma) {
  mma.setAsync(true);
  if (!isa_and_present<kg::MmaOp>(mma->getPrevNode()))
    flights.emplace_back();
  flights.back().results.push_back(mma);
}

/// Lets one group of waves multiply, from a trip's last products to the next
/// trip's first, while the other does what lies between them.
void takeTurns(scf::ForOp loop, ArrayRef<kg::MmaOp> tail) {
  SmallVector<kg::MmaOp> head = kg::runOf(*loop.getOps<kg::MmaOp>().begin());
  // A group that waited for the other within its turn would wait for ever.
  auto waitsInTurn = [&](Operation &op) {
    return kg::holds<kg::ScrubOp>(&op) && !(head.back()->isBeforeInBlock(&op) &&
                                            op.isBeforeInBlock(tail.front()));
  };
  if (head.front() == tail.front() ||
      llvm::any_of(*loop.getBody(), waitsInTurn) ||
      !loop->getParentOfType<kg::RolesOp>() ||
      loop->getParentOfType<kg::KernelOp>().getWaves() != kg::maxConsumerWaves)
    return;
  ImplicitLocOpBuilder builder(loop.getLoc(), loop);
  kg::TakeTurnOp::create(builder);
  builder.setInsertionPointAfter(head.back());
  kg::PassTurnOp::create(builder);
  builder.setInsertionPoint(tail.front());
  kg::TakeTurnOp::create(builder);
  builder.setInsertionPointAfter(loop);
  kg::PassTurnOp::create(builder);
}

void BlockScheduler::enter(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  SmallVector<kg::MmaOp> tail = loop ? tailOf(loop) : SmallVector<kg::MmaOp>();
  if (tail.empty()) {
    for (Region &region : op->getRegions())
      if (!region.empty())
        BlockScheduler(region.front()).run(0);
    return;
  }

  // The tail is in the air at the start of each trip, and after the loop.
  Flight before, after;
  for (kg::MmaOp mma : tail) {
    unsigned index = mma->use_begin()->getOperandNumber();
    before.results.push_back(loop.getRegionIterArg(index));
    after.results.push_back(loop.getResult(index));
  }
  while (auto release = dyn_cast<kg::ReleaseOp>(tail.back()->getNextNode())) {
    before.channels.push_back(release.getChannel());
    release.erase();
  }
  after.channels = before.channels;
  after.ownChannels = before.ownChannels = before.channels.size();
  Val begin(builder, loop.getLowerBound());
  after.wasStarted = (begin < Val(builder, loop.getUpperBound())).value();
  builder.setInsertionPointToStart(loop.getBody());
  before.wasStarted = (begin < Val(builder, loop.getInductionVar())).value();

  BlockScheduler body(*loop.getBody());
  body.flights.push_back(before);
  body.run(1);
  takeTurns(loop, tail);
  flights.push_back(after);
}

void BlockScheduler::run(size_t kept) {
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    if (op->hasTrait<OpTrait::IsTerminator>())
      break;
    builder.setInsertionPoint(op);
    if (auto release = dyn_cast<kg::ReleaseOp>(op);
        release && !flights.empty()) {
      flights.back().channels.push_back(release.getChannel());
      release.erase();
      continue;
    }
    bool isNest =
        op->getNumRegions() != 0 && kg::holds<kg::MmaOp, kg::AcquireOp>(op);
    // A slot that is still held may be the one that the producer waits for.
    auto acquire = dyn_cast<kg::AcquireOp>(op);
    bool needsSlots =
        acquire &&
        llvm::count_if(flights, [&](const Flight &flight) {
          return llvm::is_contained(flight.channels, acquire.getChannel());
        }) >= acquire.getChannel().getDefiningOp<kg::ChannelOp>().getSlots();
    if (isNest || needsSlots || synchronises(op))
      awaitAllBut(0);
    awaitOperandsOf(op);
    if (isNest)
      enter(op);
    else if (auto mma = dyn_cast<kg::MmaOp>(op))
      start(mma);
  }
  if (block.mightHaveTerminator())
    builder.setInsertionPoint(block.getTerminator());
  else
    builder.setInsertionPointToEnd(&block);
  awaitAllBut(kept);
}

struct OverlapProducts : impl::OverlapProductsBase<OverlapProducts> {
  void runOnOperation() override {
    kg::KernelOp kernel = getOperation();
    if (kg::targetOf(kernel).arch().atoms.front().isWarpgroup() &&
        !kg::holds<kg::AwaitOp>(kernel.getOperation()))
      BlockScheduler(*kernel.getBody()).run(0);
  }
};

} // namespace
} // namespace kernelgen
