//===- Main.cpp - The kernel-gen command ----------------------------------===//

#include "Commands.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

using namespace kernelgen;

namespace {

/// Says more than CLI11 does, which is only that a subcommand is required.
void checkCommandName(CLI::App &app, const std::string &word) {
  std::vector<CLI::App *> commands = app.get_subcommands(nullptr);
  if (!word.starts_with('-') &&
      !std::ranges::count(commands, word, &CLI::App::get_name))
    badInput("there is no command ", quote(word), "; the commands are ",
             commaList(commands, &CLI::App::get_name));
}

void runCommand(int argc, char **argv) {
  CLI::App app("Compiles a model's shapes into GPU kernels, and runs them.",
               "kernel-gen");
  app.set_version_flag("--version", "kernel-gen " KERNELGEN_VERSION);
  app.require_subcommand(1);
#define COMMAND(Name) add##Name##Command(app);
#ifdef KERNELGEN_HAS_COMPILER
  addOperationCommands(app);
#define COMPILER_COMMAND COMMAND
#else
#define COMPILER_COMMAND(Name)
#endif
#include "Commands.def"

  if (argc > 1)
    checkCommandName(app, argv[1]);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    app.exit(request);
  } catch (const CLI::ParseError &error) {
    badInput(error.what(),
             "\nRun with --help for the commands and their options.");
  }
}

/// A reader that has left, as `head` does, is no failure. A full disk is.
void flushOutput() {
  std::cout.flush();
  if (!std::cout && !std::filesystem::is_fifo("/dev/stdout"))
    internalError("cannot write to standard output");
}

int report(ErrorKind kind, std::string_view message) {
  std::cerr << "kernel-gen: error: " << message << '\n';
  return static_cast<int>(kind);
}

} // namespace

int main(int argc, char **argv) {
  // Dying on a closed pipe would skip work and hide the verdict of a check.
  std::signal(SIGPIPE, SIG_IGN);
  try {
    runCommand(argc, argv);
    flushOutput();
    return 0;
  } catch (const Error &error) {
    return report(error.kind(), error.what());
  } catch (const std::bad_alloc &) {
    return report(ErrorKind::Internal, "out of memory");
  } catch (const std::exception &error) {
    return report(ErrorKind::Internal, error.what());
  }
}
