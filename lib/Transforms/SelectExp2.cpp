//===- SelectExp2.cpp - Fast or guarded exp2 ------------------------------===//

#include "kernelgen/Target/Exp2Policy.h"
#include "kernelgen/Transforms/Passes.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_SELECTEXP2
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

Exp2Arm askPolicy(kg::KernelOp kernel) {
  kg::Exp2KeyAttr key = kernel.getExp2KeyAttr();
  std::optional<DataType> type =
      key ? kg::toDataType(key.getType()) : std::nullopt;
  return type ? chooseExp2(kg::targetOf(kernel).arch().family, *type,
                           key.getWidth(), key.getLength())
              : Exp2Arm::Fast;
}

struct SelectExp2 : impl::SelectExp2Base<SelectExp2> {
  using SelectExp2Base::SelectExp2Base;

  void runOnOperation() override {
    kg::KernelOp kernel = getOperation();
    StringRef name = arm == "auto" ? kernel.getExp2().value_or(arm) : arm;
    std::optional<Exp2Arm> chosen =
        name == "auto" ? askPolicy(kernel) : parseExp2Arm(name);
    if (!chosen) {
      kernel.emitError() << "exp2 is '" << name
                         << "'; it must be auto, fast or guarded";
      return signalPassFailure();
    }
    kernel.walk([&](kg::Exp2Op op) {
      op.setFast(op.getMayFlush() && chosen == Exp2Arm::Fast);
    });
  }
};

} // namespace
} // namespace kernelgen
