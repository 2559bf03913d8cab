//===- Commands.h - The subcommands of kernel-gen ---------------*- C++ -*-===//
//
// Each function adds one subcommand, whose callback does the work. A callback
// fails by throwing Error, whose kind is the exit status.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TOOLS_COMMANDS_H
#define KERNELGEN_TOOLS_COMMANDS_H

namespace CLI {
class App;
} // namespace CLI

namespace kernelgen {

#define COMMAND(Name) void add##Name##Command(CLI::App &app);
#define COMPILER_COMMAND COMMAND
#include "Commands.def"

/// A command for each operation, which builds it; or under `tune`, tunes it.
void addOperationCommands(CLI::App &app);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_COMMANDS_H
