//===- AllocateShared.cpp - Addresses in shared memory --------------------===//

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Dialect/Holds.h"
#include "kernelgen/Support/Math.h"
#include "kernelgen/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_ALLOCATESHARED
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

constexpr int64_t alignment = 16;
/// The pattern of a tile in panels follows from the address, and repeats so
/// often.
constexpr int64_t panelAlignment = 1024;

int64_t alignmentOf(kg::AllocOp alloc) {
  return alloc.getType().getSwizzle().panel ? panelAlignment : alignment;
}

/// Gives the outbox what is left, as far as stores can use it.
int64_t placeOutbox(kg::KernelOp kernel, int64_t used, int64_t available) {
  int64_t cols = 0;
  kernel.walk([&](kg::StoreOp store) {
    cols = std::max(cols, kg::outboxWidth(store));
  });
  for (; cols >= kg::leastOutboxCols; cols /= 2) {
    int64_t end =
        used + kernel.getWaves() * kg::outboxRows * (cols + kg::outboxGap) * 2;
    if (end <= available) {
      kernel.setOutbox(used);
      kernel.setOutboxCols(cols);
      return end;
    }
  }
  return used;
}

/// As the tiles of a stream in a loop are.
bool isFollowedByBarrier(kg::AllocOp alloc) {
  Operation *next = alloc;
  while (isa_and_present<kg::AllocOp>(next))
    next = next->getNextNode();
  return isa_and_present<kg::BarrierOp>(next);
}

/// The offset of a placed tile of at least that size, whose scope has ended by
/// `op` or has not begun, and whose next use waits for all waves.
std::optional<int64_t> findIdleTile(kg::KernelOp kernel, Operation *op,
                                    int64_t bytes) {
  // A tile that is freed may lie where a live one does.
  if (kg::holds<kg::DeallocOp>(kernel.getOperation()))
    return std::nullopt;
  std::optional<int64_t> offset;
  kernel.walk([&](kg::AllocOp alloc) {
    if (!alloc->getBlock()->findAncestorOpInBlock(*op) &&
        alloc.getType().getSlotBytes() >= bytes && isFollowedByBarrier(alloc))
      offset = alloc.getOffset();
  });
  return offset;
}

bool isDoneBefore(Value tile, Operation *op) {
  return llvm::all_of(tile.getUsers(), [&](Operation *user) {
    Operation *outer = op->getBlock()->findAncestorOpInBlock(*user);
    return outer && outer->isBeforeInBlock(op) &&
           (!isa<kg::SliceOp, kg::TransposeOp>(user) ||
            isDoneBefore(user->getResult(0), op));
  });
}

/// The offset of a stream's ring that has had its last use before `op`, which
/// must start with a barrier.
std::optional<int64_t> findDrainedRing(Operation *op) {
  for (auto alloc : op->getBlock()->getOps<kg::AllocOp>())
    if (alloc->isBeforeInBlock(op) && alloc.getType().isRing() &&
        isDoneBefore(alloc, op) &&
        (!kg::mayRepeat(alloc) || isFollowedByBarrier(alloc)))
      return alloc.getOffset();
  return std::nullopt;
}

bool isFreed(kg::AllocOp alloc) {
  return llvm::any_of(alloc->getUsers(), llvm::IsaPred<kg::DeallocOp>);
}

/// Takes the smallest of the `freed` tiles that can hold `alloc`. In a loop,
/// the next trip needs that memory back.
std::optional<int64_t> reuse(SmallVector<kg::AllocOp> &freed,
                             kg::AllocOp alloc) {
  auto bytesOf = [](kg::AllocOp op) { return op.getType().getSlotBytes(); };
  llvm::sort(freed, [&](kg::AllocOp a, kg::AllocOp b) {
    return std::pair(bytesOf(a), a.getOffset()) <
           std::pair(bytesOf(b), b.getOffset());
  });
  auto *found = llvm::find_if(freed, [&](kg::AllocOp old) {
    return bytesOf(old) >= bytesOf(alloc) &&
           *old.getOffset() % alignmentOf(alloc) == 0;
  });
  if (found == freed.end() || alloc.getType().isRing() ||
      (kg::mayRepeat(alloc) && !isFreed(alloc)))
    return std::nullopt;
  std::optional<int64_t> offset = found->getOffset();
  freed.erase(found);
  return offset;
}

