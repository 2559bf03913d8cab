//===- Shadows.h - Hiding arithmetic under products -------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_AMDGPU_SHADOWS_H
#define KERNELGEN_LIB_LOWERING_AMDGPU_SHADOWS_H

namespace llvm {
class Function;
} // namespace llvm

namespace kernelgen {

/// In each block that has phases, deals the arithmetic that leads to or from
/// its products out between them.
void hideArithmetic(llvm::Function &function);

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_AMDGPU_SHADOWS_H
