//===- Expand.h - From a problem to kernels and plans -----------*- C++ -*-===//

#ifndef KERNELGEN_KERNELS_EXPAND_H
#define KERNELGEN_KERNELS_EXPAND_H

#include "kernelgen/Dialect/Dialect.h"

namespace kernelgen {

/// Appends to the op's module the kernels that solve it, the plans that choose
/// among them, and the limits of its run-time sizes. Throws, before it has
/// built anything, if a schedule that the op asks for is bad.
void expandProblem(kg::ProblemOp op);

/// Has `expandProblem` put plans before the usual ones, for the calls where
/// `when` holds: those that the op would get with that schedule and exp2.
void addTunedChoice(kg::ProblemOp op, llvm::StringRef name,
                    llvm::StringRef when, llvm::StringRef schedule,
                    llvm::StringRef exp2, llvm::StringRef reason);

/// Keeps the selector from tiles of that one's M and N. It is "MxNxK".
void avoidTile(kg::ProblemOp op, llvm::StringRef tile);

} // namespace kernelgen

#endif // KERNELGEN_KERNELS_EXPAND_H