struct AllocateShared : impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    kg::KernelOp kernel = getOperation();
    int64_t used = 0;
    auto reserve = [&](int64_t bytes) {
      return std::exchange(used, used + roundUp(bytes, alignment));
    };
    // Neighbouring rings are interleaved, so that one offset finds a slot in
    // all.
    DenseSet<Operation *> placed;
    auto placeTogether = [&](kg::AllocOp first) {
      used = roundUp(used, alignmentOf(first));
      int64_t slots = first.getType().getSlots(), start = used;
      SmallVector<kg::AllocOp> group;
      for (kg::AllocOp alloc = first;
           alloc && alloc.getType().getSlots() == slots &&
           alignmentOf(alloc) == alignmentOf(first);
           alloc = dyn_cast_if_present<kg::AllocOp>(alloc->getNextNode())) {
        alloc.setOffset(reserve(
            roundUp(alloc.getType().getSlotBytes(), alignmentOf(alloc))));
        group.push_back(alloc);
      }
      int64_t stride = used - start;
      reserve((slots - 1) * stride);
      for (kg::AllocOp alloc : group) {
        placed.insert(alloc);
        if (alloc.getType().isRing())
          alloc.setStride(stride);
      }
    };
    SmallVector<kg::AllocOp> freed;
    kernel.walk([&](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case([&](kg::AllocOp alloc) {
            if (placed.contains(alloc))
              return;
            if (std::optional<int64_t> offset = reuse(freed, alloc))
              alloc.setOffset(offset);
            else
              placeTogether(alloc);
          })
          .Case([&](kg::DeallocOp dealloc) {
            freed.push_back(dealloc.getTile().getDefiningOp<kg::AllocOp>());
          })
          .Case<kg::FetchAddOp, kg::ArriveOp>([&](auto count) {
            std::optional<int64_t> drained = findDrainedRing(count);
            count.setScratch(drained ? *drained : reserve(4));
          })
          .Case([&](kg::ChannelOp channel) {
            channel.setOffset(
                reserve(channel.getSlots() * kg::ChannelOp::bytesPerSlot));
          })
          .Case<kg::ReduceOp, kg::ScanOp>([&](auto exchange) {
            if (int64_t bytes = kg::scratchBytes(exchange))
              exchange.setScratch(reserve(bytes));
          });
    });
    Target target = kg::targetOf(kernel);
    // A vote takes a word for each wave, which rings may leave no room for.
    if (!target.arch().barrierVotes)
      kernel.walk([&](kg::AnyOp vote) {
        if (vote.getInWave())
          return;
        int64_t bytes = 4 * int64_t{kernel.getWaves()};
        std::optional<int64_t> idle = findIdleTile(kernel, vote, bytes);
        vote.setScratch(idle ? *idle : reserve(bytes));
      });
    // An outbox is not worth fewer workgroups, each of which also costs a KiB.
    int64_t groups = llvm::divideCeil(kernel.getOccupancy().value_or(1) * 4 *
                                          target.arch().waveSize,
                                      kernel.getThreads());
    used = placeOutbox(kernel, used,
                       (target.arch().sharedBytes + 1024) / groups - 1024);
    kernel.setSharedBytes(used);
    if (used > target.arch().sharedBytes) {
      kernel.emitError() << "the kernel needs " << used << " bytes of LDS, and "
                         << "a workgroup on " << target.chip().name << " has "
                         << target.arch().sharedBytes;
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace kernelgen
