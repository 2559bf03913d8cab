//===- Operation.cpp - Root-mean-square normalisation ---------------------===//

#include "Operation.h"

namespace kernelgen {
namespace {

About about() {
  return {.name = "rms-norm",
          .summary = "Root-mean-square normalisation of each row",
          .description = R"(
`out = x / sqrt(mean(x²) + eps) * weight`, in f32 and rounded once. With `--residual`,
`residual` becomes `x + residual`, and that sum is normalised as it was rounded. Rows of
up to 16,384 are read once, and longer ones twice.)",
          .size = "rows",
          .kernels = "rms_norm_(few_rows|vectors|elements)",
          .examples =
              {"--cols 4096",
               "--cols 1000|40000 --dtype f32|fp16 --residual --unit-offset"},
          .extremes = {"--cols 1|16384|16392 --residual", "--cols 1048574"}};
}

Signature signature() {
  return {
      read("x", "dtype", {"rows", "cols"}).anyRowStride(),
      read("weight", "dtype", {"cols"}),
      updated("residual", "dtype", {"rows", "cols"})
          .anyRowStride()
          .when("residual"),
      written("out", "dtype", {"rows", "cols"}).anyRowStride().inPlaceOf("x")};
}

} // namespace

const Declaration &declareRmsNorm() {
  static const Declaration declared =
      declare<RmsNormProblem>(about(), signature());
  return declared;
}

} // namespace kernelgen
