//===- Reference.h - A product, plainly, and its trial ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_GEMM_REFERENCE_H
#define KERNELGEN_LIB_OPERATIONS_GEMM_REFERENCE_H

#include "Operation.h"

#include "kernelgen/Reference/Trial.h"

namespace kernelgen {

/// What the input side of an int8 layer quantises.
UncertainRow plainLinearInput(const GemmProblem &problem, Row x);

/// One row of an int8 product in f32, given `b`'s codes. `bScales` has one for
/// each of its rows or one for all, and `bias` one for each.
std::vector<float> plainIntegerProduct(const QuantisedRow &a,
                                       const RowSource &b, Row bScales,
                                       Row bias);

Verdict checkGemm(const Program &program, const GemmProblem &problem, int64_t m,
                  bool withBias, Random &random,
                  const InvocationOptions &options = {});

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_GEMM_REFERENCE_H
