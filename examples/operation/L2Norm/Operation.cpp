//===- Operation.cpp - Rows of a given length -----------------------------===//

#include "Operation.h"

namespace kernelgen {

const Declaration &declareL2Norm() {
  static const Declaration declared = declare<L2NormProblem>(
      {.name = "l2-norm",
       .summary = "Scales each row to a length",
       .description = "`out = x * length / |x|`. A row of zeros stays so.",
       .size = "rows",
       .kernels = "l2_norm_",
       .examples = {"--cols 128|5000"},
       .extremes = {"--cols 1|1048576"}},
      {read("x", "dtype", {"rows", "cols"}).anyRowStride(),
       written("out", "dtype", {"rows", "cols"}).anyRowStride()});
  return declared;
}

} // namespace kernelgen
