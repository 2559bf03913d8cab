//===- Kernels.h - The kernels that plans are made of -----------*- C++ -*-===//
//
// Each function appends one kernel, of the given name, to the module.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_KERNELS_KERNELS_H
#define KERNELGEN_LIB_KERNELS_KERNELS_H

#include "Product.h"

namespace kernelgen {

/// With this, every position in the sorted slots is a 32-bit byte offset.
inline constexpr int64_t maxSlots = int64_t{1} << 28;
inline constexpr int64_t maxTokens = maxSlots / maxTopK;

void buildGemm(mlir::ModuleOp module, llvm::StringRef name,
               const GemmProblem &problem, const Schedule &schedule,
               Share share);

/// Makes `a` and `a_scale` from `x`.
void buildLinearInput(mlir::ModuleOp module, llvm::StringRef name,
                      const GemmProblem &problem);

/// The outputs of align, as the kernels that share them declare them.
struct SortedSlots {
  SortedSlots(KernelBuilder &k, const AlignProblem &problem,
              const Expr &slotCount);

  Expr length;
  /// `sorted_token_ids`, `expert_ids` and `num_tokens_post_pad`.
  Tensor slots, experts, total;
};

/// Each slot's expert among those that the weights hold, and its weight, as
/// tensors of `slotsPerToken` columns.
Tensor slotExperts(KernelBuilder &k, const MoeProblem &problem);
Tensor slotWeights(KernelBuilder &k, const MoeProblem &problem);

using DeclareTensor = llvm::function_ref<Tensor(KernelBuilder &)>;
void buildAlign(mlir::ModuleOp module, llvm::StringRef name,
                const AlignProblem &problem, const Expr &topK,
                DeclareTensor declareIds);

/// What the two stages of one plan agree on.
struct MoeVariant {
  MoeProblem problem;
  Schedule schedule;
  /// The plan serves no more.
  int64_t maxTokens;
  bool packed = false;

  ProductKind kind(int64_t matrices = 1) const {
    return {problem.type, matrices, problem.format, packed};
  }
  Expr maxRowTiles() const;
  /// Whether a tile of stage 1 holds all that share a scale of its output.
  bool requantisesInStage1() const;
};

/// These quantise `x` for stage 1, and `hidden` for stage 2.
void buildMoeQuantiseInput(mlir::ModuleOp module, llvm::StringRef name,
                           const MoeVariant &variant);
void buildMoeQuantiseHidden(mlir::ModuleOp module, llvm::StringRef name,
                            const MoeVariant &variant);

void buildMoeStage1(mlir::ModuleOp module, llvm::StringRef name,
                    const MoeVariant &variant, Share share);
void buildMoeStage2(mlir::ModuleOp module, llvm::StringRef name,
                    const MoeVariant &variant);

/// Sums each token's slots, after stage 2.
void buildMoeCombine(mlir::ModuleOp module, llvm::StringRef name,
                     const MoeProblem &problem);
/// Zeroes the output, before a stage 2 that adds to it.
void buildMoeClear(mlir::ModuleOp module, llvm::StringRef name,
                   const MoeProblem &problem);

/// `alignment` bytes divide the address and the stride of both tensors.
kg::KernelOp buildSoftmax(mlir::ModuleOp module, llvm::StringRef name,
                          const SoftmaxProblem &problem, int64_t alignment);

/// With this, a position plus a window or a tile is still an i32.
inline constexpr int64_t maxSequenceLength = (int64_t{1} << 30) - 1024;

kg::KernelOp buildAttention(mlir::ModuleOp module, llvm::StringRef name,
                            const AttentionProblem &problem,
                            const Schedule &schedule);

} // namespace kernelgen

#endif // KERNELGEN_LIB_KERNELS_KERNELS_H
