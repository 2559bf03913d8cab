//===- Operation.cpp - Softmax along each row -----------------------------===//

#include "Operation.h"

namespace kernelgen {
namespace {

About about() {
  return {.name = "softmax",
          .summary = "Softmax along each row",
          .description = R"(
A row of only −∞ gives zeros. Rows of up to 32,768 are read once, and longer ones
twice.)",
          .size = "rows",
          .kernels = "softmax_(vectors|elements)",
          .examples = {"--cols 1000|131072 --dtype f32|bf16"},
          .extremes = {"--cols 1|4096|1048576 --dtype fp16"}};
}

Signature signature() {
  return {
      read("x", "dtype", {"rows", "cols"}).anyRowStride(),
      written("out", "dtype", {"rows", "cols"}).anyRowStride().inPlaceOf("x")};
}

} // namespace

const Declaration &declareSoftmax() {
  static const Declaration declared =
      declare<SoftmaxProblem>(about(), signature());
  return declared;
}

} // namespace kernelgen
