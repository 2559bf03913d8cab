//===- Operation.cpp - A dense matrix product -----------------------------===//

#include "Operation.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

About about() {
  return {
      .name = "gemm",
      .summary = "A dense matrix product",
      .description = R"(
`out = a · bᵀ + bias`. `--dtype int8` builds an [INT8 linear layer](formats.md#int8-linear-layers),
whose sum is exact: `out = fma(sum * a_scale, b_scale, bias)` in f32.)",
      .size = "m",
      .kernels = R"(gemm_([0-9]+x[0-9]+x[0-9]+|input))",
      .examples = {"--n 1024 --k 1024",
                   ("--dtype int8 --n 128 --k 5376|33024 --m 1 --input bf16 "
                    "--act swiglu --rotate 256"),
                   "--n 77 --k 360 --dtype fp16 --tile 64x128x64"},
      .extremes = {"--n 1 --k 8"},
      .scheduleFields = {"tile", "waves", "slots", "band", "ahead", "atom",
                         "persistent", "split", "cluster"}};
}

Signature signature() {
  return {read("x", "input", {"m", "input_cols"}).when("quantises"),
          read("a", "dtype", {"m", "k"}).when("quantises == 0"),
          read("a_scale", "f32", {"m"}).when("integer && quantises == 0"),
          read("b", "dtype", {"n", "k"}),
          read("b_scale", "f32", {"scales"}).when("integer"),
          read("bias", "result", {"n"}).optional(),
          written("out", "result", {"m", "n"})};
}

} // namespace

const Declaration &declareGemm() {
  static const Declaration declared =
      declare<GemmProblem>(about(), signature());
  return declared;
}

Settings GemmProblem::derived() const {
  return {{"integer", isInteger()},
          {"quantises", input.has_value()},
          {"input_cols", inputCols()},
          {"scales", singleScale ? 1 : n},
          {"result", std::string(nameOf(resultType()))}};
}

void GemmProblem::check() const {
  checkDepth("k", k, specOf(format()));
  if (rotation != 0 && k % rotation != 0)
    badInput("k is ", k, "; it must be a multiple of the rotation's group, ",
             rotation);
}

} // namespace kernelgen
