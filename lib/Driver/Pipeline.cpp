//===- Pipeline.cpp - The dialects, and the order of passes ---------------===//

#include "kernelgen/Driver/Pipeline.h"

#include "kernelgen/Lowering/Passes.h"
#include "kernelgen/Operations/Expand.h"
#include "kernelgen/Transforms/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace kernelgen {

void registerDialects(DialectRegistry &registry) {
  registry.insert<kg::KGDialect, arith::ArithDialect, math::MathDialect,
                  scf::SCFDialect>();
  registerProblemOps(registry);
  registerLLVMTranslations(registry);
}

void addSchedulingPasses(OpPassManager &module,
                         const PipelineOptions &options) {
  module.addPass(createExpand());
  OpPassManager &kernel = module.nest<kg::KernelOp>();
  kernel.addPass(createSelectExp2());
  kernel.addPass(createSliceMma());
  kernel.addPass(createPipelineStreams());
  kernel.addPass(createRouteConverts());
  kernel.addPass(createLayOutShared());
  if (options.hoistDescriptors)
    kernel.addPass(createHoistDescriptors());
  kernel.addPass(createLoopInvariantCodeMotionPass());
  kernel.addPass(createCSEPass());
  if (options.pinSgprs)
    kernel.addPass(createPinSgprs());
  kernel.addPass(createOverlapProducts());
  kernel.addPass(createAllocateShared());
}

void addLoweringPasses(OpPassManager &module) {
  module.addPass(createLowerToLanes());
  module.addPass(createSCFToControlFlowPass());
  module.addPass(createConvertMathToLLVMPass());
  module.addPass(createArithToLLVMConversionPass());
  module.addPass(createConvertControlFlowToLLVMPass());
}

void registerPasses() {
  registerTransformPasses();
  registerLoweringPasses();
  registerCSEPass();
  registerCanonicalizerPass();
  registerLoopInvariantCodeMotionPass();
  PassPipelineRegistration<>(
      "kg-schedule", "From problem ops or tile ops to scheduled ops",
      [](OpPassManager &module) { addSchedulingPasses(module, {}); });
  PassPipelineRegistration<>(
      "kg-lower", "From scheduled ops to the LLVM dialect", addLoweringPasses);
}

} // namespace kernelgen
