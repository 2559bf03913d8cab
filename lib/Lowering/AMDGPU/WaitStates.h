//===- WaitStates.h - CDNA's wait states, on every path ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_AMDGPU_WAITSTATES_H
#define KERNELGEN_LIB_LOWERING_AMDGPU_WAITSTATES_H

#include "kernelgen/Target/Target.h"

namespace llvm {
class Pass;
} // namespace llvm

namespace kernelgen {

/// A machine pass that adds s_nop where LLVM's own has left too few.
llvm::Pass *createPadWaitStates(const WaitStates &waits);

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_AMDGPU_WAITSTATES_H
