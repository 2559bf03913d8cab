//===- Moe.cpp - kernel-gen moe -------------------------------------------===//

#include "Build.h"
#include "kernelgen/Model/Config.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {
namespace {

struct MoeOptions {
  MoeProblem given;
  std::vector<CLI::Option *> sizeOptions;
  std::optional<std::string> model, weights;
  CLI::Option *sharedOption = nullptr, *activationOption = nullptr;
  int64_t tensorParallel = 1;
};

std::string listFormats() { return commaList(allFormats(), &FormatSpec::name); }

Format parseWeights(const std::string &text, DataType type) {
  std::string name = CLI::detail::to_lower(text);
  if (std::optional<Format> format = parseFormat(name))
    return *format;
  if (parseDataType(name) == type)
    return Format::Plain;
  badInput("--weights is ", quote(text), "; it must be the layer's --dtype, ",
           nameOf(type), ", or one of ", listFormats());
}

MoeProblem toProblem(const MoeOptions &options) {
  MoeProblem problem = options.given;
  MoeOverrides overrides;
  if (options.weights)
    overrides.format = parseWeights(*options.weights, problem.type);
  if (!options.sharedOption->empty())
    overrides.sharedExperts = problem.sharedExperts;
  if (options.model) {
    MoeModel model =
        readMoeConfig(*options.model, options.tensorParallel, overrides);
    for (const std::string &note : model.notes)
      std::cerr << "note: " << note << '\n';
    problem = model.problem;
    problem.type = options.given.type;
    problem.localExperts = options.given.localExperts;
  } else {
    requireShape(options.sizeOptions);
    problem.format = overrides.format.value_or(Format::Plain);
  }
  if (*options.activationOption) {
    problem.activation = options.given.activation;
    // It replaces the whole of a model's activation, clamp and all.
    problem.swigluLimit = options.given.swigluLimit;
  }
  problem.combine = options.given.combine;
  return problem;
}

/// What a model's config says for itself.
std::vector<CLI::Option *> addVariantOptions(CLI::App &command,
                                             MoeProblem &given) {
  std::vector<CLI::Option *> options = addRouterOptions(command, given.router);
  options.insert(
      options.end(),
      {command.add_flag("--biases", given.biases, "Take w1_bias and w2_bias"),
       command.add_flag("--interleaved", given.interleaved,
                        "Rows of gate and up alternate in w1"),
       command
           .add_option("--swiglu-limit", given.swigluLimit,
                       "Use gpt-oss's activation, clamped at this")
           ->check(CLI::PositiveNumber.description(""))
           ->type_name("X"),
       command.add_flag("--weight-on-input", given.weightOnInput,
                        "The routing weight multiplies an expert's input")});
  return options;
}

} // namespace

void addMoeCommand(CLI::App &app) {
  auto options = std::make_shared<MoeOptions>();
  CLI::App &command =
      addBuildCommand(app, "moe", "Build a mixture-of-experts layer",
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
  CLI::Option *model = addModelOptions(
      command, options->model, options->tensorParallel, options->sizeOptions);
  addTypeOption(command, given.type);
  command
      .add_option("--weights", options->weights,
                  listFormats() + " (default: the model's, or plain)")
      ->type_name("FORMAT");
  for (CLI::Option *option : addVariantOptions(command, given))
    option->excludes(model);
  options->sharedOption = addIntegerOption(
      command, "--shared-experts", given.sharedExperts,
      "Experts that take every token (default: the model's, or 0)");
  addIntegerOption(command, "--local-experts", given.localExperts,
                   "The weights hold only this many, placed by expert_map")
      ->check(CLI::Range(int64_t{1}, maxExperts).description(""));
  options->activationOption =
      addEnumOption(command, "--act", activationNames, given.activation,
                    "The gate's activation (default: the model's, or silu)");
  addEnumOption(command, "--combine", combineNames, given.combine,
                "How a token's slots are summed; only reduce, the default, "
                "gives the same bits on every run");
}

} // namespace kernelgen
