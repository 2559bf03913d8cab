//===- Route.cpp - kernel-gen route ---------------------------------------===//

#include "Build.h"
#include "kernelgen/Model/Config.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {
namespace {

struct RouteOptions {
  RouteProblem given;
  std::vector<CLI::Option *> sizeOptions;
  std::optional<std::string> model;
  int64_t tensorParallel = 1;
};

RouteProblem toProblem(const RouteOptions &options) {
  if (!options.model) {
    requireShape(options.sizeOptions);
    return options.given;
  }
  RouteModel model = readRouteConfig(*options.model, options.tensorParallel);
  for (const std::string &note : model.notes)
    std::cerr << "note: " << note << '\n';
  return model.problem;
}

} // namespace

void addRouteCommand(CLI::App &app) {
  auto options = std::make_shared<RouteOptions>();
  CLI::App &command = addBuildCommand(
      app, "route", "Build the kernel that chooses each token's experts",
      [options](const CompileOptions &compile) {
        return compileProblem(toProblem(*options), compile);
      });
  hideOptions(command,
              {"--tile", "--schedule", "--tuning-db", "--tuning-units"});
  RouteProblem &given = options->given;
  options->sizeOptions = {
      addIntegerOption(command, "--experts", given.experts, "How many experts"),
      addIntegerOption(command, "--topk", given.topK,
                       "Experts for each token")};
  CLI::Option *model = addModelOptions(
      command, options->model, options->tensorParallel, options->sizeOptions);
  for (CLI::Option *option : addRouterOptions(command, given.router))
    option->excludes(model);
}

} // namespace kernelgen
