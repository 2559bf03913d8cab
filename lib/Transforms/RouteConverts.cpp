//===- RouteConverts.cpp - Layout changes between threads -----------------===//

#include "kernelgen/Builder/Memory.h"
#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Transforms/Passes.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_ROUTECONVERTS
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

void route(kg::ConvertOp op) {
  Layout to = kg::layoutOf(op.getType());
  if (to.sameThreads(kg::layoutOf(op.getSource())) || kg::pooledLaneBit(op))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Type type = kg::SharedType::get(op.getContext(), to.shape(),
                                  op.getType().getElementType(), {});
  Memory shared(builder, kg::AllocOp::create(builder, type));
  if (kg::mayRepeat(op))
    kg::BarrierOp::create(builder);
  shared.store({builder, op.getSource()}, 0, 0, inside);
  kg::BarrierOp::create(builder);
  op.replaceAllUsesWith(shared.load(to, 0, 0, inside).value());
  op.erase();
}

struct RouteConverts : impl::RouteConvertsBase<RouteConverts> {
  void runOnOperation() override { getOperation().walk(route); }
};

} // namespace
} // namespace kernelgen
