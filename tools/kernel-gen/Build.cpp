//===- Build.cpp - What the commands that build a bundle share ------------===//

#include "Build.h"

#include "Inspect.h"
#include "TunedBuild.h"
#include "Verify.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {
namespace {

void report(const BuildOptions &options) {
  if (!options.verify)
    return inspectBundle(options.folder, options.json);
  if (!options.json) {
    inspectBundle(options.folder);
    std::cout << std::endl;
    return verifyBundle(options.folder, std::cout);
  }
  // Both reports make one document, also when the second is of a failure.
  std::cout << "{\"bundle\": ";
  inspectBundle(options.folder, true);
  std::cout << ", \"verify\": ";
  try {
    verifyBundle(options.folder, std::cout, true);
  } catch (const Error &error) {
    std::cout << (error.kind() == ErrorKind::CheckFailed ? "}\n" : "null}\n");
    throw;
  }
  std::cout << "}\n";
}

} // namespace

CompileOptions toCompileOptions(const BuildOptions &given) {
  CompileOptions options = given.compile;
  for (const std::string &arch : given.archs)
    options.targets.push_back(Target::parse(CLI::detail::trim_copy(arch)));
  if (given.tile)
    options.schedule = "tile=" + *given.tile;
  options.hoistDescriptors = !given.noHoist;
  options.pinSgprs = !given.noPin;
  options.emitMlir = std::ranges::count(given.listings, "mlir");
  options.emitLlvm = std::ranges::count(given.listings, "llvm");
  options.emitIsa = std::ranges::count(given.listings, "isa");
  return options;
}

void addBuildOptions(CLI::App &command, BuildOptions &options) {
  auto addList = [&](const std::string &flag, std::vector<std::string> &list,
                     const std::string &text) {
    return command.add_option(flag, list, text)
        ->type_name("LIST")
        ->delimiter(',')
        ->allow_extra_args(false);
  };
  addList("--arch", options.archs,
          "Targets: " + commaList(allChips(), &Chip::name));
  command.add_option("-o,--output", options.folder, "The bundle's folder")
      ->type_name("DIR")
      ->required();
  CLI::Option *tile =
      command.add_option("--tile", options.tile, "Build only this tile")
          ->type_name("MxNxK");
  command
      .add_option("--schedule", options.compile.schedule,
                  "Build only this schedule, such as "
                  "tile=128x128x64,waves=2x2,slots=1")
      ->excludes(tile);
  addTuningOptions(command, options.compile);
  addList("--emit", options.listings,
          "Also write these listings beside each code object")
      ->check(CLI::IsMember({"mlir", "llvm", "isa"}));
  command.add_flag("--verify", options.verify,
                   "Run every variant against the reference");
  command.add_flag("--no-hoist-descriptors", options.noHoist,
                   "Build TDM descriptors inside the loop");
  command.add_flag("--no-pin-sgprs", options.noPin,
                   "Leave it to LLVM where descriptors live");
  addIntegerOption(command, "--code-object-version",
                   options.compile.codeObjectVersion, "4, 5 or 6 (default: 5)");
  command.add_flag("--json", options.json, "Print the report as JSON");
}

CLI::App &
addBuildCommand(CLI::App &app, const std::string &name, const std::string &help,
                std::function<CompiledBundle(CompileOptions)> compile) {
  auto options = std::make_shared<BuildOptions>();
  CLI::App &command = *app.add_subcommand(name, help);
  addBuildOptions(command, *options);
  command.callback([options, compile = std::move(compile)] {
    checkBundleDestination(options->folder);
    CompiledBundle bundle = compile(toCompileOptions(*options));
    if (options->verify && bundle.manifest.problem.empty())
      badInput("--verify has no reference for kernels of your own; build "
               "without it, then run verify with --inputs and --expected");
    writeBundle(std::move(bundle.manifest), bundle.files, options->folder);
    report(*options);
  });
  return command;
}

void hideOptions(CLI::App &command, std::initializer_list<const char *> flags) {
  for (const char *flag : flags)
    if (CLI::Option *option = command.get_option_no_throw(flag))
      option->group("");
}

} // namespace kernelgen
