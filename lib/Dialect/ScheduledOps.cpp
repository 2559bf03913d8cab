//===- ScheduledOps.cpp - Verifying transfers -----------------------------===//

#include "Verifiers.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

bool isWaveUniform(Value tile) {
  return elementOf(tile.getType()).isInteger(32) &&
         llvm::all_of(layoutOf(tile).lanes,
                      [](TileBit bit) { return !bit.axis; });
}

LogicalResult verifyGather(DescriptorOp op, unsigned waves) {
  int64_t group = op.getType().getGatherRows();
  int64_t rows = op.getType().getTile().getShape()[Row];
  if (!isPowerOfTwo(group) || group > maxGatherRows || group > rows / waves)
    return op.emitOpError() << "gathers " << group << " rows at a time; that "
                            << "must be a power of two up to " << maxGatherRows
                            << " and within a wave's stripe";
  if (group == maxGatherRows && !hasShortIndices(op.getView()))
    return op.emitOpError("can gather 16 rows at a time only from a view that "
                          "is known to have at most 65535");
  Layout groups = Layout::striped({rows / group, group},
                                  targetOf(op).arch().waveSize, waves);
  Type i32 = op.getCol().getType();
  if (op.getRow().getType() != tileType(groups, i32) || !op.getValid() ||
      op.getValid().getType() != tileType(groups.collapsed(Col), i32))
    return op.emitOpError() << "needs indices of type " << tileType(groups, i32)
                            << ", and a valid count for each of their rows";
  return success();
}

/// Checks that the tensor data mover can fill that tile.
LogicalResult verifyMovable(Operation *op, Value view, SharedType tile,
                            unsigned waves) {
  Swizzle swizzle = tile.getSwizzle();
  int64_t rowBytes = tile.getShape()[Col] * elementBytesOf(tile);
  int64_t padBytes = swizzle.padding * elementBytesOf(tile);
  if (tile.getShape()[Row] < waves || rowBytes > maxTransferRow)
    return op->emitOpError()
           << "copies " << tile.getShape()[Row] << " rows of " << rowBytes
           << " bytes; the tensor data mover needs a "
           << "row for each wave, of up to " << maxTransferRow << " bytes";
  if (padBytes && rowBytes < minTransferRow)
    return op->emitOpError()
           << "cannot pad rows of under " << minTransferRow << " bytes";
  if (!swizzle.flips.empty() || padBytes % 8 != 0 || padBytes > maxTransferPad)
    return op->emitOpError()
           << "cannot flip columns, and pads rows by a multiple "
           << "of 8 bytes up to " << maxTransferPad;
  return verifySameElement(op, view.getType(), tile);
}

} // namespace

LogicalResult DescriptorOp::verify() {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  if (!kernel || targetOf(kernel).arch().staging != Staging::TensorMover)
    return emitOpError("needs a kernel on a target with a tensor data mover");
  SharedType tile = getType().getTile();
  if (getTwin() && (getType().getGatherRows() || kernel.getWaves() < 2))
    return emitOpError("can have a twin only with two waves, and no gather");
  if (pagedViewOf({getView()}))
    return emitOpError("cannot describe pages; use kg.load_to_shared");
  if (failed(verifyMovable(*this, getView(), tile, kernel.getWaves())))
    return failure();
  if (getType().getGatherRows())
    return verifyGather(*this, kernel.getWaves());
  if (isTile(getRow().getType()) || getValid())
    return emitOpError("has indices, but its type does not gather");
  return success();
}

LogicalResult AdvanceOp::verify() {
  if (getType().getGatherRows() && !matchPattern(getRows(), m_Zero()))
    return emitOpError("cannot move a gather along its rows");
  return success();
}

LogicalResult IssueOp::verify() {
  if (getDescriptor().getType().getTile() != getSlot().getType() ||
      (getTwin() && getTwin().getType() != getSlot().getType()))
    return emitOpError("needs a slot of the type that the descriptor copies");
  auto own = getSlot().getDefiningOp<SliceOp>();
  auto twin = getTwin() ? getTwin().getDefiningOp<SliceOp>() : SliceOp();
  if (getTwin() && (!own || !twin || own.getSlot() != twin.getSlot()))
    return emitOpError("needs its twin to be the same slot of another ring");
  return success();
}

LogicalResult LoadToSharedOp::verify() {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  Place place = getPlace();
  SharedType tile = getSlot().getType();
  if (kernel && targetOf(kernel).arch().staging == Staging::TensorMover &&
      pagedViewOf(place) && !place.isIndexed(Row) && !tile.isRing())
    return verifyMovable(*this, getMemory(), tile, kernel.getWaves());
  if (!kernel || targetOf(kernel).arch().staging != Staging::Direct)
    return emitOpError("needs a kernel on a target whose loads can land in "
                       "shared memory");
  Swizzle swizzle = tile.getSwizzle();
  int64_t width =
      std::max<int64_t>(directLoadBytes(tile) / elementBytesOf(tile), 1);
  if (tile.isRing() || swizzle.padding || swizzle.panel ||
      swizzle.vectorWidth(width) != width)
    return emitOpError("needs one slot, with no padding, no panels and no "
                       "flips of less than a lane loads");
  if (!getMemory().getDefiningOp<ViewOp>() || !canLoadToShared(place, tile))
    return emitOpError("needs aligned runs of 16 bytes, or in shorter rows of "
                       "4, which are known to "
                       "lie within 2 GiB");
  Layout layout = fetchLayout(targetOf(kernel).arch(), kernel.getWaves(), tile);
  Type indices = tileType(layout.collapsed(Col), getCol().getType());
  if (place.isIndexed(Row) && getRow().getType() != indices)
    return emitOpError() << "needs indices of type " << indices;
  return verifySameElement(*this, getMemory().getType(), tile);
}

LogicalResult SlotStrideOp::verify() {
  if (!getRing().getType().isRing())
    return emitOpError("must take a ring");
  return success();
}

LogicalResult UniformOp::verify() {
  if (isTile(getType()) && !isWaveUniform(getValue()))
    return emitOpError("needs a tile of i32 that is the same in all lanes");
  return success();
}

} // namespace kernelgen::kg
