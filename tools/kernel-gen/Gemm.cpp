//===- Gemm.cpp - kernel-gen gemm -----------------------------------------===//

#include "Build.h"
#include "kernelgen/Support/Error.h"

#include <CLI/CLI.hpp>

namespace kernelgen {
namespace {

struct GemmOptions {
  GemmProblem problem;
  int64_t rows = 0;
  CLI::Option *rowsOption = nullptr;
  std::optional<std::string> outType, inputType;
  LinearInput input;
};

constexpr std::string_view floats = "bf16, fp16 or f32";

GemmProblem toProblem(const GemmOptions &options) {
  GemmProblem problem = options.problem;
  if (options.outType) {
    if (!problem.isInteger())
      badInput("--out-dtype needs --dtype int8");
    problem.outType = parseTypeOption("--out-dtype", *options.outType, floats);
  }
  if (options.inputType) {
    problem.input = options.input;
    problem.input->type =
        parseTypeOption("--input", *options.inputType, floats);
  }
  return problem;
}

} // namespace

void addGemmCommand(CLI::App &app) {
  auto options = std::make_shared<GemmOptions>();
  CLI::App &command =
      addBuildCommand(app, "gemm", "Build out[M,N] = a[M,K] * b[N,K]^T + bias",
                      [options](CompileOptions compile) {
                        if (!options->rowsOption->empty())
                          compile.rows = options->rows;
                        return compileProblem(toProblem(*options), compile);
                      });
  addIntegerOption(command, "--n", options->problem.n, "Rows of b")->required();
  addIntegerOption(command, "--k", options->problem.k, "Columns of a and b")
      ->required();
  options->rowsOption =
      addIntegerOption(command, "--m", options->rows,
                       "Build only the variant for this many rows of a");
  addTypeOption(command, options->problem.type, "bf16, fp16 or int8");
  command.add_option("--out-dtype", options->outType,
                     strCat("With int8, the type of out and bias: ", floats,
                            " (default: bf16)"));
  command.add_flag("--single-scale", options->problem.singleScale,
                   "With int8, b_scale is one number");
  CLI::Option *input = command.add_option(
      "--input", options->inputType,
      strCat("With int8, quantise a from x of this type: ", floats));
  addEnumOption(command, "--act", inputActivationNames,
                options->input.activation,
                "Activate x first; swiglu takes rows of gate, then up")
      ->needs(input);
  addIntegerOption(command, "--rotate", options->input.rotation,
                   "Then rotate each group of 16, 64 or 256 columns")
      ->needs(input);
}

} // namespace kernelgen
