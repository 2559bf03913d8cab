//===- Trials.h - One run against the reference -----------------*- C++ -*-===//
//
// Each function makes seeded inputs, runs a program on them and judges its
// output row by row. A fault that the device reports fails the verdict.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_REFERENCE_TRIALS_H
#define KERNELGEN_REFERENCE_TRIALS_H

#include "kernelgen/Reference/Compare.h"
#include "kernelgen/Reference/TestData.h"

namespace kernelgen {

/// Only the weights of the experts in `ids` are written.
Verdict checkMoe(const Program &program, const MoeProblem &problem,
                 std::span<const int32_t> ids, Random &random,
                 const InvocationOptions &options = {});

/// From `router_logits` that choose at most `maxInUse` experts, or top-k.
Verdict checkRoutedMoe(const Program &program, const MoeProblem &problem,
                       int64_t tokens, int64_t maxInUse, Random &random,
                       const InvocationOptions &options = {});

Verdict checkRoute(const Program &program, const RouteProblem &problem,
                   int64_t tokens, Random &random,
                   const InvocationOptions &options = {});

Verdict checkAlign(const Program &program, const AlignProblem &problem,
                   std::span<const int32_t> ids, int64_t topK,
                   const InvocationOptions &options = {});

Verdict checkGemm(const Program &program, const GemmProblem &problem, int64_t m,
                  bool withBias, Random &random,
                  const InvocationOptions &options = {});

/// How a trial lays out its strided tensors. Gaps hold NaN, and must keep it.
enum class Spacing {
  Dense,
  /// Every axis has gaps of whole multiples of 16 bytes.
  Aligned,
  /// Neither the address nor the strides are multiples of 16 bytes.
  Unaligned
};

struct SoftmaxCase {
  int64_t rows = 0;
  Spacing x = Spacing::Dense, out = Spacing::Dense;
};

/// What the runtime will choose a plan by.
CallSizes sizesOf(const Dispatcher &dispatcher, const SoftmaxProblem &problem,
                  const SoftmaxCase &given);

Verdict checkSoftmax(const Program &program, const SoftmaxProblem &problem,
                     const SoftmaxCase &given, Random &random,
                     const Plan *forced = nullptr);

struct SequenceLengths {
  int64_t queries = 0, keys = 0;
};

struct AttentionCase {
  /// They must all be alike, unless the problem is packed.
  std::vector<SequenceLengths> sequences;
  Spacing spacing = Spacing::Dense;
  /// Passes a `scale` tensor, which differs from the problem's scale.
  bool withScale = false;
  /// Each sequence's last key has a NaN in its value.
  bool withNaN = false;
};

CallSizes sizesOf(const Dispatcher &dispatcher, const AttentionProblem &problem,
                  const AttentionCase &given);

Verdict checkAttention(const Program &program, const AttentionProblem &problem,
                       const AttentionCase &given, Random &random,
                       const Plan *forced = nullptr);

/// Runs a call whose inputs are in place, against a file with every output.
/// Tolerances follow the outputs' types, and `problem` if there is one.
Verdict checkExpected(Invocation &call, const TensorFile &expected,
                      const std::optional<Problem> &problem);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_TRIALS_H
