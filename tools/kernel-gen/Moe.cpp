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
  const CLI::App *command = nullptr;
  int64_t tensorParallel = 1, layer = 0;

  template <typename Value>
  std::optional<Value> ifGiven(const std::string &flag, Value value) const {
    return isGiven(*command, flag) ? std::optional(value) : std::nullopt;
  }
};

std::string listFormats() { return commaList(allFormats(), &FormatSpec::name); }

MoeProblem fromModel(const MoeOptions &options, std::optional<Format> format) {
  const MoeProblem &given = options.given;
  MoeModel model = readMoeConfig(
      *options.model, options.tensorParallel,
      {format, options.ifGiven("--shared-experts", given.sharedExperts),
       options.ifGiven("--dtype", given.type),
       options.ifGiven("--act", given.activation),
       options.ifGiven("--layer", options.layer)});
  for (const std::string &note : model.notes)
    std::cerr << "note: " << note << '\n';
  model.problem.combine = given.combine;
  model.problem.localExperts = given.localExperts;
  return model.problem;
}

MoeProblem toProblem(const MoeOptions &options) {
  // The layer's type is another name for plain, and the model may give it.
  std::string weights =
      CLI::detail::to_lower(options.weights.value_or("plain"));
  MoeProblem problem = options.given;
  problem.format = parseFormat(weights).value_or(Format::Plain);
  if (options.model)
    problem = fromModel(options, options.ifGiven("--weights", problem.format));
  else
    requireShape(options.sizeOptions);
  if (options.weights && !parseFormat(weights) &&
      parseDataType(weights) != problem.type)
    badInput("--weights is ", quote(*options.weights),
             "; it must be the layer's --dtype, ", nameOf(problem.type),
             ", or one of ", listFormats());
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
  options->command = &command;
  MoeProblem &given = options->given;
  options->sizeOptions = {
      addIntegerOption(command, "--hidden", given.hidden, "The model's width"),
      addIntegerOption(command, "--inter", given.inter, "An expert's width"),
      addIntegerOption(command, "--experts", given.experts, "How many experts"),
      addIntegerOption(command, "--topk", given.topK,
                       "Experts for each token")};
  CLI::Option *model = addModelOptions(
      command, options->model, options->tensorParallel, options->sizeOptions);
  addIntegerOption(command, "--layer", options->layer,
                   "Which of the model's layers, if they are quantised "
                   "differently")
      ->needs(model);
  addTypeOption(command, given.type);
  command
      .add_option("--weights", options->weights,
                  listFormats() + " (default: the model's, or plain)")
      ->type_name("FORMAT");
  for (CLI::Option *option : addVariantOptions(command, given))
    option->excludes(model);
  addIntegerOption(
      command, "--shared-experts", given.sharedExperts,
      "Experts that take every token (default: the model's, or 0)");
  addIntegerOption(command, "--local-experts", given.localExperts,
                   "The weights hold only this many, placed by expert_map")
      ->check(CLI::Range(int64_t{1}, maxExperts).description(""));
  addEnumOption(command, "--act", activationNames, given.activation,
                "The gate's activation (default: the model's, or silu)");
  addEnumOption(command, "--combine", combineNames, given.combine,
                "How a token's slots are summed; only reduce, the default, "
                "gives the same bits on every run");
}

} // namespace kernelgen
