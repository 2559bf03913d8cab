//===- Kernel.h - Sorting picks by expert, for a layer too ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ALIGN_KERNEL_H
#define KERNELGEN_LIB_OPERATIONS_ALIGN_KERNEL_H

#include "Operation.h"

#include "kernelgen/Builder/KernelBuilder.h"

namespace kernelgen {

/// With this, positions in the padded list fit 32 bits.
inline constexpr int64_t maxPicks = int64_t{1} << 28;

/// The outputs of align, as the kernels that share them declare them.
struct SortedPicks {
  SortedPicks(KernelBuilder &k, const AlignProblem &problem,
              const Expr &pickCount);

  Expr length;
  /// `sorted_token_ids`, `expert_ids` and `num_tokens_post_pad`.
  Tensor picks, experts, total;
};

using DeclareTensor = llvm::function_ref<Tensor(KernelBuilder &)>;
void buildAlign(const Site &site, const AlignProblem &problem, const Expr &topK,
                DeclareTensor declareIds);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ALIGN_KERNEL_H
