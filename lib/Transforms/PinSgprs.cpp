//===- PinSgprs.cpp - Descriptors stay in scalar registers ----------------===//

#include "kernelgen/Transforms/Passes.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_PINSGPRS
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

/// Pins a value once, where it is made, for the uses that `wanted` accepts.
void pin(Value value, function_ref<bool(OpOperand &)> wanted) {
  if (value.getDefiningOp<kg::UniformOp>() ||
      llvm::none_of(value.getUses(), wanted))
    return;
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  auto pinned = kg::UniformOp::create(builder, value.getLoc(), value);
  value.replaceUsesWithIf(pinned, [&](OpOperand &use) {
    return use.getOwner() != pinned && wanted(use);
  });
}

void pinDescriptor(kg::DescriptorOp op) {
  auto inDescriptor = [](OpOperand &use) {
    return isa<kg::DescriptorOp>(use.getOwner());
  };
  if (op.getValid()) {
    pin(op.getRow(), inDescriptor);
    pin(op.getValid(), inDescriptor);
  }

  // A descriptor that is used where it is built gains nothing from a pin.
  auto ownLoop = op->getParentOfType<scf::ForOp>();
  pin(op, [&](OpOperand &use) {
    return isa<scf::ForOp>(use.getOwner()) ||
           use.getOwner()->getParentOfType<scf::ForOp>() != ownLoop;
  });
}

struct PinSgprs : impl::PinSgprsBase<PinSgprs> {
  void runOnOperation() override { getOperation().walk(pinDescriptor); }
};

} // namespace
} // namespace kernelgen
