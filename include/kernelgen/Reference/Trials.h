//===- Trials.h - One run against the reference -----------------*- C++ -*-===//
//
// Each function makes seeded inputs, runs a program on them and judges every
// row of its output. A fault that the device reports fails the verdict.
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

Verdict checkAlign(const Program &program, const AlignProblem &problem,
                   std::span<const int32_t> ids, int64_t topK,
                   const InvocationOptions &options = {});

Verdict checkGemm(const Program &program, const GemmProblem &problem, int64_t m,
                  bool withBias, Random &random,
                  const InvocationOptions &options = {});

/// Runs a call whose inputs are in place, against a file with every output.
/// Tolerances follow the outputs' types, and `problem` if there is one.
Verdict checkExpected(Invocation &call, const TensorFile &expected,
                      const std::optional<Problem> &problem);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_TRIALS_H
