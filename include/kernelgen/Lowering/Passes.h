//===- Passes.h - Passes out of the kg dialect ------------------*- C++ -*-===//

#ifndef KERNELGEN_LOWERING_PASSES_H
#define KERNELGEN_LOWERING_PASSES_H

#include "kernelgen/Target/Target.h"

#include "mlir/Pass/Pass.h"

namespace kernelgen {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "kernelgen/Lowering/Passes.h.inc"

/// Lets lowered modules be translated to LLVM IR.
void registerLLVMTranslations(mlir::DialectRegistry &registry);

/// What LLVM's code generator is told of a target.
struct LLVMTarget {
  std::string triple, processor, features;
  /// Machine passes that must not run, by their command-line names.
  std::vector<std::string> disabledPasses;
};

LLVMTarget llvmTargetOf(const Target &target);

} // namespace kernelgen

#endif // KERNELGEN_LOWERING_PASSES_H
