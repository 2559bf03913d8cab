//===- AllocateShared.cpp - Addresses in shared memory --------------------===//

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Math.h"
#include "kernelgen/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_ALLOCATESHARED
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

constexpr int64_t alignment = 16;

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
      int64_t slots = first.getType().getSlots(), start = used;
      SmallVector<kg::AllocOp> group;
      for (kg::AllocOp alloc = first;
           alloc && alloc.getType().getSlots() == slots;
           alloc = dyn_cast_if_present<kg::AllocOp>(alloc->getNextNode())) {
        alloc.setOffset(reserve(alloc.getType().getSlotBytes()));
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
    kernel.walk([&](Operation *op) {
      TypeSwitch<Operation *>(op)
          .Case([&](kg::AllocOp alloc) {
            if (!placed.contains(alloc))
              placeTogether(alloc);
          })
          .Case<kg::ReduceOp, kg::ScanOp>([&](auto exchange) {
            if (int64_t bytes = kg::scratchBytes(exchange))
              exchange.setScratch(reserve(bytes));
          });
    });
    kernel.setSharedBytes(used);

    Target target = kg::targetOf(kernel);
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
