//===- Build.h - What the commands that build a bundle share ----*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_KERNEL_GEN_BUILD_H
#define KERNELGEN_TOOLS_KERNEL_GEN_BUILD_H

#include "Options.h"
#include "kernelgen/Driver/Compile.h"

#include <functional>

namespace kernelgen {

/// What every build is told.
struct BuildOptions {
  std::string folder;
  std::vector<std::string> archs, listings;
  std::optional<std::string> tile;
  bool noHoist = false, noPin = false, verify = false, json = false;
  CompileOptions compile;
};

void addBuildOptions(CLI::App &command, BuildOptions &options);
CompileOptions toCompileOptions(const BuildOptions &given);

/// Adds a subcommand with the options of every build. It calls `compile`,
/// writes the bundle, prints its variants, and verifies it if asked.
CLI::App &
addBuildCommand(CLI::App &app, const std::string &name, const std::string &help,
                std::function<CompiledBundle(CompileOptions)> compile);

/// Takes options that this kernel has no use for out of --help.
void hideOptions(CLI::App &command, std::initializer_list<const char *> flags);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_KERNEL_GEN_BUILD_H
