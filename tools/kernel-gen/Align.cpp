//===- Align.cpp - kernel-gen align ---------------------------------------===//

#include "Build.h"

#include <CLI/CLI.hpp>

namespace kernelgen {

void addAlignCommand(CLI::App &app) {
  auto problem = std::make_shared<AlignProblem>();
  CLI::App &command = addBuildCommand(
      app, "align", "Build the kernel that sorts routed slots by expert",
      [problem](const CompileOptions &options) {
        return compileProblem(*problem, options);
      });
  hideOptions(command,
              {"--tile", "--schedule", "--tuning-db", "--tuning-units"});
  addIntegerOption(command, "--experts", problem->experts, "How many experts")
      ->required();
  addIntegerOption(command, "--block", problem->block,
                   "Pad each expert's slots to a multiple of this")
      ->required();
}

} // namespace kernelgen
