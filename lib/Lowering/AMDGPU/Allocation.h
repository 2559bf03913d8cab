//===- Allocation.h - Steering LLVM's register allocator --------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_AMDGPU_ALLOCATION_H
#define KERNELGEN_LIB_LOWERING_AMDGPU_ALLOCATION_H

namespace llvm {
class Function;
class Pass;
} // namespace llvm

namespace kernelgen {

/// The attribute of a function whose sums take half of a SIMD's registers.
inline constexpr const char *largeSumsKey = "kg-large-sums";

/// Gives the values that loops carry the form that their registers have.
void shapeLoopValues(llvm::Function &function);

/// Makes each MFMA write its sums where it reads them. It must run while each
/// use still knows whether it is the last.
llvm::Pass *createSumInPlace();

/// Asks for a product's sums and operands to lie in few banks of 256 registers.
/// It must run just before they are allocated.
llvm::Pass *createGatherInBanks();

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_AMDGPU_ALLOCATION_H
