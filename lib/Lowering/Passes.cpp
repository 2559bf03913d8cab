//===- Passes.cpp - Choosing a vendor's lowering --------------------------===//

#include "kernelgen/Lowering/Passes.h"

#include "AMDGPU/AMDGPULowering.h"
#include "NVPTX/NVPTXLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_LOWERTOLANES
#include "kernelgen/Lowering/Passes.h.inc"

namespace {

LogicalResult lower(kg::KernelOp kernel) {
  return kg::targetOf(kernel).arch().vendor == Vendor::Amd
             ? AMDGPULowering(kernel).run()
             : NVPTXLowering(kernel).run();
}

struct LowerToLanes : impl::LowerToLanesBase<LowerToLanes> {
  void runOnOperation() override {
    for (Operation &op :
         llvm::make_early_inc_range(*getOperation().getBody())) {
      if (isa<kg::PlanOp, kg::SizeOp>(op))
        op.erase();
      else if (auto kernel = dyn_cast<kg::KernelOp>(op);
               kernel && failed(lower(kernel)))
        return signalPassFailure();
    }
  }
};

} // namespace

void registerLLVMTranslations(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerROCDLDialectTranslation(registry);
}

LLVMTarget llvmTargetOf(const Target &target) {
  if (target.arch().vendor == Vendor::Nvidia)
    return {"nvptx64-nvidia-cuda", std::string(target.chip().name), "+ptx83"};
  std::vector<std::string> features = target.features();
  for (std::string_view feature : target.arch().errata.unsafeFeatures)
    features.push_back("-" + std::string(feature));
  return {"amdgcn-amd-amdhsa", std::string(target.chip().name),
          llvm::join(features, ",")};
}

} // namespace kernelgen
