//===- Build.h - What the commands that build a bundle share ----*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_KERNEL_GEN_BUILD_H
#define KERNELGEN_TOOLS_KERNEL_GEN_BUILD_H

#include "Options.h"
#include "kernelgen/Driver/Compile.h"

#include <functional>

namespace kernelgen {

/// Adds a subcommand with the options of every build. It calls `compile`,
/// writes the bundle, prints its variants, and verifies it if asked. Under
/// `tune`, the subcommand searches for the problem's schedules instead.
CLI::App &
addBuildCommand(CLI::App &app, const std::string &name, const std::string &help,
                std::function<CompiledBundle(CompileOptions)> compile);

/// Takes options that this kernel has no use for out of --help.
void hideOptions(CLI::App &command, std::initializer_list<const char *> flags);

/// The problem checks the type; `choices` is for messages.
DataType parseTypeOption(std::string_view option, const std::string &text,
                         std::string_view choices);

/// Adds --dtype.
void addTypeOption(CLI::App &command, DataType &type,
                   const std::string &choices = "bf16 or fp16");

/// Adds --model and --tp, which take the place of the `shape` options.
CLI::Option *addModelOptions(CLI::App &command,
                             std::optional<std::string> &model,
                             int64_t &tensorParallel,
                             const std::vector<CLI::Option *> &shape);

bool isGiven(const CLI::App &command, const std::string &flag);

/// Those of --m or --seqlen, which say what a bundle is wanted for.
std::vector<int64_t> wantedSizes(const CLI::App &command);

/// Without --model, each of these must be given.
void requireShape(const std::vector<CLI::Option *> &shape);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_KERNEL_GEN_BUILD_H
