//===- Operation.cpp - Steps on single elements ---------------------------===//

#include "Operation.h"

namespace kernelgen {

const Declaration &declareElementwise() {
  std::vector<std::string> rows{"rows", "cols"};
  static const Declaration declared = declare<ElementwiseProblem>(
      {.name = "elementwise",
       .summary = "A scale, a cap, a gate and a sum, on each element",
       .description = R"(
`out = cap(scale · x) · sigmoid(gate) + residual`, in f32 and rounded once. These are the
steps that some families put between the other kernels.)",
       .size = "rows",
       .kernels = "elementwise_",
       .examples = {"--cols 300 --scale 0.5 --softcap 3 --residual",
                    "--cols 4096 --gate --row-gate"},
       .extremes = {"--cols 1|262144 --softcap 30"}},
      {read("x", "dtype", rows).anyRowStride(),
       read("gate", "dtype", rows).anyRowStride().when("gate"),
       read("row_gate", "dtype", {"rows"}).when("row_gate"),
       read("residual", "dtype", rows).anyRowStride().when("residual"),
       written("out", "dtype", rows).anyRowStride().inPlaceOf("x")});
  return declared;
}

} // namespace kernelgen
