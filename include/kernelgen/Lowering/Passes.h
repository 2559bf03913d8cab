//===- Passes.h - Passes out of the kg dialect ------------------*- C++ -*-===//

#ifndef KERNELGEN_LOWERING_PASSES_H
#define KERNELGEN_LOWERING_PASSES_H

#include "kernelgen/Target/Target.h"

#include "mlir/Pass/Pass.h"

namespace llvm {
class Module;
class TargetPassConfig;
} // namespace llvm

namespace kernelgen {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "kernelgen/Lowering/Passes.h.inc"

/// Lets lowered modules be translated to LLVM IR.
void registerLLVMTranslations(mlir::DialectRegistry &registry);

/// What LLVM's code generator is told of a target.
struct LLVMTarget {
  std::string triple, processor, features;
};

LLVMTarget llvmTargetOf(const Target &target);

/// What the code generator aims for. Each gives up some overlap for registers.
enum class Aim { Overlap, ShortLives, FewRegisters };

/// Adds and removes machine passes, before the pipeline is built.
void adjustMachinePasses(const Target &target, Aim aim, llvm::Module &module,
                         llvm::TargetPassConfig &config);

} // namespace kernelgen

#endif // KERNELGEN_LOWERING_PASSES_H
