//===- Moe.cpp - kernel-gen moe -------------------------------------------===//

#include "Build.h"
#include "kernelgen/Model/Config.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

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
    for (const CLI::Option *option : options.sizeOptions)
      if (option->empty())
        badInput(option->get_name(), " is missing; give --model, or all of "
                                     "--hidden, --inter, --experts and --topk");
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
  CLI::Option *model =
      command
          .add_option("--model", options->model,
                      "Take the sizes from a Hugging Face config.json")
          ->type_name("FILE");
  addIntegerOption(command, "--tp", options->tensorParallel,
                   "Split each expert over this many ranks (default: 1)")
      ->needs(model);
  options->sizeOptions = {
      addIntegerOption(command, "--hidden", given.hidden, "The model's width"),
      addIntegerOption(command, "--inter", given.inter, "An expert's width"),
      addIntegerOption(command, "--experts", given.experts, "How many experts"),
      addIntegerOption(command, "--topk", given.topK,
                       "Experts for each token")};
  for (CLI::Option *option : options->sizeOptions)
    option->excludes(model);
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
