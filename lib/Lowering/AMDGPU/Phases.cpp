//===- Phases.cpp - Hiding memory instructions under products -------------===//
//
// A wave issues in order, so a burst of shared-memory instructions leaves its
// matrix unit idle. LLVM's scheduler makes such bursts. Here they are dealt out
// between the products instead, behind lines that it may not cross.
//
//===----------------------------------------------------------------------===//

#include "AMDGPULowering.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// What may cross a line between two groups: scalar and vector arithmetic.
constexpr unsigned arithmeticMayCross = 0x6;

bool isSharedAccess(Operation *op) {
  return isa<LLVM::LoadOp, LLVM::StoreOp, ROCDL::DsLoadTr16_B128,
             ROCDL::ds_read_tr16_b64>(op) &&
         cast<LLVM::LLVMPointerType>(op->getOperands().back().getType())
                 .getAddressSpace() == sharedAddressSpace;
}

/// The registers that hold what the products multiply.
int64_t operandRegisters(ArrayRef<Operation *> products) {
  DenseSet<Value> seen;
  int64_t bytes = 0;
  for (Operation *product : products)
    for (Value operand : product->getOperands()) {
      auto type = dyn_cast<VectorType>(operand.getType());
      if (auto cast = operand.getDefiningOp<LLVM::BitcastOp>())
        operand = cast.getArg();
      if (type && type != product->getResult(0).getType() &&
          seen.insert(operand).second)
        bytes += type.getNumElements() * kg::elementBytesOf(type);
    }
  return bytes / 4;
}

} // namespace

void AMDGPULowering::lower(kg::PhaseOp) {
  // Walk back over the products, then over the accesses that none of them
  // needs.
  SmallVector<Operation *> products, accesses;
  for (Operation &op : llvm::reverse(*builder.getInsertionBlock())) {
    if (isa<LLVM::CallIntrinsicOp>(op) && accesses.empty())
      products.push_back(&op);
    else if (isSharedAccess(&op) && op.use_empty())
      accesses.push_back(&op);
    else if (!isMemoryEffectFree(&op))
      break;
  }
  std::ranges::reverse(products);
  std::ranges::reverse(accesses);

  // All operands are read before the first store. Products that come before it
  // too need not keep theirs.
  while (!accesses.empty() && isa<LLVM::StoreOp>(accesses.front()) &&
         operandRegisters(products) >= target.arch().registersPerWave / 4)
    products.erase(products.begin(), products.begin() + products.size() / 2);

  // The last quarter of the products covers the last access's latency.
  size_t span = products.size() * 3 / 4;
  size_t groups = std::min(
      span, llvm::divideCeil(accesses.size(), target.arch().accessesPerBurst));
  for (size_t group = 0; group < groups; ++group) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfter(products[group * span / groups]);
    ROCDL::SchedBarrier::create(builder, arithmeticMayCross);
    Operation *end = ROCDL::SchedBarrier::create(builder, arithmeticMayCross);
    for (size_t i = group * accesses.size() / groups;
         i < (group + 1) * accesses.size() / groups; ++i)
      accesses[i]->moveBefore(end);
  }
  ROCDL::SchedBarrier::create(builder, /*mask=*/0);
}

} // namespace kernelgen
