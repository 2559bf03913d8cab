//===- MemoryOps.cpp - Verifying accesses and streams ---------------------===//

#include "Verifiers.h"

#include "kernelgen/Dialect/Facts.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

LogicalResult verifyAccess(Operation *op, const Place &place, Type data) {
  if (auto shared = dyn_cast<SharedType>(place.memory.getType());
      shared && shared.isRing())
    return op->emitOpError("cannot access a whole ring; take a kg.slice");
  for (Axis axis : bothAxes) {
    if (!place.isIndexed(axis))
      continue;
    Type indices = place.coordinates[axis].getType();
    if (!isTile(data) || !elementOf(indices).isInteger(32))
      return op->emitOpError("needs indices to be i32, and to address a tile");
    if (failed(verifyBroadcasts(op, "index", indices, data)))
      return failure();
  }
  return verifySameElement(op, place.memory.getType(), data);
}

LogicalResult verifyCounters(Operation *op, Value memory, unsigned bits) {
  if (!elementOf(memory.getType()).isInteger(bits) || pagedViewOf({memory}))
    return op->emitOpError()
           << "takes a view of i" << bits << ", without pages";
  return success();
}

bool hasTypes(Region &region, ArrayRef<Type> types) {
  return llvm::equal(region.getArgumentTypes(), types);
}

} // namespace

LogicalResult ViewOp::verify() {
  if (getPageRows().has_value() != bool(getPageStride()) ||
      (getPageRows() && !llvm::isUInt<31>(*getPageRows() - 1)))
    return emitOpError("needs pages to have a stride and at least one row");
  if (!getTable())
    return success();
  auto table = getTable().getDefiningOp<ViewOp>();
  if (!getPageRows() || !getPageCount() || !table || table.getPageRows() ||
      !isReadOnly(table))
    return emitOpError("needs a table to go with pages and their count, and to "
                       "be a plain view of a tensor that is only read");
  return success();
}

LogicalResult LoadOp::verify() {
  return verifyAccess(*this, getPlace(), getType());
}

LogicalResult StoreOp::verify() {
  return verifyAccess(*this, getPlace(), getValue().getType());
}

LogicalResult AtomicOp::verify() {
  if (failed(verifyAccess(*this, getPlace(), getValue().getType())))
    return failure();
  Type element = elementOf(getValue().getType());
  if (element.isInteger(32) || element.isF32())
    return success();
  bool takesSingles = (*this)->getParentOfType<KernelOp>() &&
                      targetOf(*this).arch().vendor == Vendor::Nvidia;
  if (isa<FloatType>(element) && getMemory().getDefiningOp<ViewOp>() &&
      (takesSingles || (layoutOf(getValue()).vectorWidth(Col) >= 2 &&
                        alignedWidth(getPlace()) >= 2)))
    return success();
  return emitOpError("adds i32 or f32, or in a view aligned pairs of bf16 or "
                     "f16 that one thread holds");
}

LogicalResult SliceOp::verify() {
  SharedType ring = getRing().getType();
  if (!ring.isRing() || ring.getSlotType() != getType())
    return emitOpError("must take a ring, and yield the type of its slots");
  return success();
}

LogicalResult FetchOp::verify() {
  auto stream = cast<StreamOp>((*this)->getParentOp());
  if ((*this)->getParentRegion() != &stream.getFetch() ||
      !getResult().hasOneUse() || !isa<YieldOp>(*getResult().user_begin()))
    return emitOpError("must be yielded, once, by a stream's fetch region");
  if (getType().isRing() || getType().getSwizzleAttr())
    return emitOpError("yields one tile, whose swizzle the compiler chooses");
  if (failed(verifyCommon(*this, getCommon())))
    return failure();
  Place place = getPlace();
  if (pagedViewOf(place) && (place.isIndexed(Row) || getCommon()))
    return emitOpError("of pages can be neither indexed nor common");
  Point column{getType().getShape()[Row], 1};
  if (place.isIndexed(Col) ||
      (place.isIndexed(Row) && (shapeOf(getRow().getType()) != column ||
                                !elementOf(getRow().getType()).isInteger(32))))
    return emitOpError() << "may index only rows, by a " << column[Row]
                         << "x1 tile of i32";
  return verifySameElement(*this, getMemory().getType(), getType());
}

LogicalResult StreamOp::verifyRegions() {
  auto fetched = dyn_cast<YieldOp>(getFetch().front().getTerminator());
  auto computed = dyn_cast<YieldOp>(getCompute().front().getTerminator());
  if (!fetched || !computed)
    return emitOpError("must end both regions with kg.yield");

  SmallVector<Type> types{getSteps().getType()};
  if (!hasTypes(getFetch(), types))
    return emitOpError("gives its fetch region one argument, the i32 step");
  if (fetched.getValues().empty() ||
      !llvm::all_of(fetched.getValues(), [&](Value tile) {
        return tile.getDefiningOp<FetchOp>() &&
               tile.getParentRegion() == &getFetch();
      }))
    return fetched.emitOpError("must yield the results of kg.fetch");
  for (Operation &op : getFetch().front())
    if (!isa<FetchOp>(op) && !isMemoryEffectFree(&op))
      return op.emitOpError("touches memory, but a fetch region runs ahead of "
                            "its step and may only compute coordinates");

  llvm::append_range(types, fetched.getOperandTypes());
  llvm::append_range(types, getResultTypes());
  if (!hasTypes(getCompute(), types))
    return emitOpError("gives its compute region the step, the fetched tiles "
                       "and the carried values, in that order");
  if (!llvm::equal(computed.getOperandTypes(), getResultTypes()))
    return computed.emitOpError("must yield the types that the stream carries");
  return success();
}

LogicalResult FetchAddOp::verify() {
  return verifyCounters(*this, getMemory(), 32);
}

LogicalResult ArriveOp::verify() {
  return verifyCounters(*this, getMemory(), 64);
}

LogicalResult DeallocOp::verify() {
  auto alloc = getTile().getDefiningOp<AllocOp>();
  if (!alloc || alloc->getBlock() != (*this)->getBlock() ||
      alloc.getType().isRing())
    return emitOpError("takes one tile from a kg.alloc in the same block");
  if (llvm::any_of(readersOf(getTile()), [&](Operation *user) {
        return (*this)->isBeforeInBlock(user);
      }))
    return emitOpError("must come after the tile's last use");
  return success();
}

LogicalResult ScrubOp::verify() {
  SharedType type = getTile().getType();
  bool hasFloats =
      getCoding() ? elementOf(type).isInteger(8) &&
                        (getCoding() == "e4m3" || getCoding() == "e4m3fnuz")
                  : elementOf(type).isBF16() || elementOf(type).isF16();
  if (type.isRing() || !hasFloats || type.getSlotBytes() < copyBytes)
    return emitOpError("takes one tile of at least 8 bf16 or f16, or 16 fp8");
  return success();
}

} // namespace kernelgen::kg
