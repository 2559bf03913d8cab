//===- Moe.cpp - kernel-gen moe -------------------------------------------===//

#include "Build.h"
#include "kernelgen/Model/Config.h"

#include <CLI/CLI.hpp>

namespace kernelgen {
namespace {

struct MoeOptions {
  MoeProblem given;
  std::vector<CLI::Option *> sizeOptions;
  std::optional<std::string> model, activation;
  std::string combine = "reduce";
  int64_t tensorParallel = 1;
};

MoeProblem toProblem(const MoeOptions &options) {
  MoeProblem problem = options.given;
  if (options.model) {
    problem = readMoeConfig(*options.model, options.tensorParallel);
    problem.type = options.given.type;
  } else {
    requireShape(options.sizeOptions);
  }
  if (options.activation)
    problem.activation = *parseActivation(*options.activation);
  problem.combine = *parseCombine(options.combine);
  return problem;
}

} // namespace

void addMoeCommand(CLI::App &app) {
  auto options = std::make_shared<MoeOptions>();
  CLI::App &command = addBuildCommand(
      app, "moe", "Build the experts of a mixture-of-experts layer",
      [options](const CompileOptions &compile) {
        return compileProblem(toProblem(*options), compile);
      });
  MoeProblem &given = options->given;
  options->sizeOptions = {
      addIntegerOption(command, "--hidden", given.hidden, "The model's width"),
      addIntegerOption(command, "--inter", given.inter, "An expert's width"),
      addIntegerOption(command, "--experts", given.experts, "How many experts"),
      addIntegerOption(command, "--topk", given.topK,
                       "Experts for each token")};
  addModelOptions(command, options->model, options->tensorParallel,
                  options->sizeOptions);
  addTypeOption(command, given.type);
  command
      .add_option("--act", options->activation,
                  "The gate's activation (default: the model's, or silu)")
      ->transform(
          CLI::IsMember({"silu", "gelu", "gelu_tanh"}, CLI::ignore_case));
  command
      .add_option("--combine", options->combine,
                  "How a token's slots are summed; only reduce, the default, "
                  "gives the same bits on every run")
      ->transform(CLI::IsMember({"reduce", "atomic"}, CLI::ignore_case));
}

} // namespace kernelgen
