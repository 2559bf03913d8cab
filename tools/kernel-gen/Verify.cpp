//===- Verify.cpp - kernel-gen verify -------------------------------------===//

#include "Verify.h"

#include "Commands.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Support/Error.h"

#include <CLI/CLI.hpp>

namespace kernelgen {

void verifyBundle(const std::filesystem::path &folder, bool json) {
  Bundle::open(folder);
  internalError("the bundle is intact, but this build has no device to run it");
}

void addVerifyCommand(CLI::App &app) {
  auto folder = std::make_shared<std::string>();
  CLI::App *command =
      app.add_subcommand("verify", "Check a bundle against the reference");
  command->add_option("bundle", *folder, "The bundle's folder")->required();
  command->callback([folder] { verifyBundle(*folder); });
}

} // namespace kernelgen
