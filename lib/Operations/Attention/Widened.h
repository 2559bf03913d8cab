//===- Widened.h - Heads of fp8, as 16-bit floats ---------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ATTENTION_WIDENED_H
#define KERNELGEN_LIB_OPERATIONS_ATTENTION_WIDENED_H

#include "Operation.h"

#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

/// The instruction that multiplies queries and keys as they are given in fp8,
/// if there is one that fits.
const MatrixAtom *fp8AtomFor(const AttentionProblem &problem,
                             const Architecture &arch, int64_t size);

/// Those of "q", "k" and "v" that an earlier launch widens. The softmax's
/// weights keep 16 bits, so the values always need that many.
llvm::SmallVector<std::string> widenedHeads(const AttentionProblem &problem,
                                            const Architecture &arch,
                                            const Schedule &schedule);

/// The workspace that stands for one of them, with its strides.
Tensor widenedTensor(KernelBuilder &k, const AttentionProblem &problem,
                     const std::string &name);

/// A kernel that fills it.
void buildWidenedHeads(const Site &site, const AttentionProblem &problem,
                       const std::string &name);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ATTENTION_WIDENED_H
