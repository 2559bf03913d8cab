//===- Operation.cpp - Root-mean-square normalisation ---------------------===//

#include "Operation.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

About about() {
  return {.name = "rms-norm",
          .summary = "Root-mean-square normalisation of each row",
          .description = R"(
`out = x / sqrt(mean(x²) + eps) * weight`, in f32 and rounded once. With `--residual`,
`residual` becomes `x + residual`, and that sum is normalised as it was rounded. Rows of
up to 16,384 are read once, and longer ones twice.

With `--quantise`, the rounded result is [quantised](formats.md#quantising-activations) as a
`gemm` of those `--weights` would do it, which then takes it with `--quantised`.)",
          .size = "rows",
          .kernels = "rms_norm_(few_rows|vectors|elements)",
          .examples =
              {"--cols 4096",
               "--cols 1000|40000 --dtype f32|fp16 --residual --unit-offset",
               "--cols 384 --residual --quantise fp8_block"},
          .extremes = {"--cols 1|16384|16392 --residual", "--cols 1048574",
                       "--cols 40000 --residual --quantise int8"}};
}

Signature signature() {
  return {read("x", "dtype", {"rows", "cols"}).anyRowStride(),
          read("weight", "dtype", {"cols"}),
          updated("residual", "dtype", {"rows", "cols"})
              .anyRowStride()
              .when("residual"),
          written("out", "dtype", {"rows", "cols"})
              .anyRowStride()
              .inPlaceOf("x")
              .when("quantises == 0"),
          read("input_scale", "f32", {"1"}, "The next layer's")
              .when("quantises && static"),
          written("out_codes", "codes", {"rows", "cols"}).when("quantises"),
          written("out_scales", "scales", {"rows", "scale_cols"})
              .when("quantises && static == 0")};
}

} // namespace

const Declaration &declareRmsNorm() {
  static const Declaration declared =
      declare<RmsNormProblem>(about(), signature());
  return declared;
}

void RmsNormProblem::addQuantise(Parameters &list) {
  std::vector<std::string> names{"none"};
  for (const FormatSpec &spec : allFormats())
    if (spec.canStoreActivations())
      names.emplace_back(spec.name);
  Parameter &parameter =
      list.word("quantise", quantise, names,
                "Give the activations that a gemm of these weights multiplies")
          .onlyWith("--dtype bf16 or fp16",
                    [this] { return bytesOf(type) == 2; })
          .addedLater();
  parameter.get = [this] {
    return std::string(quantises() ? nameOf(quantise) : "none");
  };
  parameter.set = [this](const Setting &word) {
    quantise = parseFormat(textOf(word)).value_or(Format::Plain);
  };
}

void RmsNormProblem::check() const {
  if (!quantises())
    return;
  if (cols % rowGranule != 0)
    badInput("cols is ", cols, "; to quantise, it must be a multiple of ",
             rowGranule);
  checkDepth("cols", cols, specOf(quantise));
}

Settings RmsNormProblem::derived() const {
  const FormatSpec &spec = specOf(quantise);
  return {{"quantises", quantises()},
          {"static", spec.activations.scaling == Scaling::Static},
          {"codes", std::string(nameOf(spec.storedType(type)))},
          {"scales", std::string(nameOf(spec.activations.scaleType(type)))},
          {"scale_cols", spec.activations.scaleCols(cols)}};
}

} // namespace kernelgen
