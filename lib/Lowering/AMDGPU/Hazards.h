//===- Hazards.h - Spacing that LLVM 22 leaves out --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_AMDGPU_HAZARDS_H
#define KERNELGEN_LIB_LOWERING_AMDGPU_HAZARDS_H

namespace llvm {
class Pass;
} // namespace llvm

namespace kernelgen {

/// A machine pass that adds v_nop where a vector instruction comes too soon
/// after a product, which lasts for `productShadow` of them, or after a
/// transcendental.
llvm::Pass *createSpaceHazards(unsigned productShadow);

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_AMDGPU_HAZARDS_H
