//===- Compile.cpp - kernel-gen compile -----------------------------------===//

#include "Build.h"
#include "Overwrite.h"

#include <CLI/CLI.hpp>

namespace kernelgen {

void addCompileCommand(CLI::App &app) {
  auto file = std::make_shared<std::string>();
  CLI::App &command = addBuildCommand(
      app, "compile", "Build a file of problem ops or of tile ops",
      [&app, file](const CompileOptions &options) {
        checkSource(*file, app.get_subcommand("compile")
                               ->get_option("--output")
                               ->as<std::string>());
        return compileFile(*file, options);
      });
  command.add_option("file", *file, "A file in the kg dialect")
      ->type_name("FILE.mlir")
      ->required();
}

} // namespace kernelgen
