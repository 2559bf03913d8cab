//===- Counters.cpp - What workgroups count together ----------------------===//

#include "LaneLowering.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// A count of arrivals is added to each quarter of an arbitrary pattern, so
/// that a write to a part of the word does not leave another count.
constexpr int64_t noArrivals = 0x6b1d'93c7'2e58'a4f1;
constexpr int64_t oneArrival = 0x0001'0001'0001'0001, mostArrivals = 0xffff;

} // namespace

/// Whether this is the first thread, and the counter is in bounds.
Val LaneLowering::ownsCounter(kg::ViewOp view, Value index) {
  return inRange(number(index), number(view.getCols())) &
         (number(view.getRows()) > 0) & (thread == 0);
}

Value LaneLowering::addressOfCounter(kg::ViewOp view, Value index) {
  return offsetBy(baseOf(view), number(index).to(DataType::I64) *
                                    kg::elementBytesOf(view.getType()));
}

Val LaneLowering::addToCounter(Value address, Val amount) {
  return wrap(LLVM::AtomicRMWOp::create(
      builder, LLVM::AtomicBinOp::add, address, amount.value(),
      LLVM::AtomicOrdering::monotonic, deviceScope(),
      kg::elementBytesOf(amount.value().getType())));
}

/// Gives all threads what the owner counts, or 0 if there is none. Unless it
/// can do so for all, every wave releases and acquires through its own caches.
Val LaneLowering::takeTurn(Val isOwner, int64_t scratch,
                           function_ref<Val()> count) {
  constexpr int64_t bytes = 4;
  auto fence = [&](LLVM::AtomicOrdering ordering, bool inOwner) {
    if (inOwner == barrierOrdersGlobalMemory())
      LLVM::FenceOp::create(builder, ordering, deviceScope());
  };
  Value cell = offsetBy(sharedBase, i32(scratch));
  fence(LLVM::AtomicOrdering::release, /*inOwner=*/false);
  barrierOfLanes();
  Value counted = guarded(isOwner.value(), [&] {
    fence(LLVM::AtomicOrdering::release, /*inOwner=*/true);
    return Values{count().value()};
  })[0];
  guarded((thread == 0).value(), [&] {
    LLVM::StoreOp::create(builder, counted, cell, bytes);
    return Values();
  });
  barrierOfLanes();
  fence(LLVM::AtomicOrdering::acquire, /*inOwner=*/false);
  return uniform(
      wrap(LLVM::LoadOp::create(builder, builder.getI32Type(), cell, bytes)));
}

/// A tensor mover need not read through the workgroup's own cache, so stores go
/// as far as other workgroups would need.
void LaneLowering::publish(bool isGlobal) {
  if (isGlobal)
    LLVM::FenceOp::create(builder, LLVM::AtomicOrdering::release,
                          deviceScope());
  barrier();
  if (isGlobal)
    LLVM::FenceOp::create(builder, LLVM::AtomicOrdering::acquire,
                          deviceScope());
}

LogicalResult LaneLowering::lower(kg::FetchAddOp op) {
  if (!op.getScratch() || !sharedBase)
    return op.emitOpError("has no address; run kg-allocate-shared first");
  auto view = op.getMemory().getDefiningOp<kg::ViewOp>();
  auto add = [&] {
    return addToCounter(addressOfCounter(view, op.getIndex()),
                        number(op.getAmount()));
  };
  parts[op] = {takeTurn(ownsCounter(view, op.getIndex()), *op.getScratch(), add)
                   .value()};
  return success();
}

/// What is no count only ever changes to the count of none. So a swap that
/// fails need not be tried again: another workgroup's has succeeded.
LogicalResult LaneLowering::lower(kg::ArriveOp op) {
  constexpr int64_t bytes = 8;
  constexpr auto relaxed = LLVM::AtomicOrdering::monotonic;
  if (!op.getScratch() || !sharedBase)
    return op.emitOpError("has no address; run kg-allocate-shared first");
  auto view = op.getMemory().getDefiningOp<kg::ViewOp>();
  Type word = builder.getI64Type();
  Val isOwner = ownsCounter(view, op.getIndex());
  Value address = addressOfCounter(view, op.getIndex());
  Value none = Val(noArrivals).as(builder, word);

  // It arrives while the fence waits for the workgroup's stores.
  Val found = wrap(guarded(isOwner.value(), [&] {
    return Values{LLVM::LoadOp::create(
        builder, word, address, bytes, /*isVolatile=*/false,
        /*isNonTemporal=*/false, /*isInvariant=*/false,
        /*isInvariantGroup=*/false, relaxed, deviceScope())};
  })[0]);
  auto count = [&] {
    Val added = found - noArrivals;
    guarded(((added == (added & mostArrivals) * oneArrival) ^ 1).value(), [&] {
      LLVM::AtomicCmpXchgOp::create(builder, address, found.value(), none,
                                    relaxed, relaxed, deviceScope(), bytes);
      return Values();
    });
    Val earlier =
        addToCounter(address, wrap(Val(oneArrival).as(builder, word))) -
        noArrivals;
    Val isLast =
        (earlier & mostArrivals).to(DataType::I32) == number(op.getCount()) - 1;
    guarded(isLast.value(), [&] {
      LLVM::StoreOp::create(builder, none, address, bytes, /*isVolatile=*/false,
                            /*isNonTemporal=*/false, /*isInvariantGroup=*/false,
                            relaxed, deviceScope());
      return Values();
    });
    return isLast.to(DataType::I32);
  };
  parts[op] = {(takeTurn(isOwner, *op.getScratch(), count) > 0).value()};
  return success();
}

} // namespace kernelgen
