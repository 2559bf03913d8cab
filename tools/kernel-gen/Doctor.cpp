//===- Doctor.cpp - kernel-gen doctor -------------------------------------===//

#include "kernelgen/Doctor/Doctor.h"
#include "Measuring.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {

void addDoctorCommand(CLI::App &app) {
  auto options = std::make_shared<DoctorOptions>(
      DoctorOptions{.version = app.version(), .estimator = estimateLaunch});
  CLI::App &command = *app.add_subcommand(
      "doctor", "Check and time everything on this machine's GPU");
  command
      .add_option("--only", options->only,
                  "Only checks whose names start so; may be repeated")
      ->type_name("TEXT")
      ->allow_extra_args(false);
  addPositiveOption(command, "--budget", options->budget,
                    "Seconds for all checks (default: 300)");
  addPositiveOption(command, "--timeout", options->timeout,
                    "Seconds after which a check has hung (default: 30)");
  command.callback([options] { runDoctor(*options, std::cout); });
}

} // namespace kernelgen
