//===- Errata.h - Passes that avoid faults of the silicon -------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_AMDGPU_ERRATA_H
#define KERNELGEN_LIB_LOWERING_AMDGPU_ERRATA_H

namespace llvm {
class Pass;
} // namespace llvm

namespace kernelgen {

/// After scheduling: starts a kernel with a vector memory instruction that
/// stands alone.
llvm::Pass *createOpenWithLoneAccess();

/// After waits are placed: every access ends before a write-back starts, and an
/// invalidate ends before the next access.
llvm::Pass *createOrderCacheOperations();

/// Before registers are allocated: no low result of a packed f32 instruction
/// comes from the high half of a source.
llvm::Pass *createLowerHighHalves();

/// Just before instructions are paired for dual issue: neighbours whose sources
/// share a parity have them swapped, or else are kept apart.
llvm::Pass *createPartByParity();

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_AMDGPU_ERRATA_H
