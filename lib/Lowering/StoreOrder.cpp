//===- StoreOrder.cpp - Finishing one store before the next ---------------===//

#include "StoreOrder.h"

#include "mlir/Interfaces/SideEffectInterfaces.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// Moves the waiting ops that `user` needs to just before `store`.
void pullOperands(Operation *user, Operation *store,
                  DenseSet<Operation *> &waiting) {
  user->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands())
      if (Operation *op = operand.getDefiningOp(); waiting.erase(op)) {
        pullOperands(op, store, waiting);
        op->moveBefore(store);
      }
  });
}

} // namespace

void orderByStores(Block &block, const DenseSet<Operation *> &stores) {
  SmallVector<Operation *> order;
  DenseSet<Operation *> waiting;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    if (stores.contains(op)) {
      pullOperands(op, op, waiting);
    } else if (isPure(op) && op->getNumRegions() == 0 &&
               !op->hasTrait<OpTrait::IsTerminator>()) {
      order.push_back(op);
      waiting.insert(op);
    } else {
      // What no store took may use what one did, so it follows them all.
      for (Operation *rest : std::exchange(order, {}))
        if (waiting.erase(rest))
          rest->moveBefore(op);
    }
  }
}

} // namespace kernelgen
