//===- Gemm.cpp - kernel-gen gemm -----------------------------------------===//

#include "Build.h"

#include <CLI/CLI.hpp>

namespace kernelgen {
namespace {

struct GemmOptions {
  GemmProblem problem;
  int64_t rows = 0;
  CLI::Option *rowsOption = nullptr;
};

} // namespace

void addGemmCommand(CLI::App &app) {
  auto options = std::make_shared<GemmOptions>();
  CLI::App &command =
      addBuildCommand(app, "gemm", "Build out[M,N] = a[M,K] * b[N,K]^T + bias",
                      [options](CompileOptions compile) {
                        if (!options->rowsOption->empty())
                          compile.rows = options->rows;
                        return compileProblem(options->problem, compile);
                      });
  addIntegerOption(command, "--n", options->problem.n, "Rows of b")->required();
  addIntegerOption(command, "--k", options->problem.k, "Columns of a and b")
      ->required();
  options->rowsOption =
      addIntegerOption(command, "--m", options->rows,
                       "Build only the variant for this many rows of a");
  addTypeOption(command, options->problem.type);
}

} // namespace kernelgen
