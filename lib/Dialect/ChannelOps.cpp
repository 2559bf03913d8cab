//===- ChannelOps.cpp - Verifying roles and channels ----------------------===//

#include "Verifiers.h"

#include "kernelgen/Dialect/Facts.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

enum class Role { Producer, Consumer };

LogicalResult verifyRole(Operation *op, Role role, Value channel) {
  auto roles = op->getParentOfType<RolesOp>();
  bool isProducer = role == Role::Producer;
  if (!roles || !(isProducer ? roles.getProducer() : roles.getConsumer())
                     .isAncestor(op->getParentRegion()))
    return op->emitOpError()
           << "belongs in the " << (isProducer ? "producer" : "consumer")
           << " of a kg.roles";
  if (channel && !channel.getDefiningOp<ChannelOp>())
    return op->emitOpError("needs the result of a kg.channel");
  return success();
}

LogicalResult verifyTurn(Operation *op) {
  if (failed(verifyRole(op, Role::Consumer, {})))
    return failure();
  if (op->getParentOfType<KernelOp>().getWaves() != maxConsumerWaves)
    return op->emitOpError() << "needs " << maxConsumerWaves << " waves";
  return success();
}

} // namespace

LogicalResult RolesOp::verify() {
  if (targetOf(*this).arch().staging != Staging::Producer)
    return emitOpError("needs a target that fetches with producer waves");
  unsigned waves = cast<KernelOp>((*this)->getParentOp()).getWaves();
  if (waves < producerWaves || waves > maxConsumerWaves)
    return emitOpError() << "has " << waves << " waves to consume; it takes "
                         << producerWaves << " to " << maxConsumerWaves;
  if ((*this)->getNextNode())
    return emitOpError("must be the kernel's last op");
  return success();
}

LogicalResult ReserveOp::verify() {
  return verifyRole(*this, Role::Producer, getChannel());
}

LogicalResult CopyOp::verify() {
  SharedType tile = getSlot().getType();
  Place place = getPlace();
  if (tile.isRing() ||
      (getMap() && getMap().getType().getTile() != boxOf(place, tile)))
    return emitOpError("needs one slot, of the type that its map names");
  if (place.isIndexed(Col) || (place.isIndexed(Row) && getMap()))
    return emitOpError("may index only rows, and only without a map");
  if (getMap() && copyWidth(place, tile) != copyBytes)
    return emitOpError() << "needs rows that are known to start and end at "
                         << "multiples of " << copyBytes
                         << " bytes, to use a map";
  return failure(
      failed(verifyCommon(*this, getCommon())) ||
      failed(verifySameElement(*this, getMemory().getType(), tile)) ||
      failed(verifyRole(*this, Role::Producer, getChannel())));
}

LogicalResult CommitOp::verify() {
  return verifyRole(*this, Role::Producer, getChannel());
}

LogicalResult AcquireOp::verify() {
  return verifyRole(*this, Role::Consumer, getChannel());
}

LogicalResult ReleaseOp::verify() {
  return verifyRole(*this, Role::Consumer, getChannel());
}

LogicalResult TakeTurnOp::verify() { return verifyTurn(*this); }

LogicalResult PassTurnOp::verify() { return verifyTurn(*this); }

} // namespace kernelgen::kg
