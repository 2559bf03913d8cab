//===- Softmax.cpp - kernel-gen softmax -----------------------------------===//

#include "Build.h"

#include <CLI/CLI.hpp>

namespace kernelgen {

void addSoftmaxCommand(CLI::App &app) {
  auto problem = std::make_shared<SoftmaxProblem>();
  CLI::App &command =
      addBuildCommand(app, "softmax", "Build a softmax along each row",
                      [problem](const CompileOptions &options) {
                        return compileProblem(*problem, options);
                      });
  hideOptions(command, {"--tile", "--schedule"});
  addIntegerOption(command, "--cols", problem->cols, "Elements in a row")
      ->required();
  addTypeOption(command, problem->type, "f32, bf16 or fp16");
}

} // namespace kernelgen
