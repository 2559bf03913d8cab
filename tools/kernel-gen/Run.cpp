//===- Run.cpp - kernel-gen run -------------------------------------------===//

#include "Counts.h"
#include "Devices.h"
#include "Options.h"
#include "Overwrite.h"
#include "kernelgen/Runtime/Invocation.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <iostream>

namespace kernelgen {
namespace {

struct RunOptions {
  std::string folder, inputs, outputs, arch, device;
  Placements places;
  std::vector<std::string> scalars;
  bool counts = false, noPack = false;
};

CallScalars readScalars(const Dispatcher &dispatcher,
                        std::span<const std::string> given) {
  CallScalars scalars;
  for (std::string_view text : given) {
    size_t split = std::min(text.find('='), text.size() - 1);
    double value = 0;
    auto [stop, error] =
        std::from_chars(text.begin() + split + 1, text.end(), value);
    if (error != std::errc() || stop != text.end())
      badInput("--scalar is ", quote(text), "; it must be NAME=NUMBER");
    dispatcher.give(scalars, text.substr(0, split), value);
  }
  return scalars;
}

void run(const RunOptions &options) {
  Bundle bundle = Bundle::open(options.folder);
  std::string deviceName = options.device;
  if (deviceName.empty() && !options.places.empty())
    deviceName = emulatorName;
  const TargetSpec &target = chooseTarget(bundle, options.arch, deviceName);
  deviceName = chooseDevice(target, deviceName);
  TensorFile inputs = openInputs(options.inputs, bundle.manifest());
  std::vector sources = bundleFiles(bundle.manifest(), options.folder);
  sources.emplace_back(options.inputs);
  checkOutputs(options.outputs, sources);

  EmulatorStatistics statistics;
  std::unique_ptr<Device> device =
      openDevice(deviceName, 0, &statistics, /*checksWorkgroups=*/false);
  Program program(bundle, target, *device);
  Invocation call(
      program, inputs,
      {.places = options.places,
       .pack = !options.noPack,
       .scalars = readScalars(program.dispatcher(), options.scalars)});
  call.run();

  std::vector<std::vector<std::byte>> contents;
  StoredTensors outputs;
  for (const TensorSpec *tensor : call.outputs()) {
    contents.push_back(call.buffer(tensor->name).readAll<std::byte>());
    outputs[tensor->name] = {storedName(tensor->type),
                             shapeOf(*tensor, call.sizes()), contents.back()};
  }
  writeTensorFile(options.outputs, outputs);
  std::cerr << "Ran plan " << call.plan().name << " for " << target.arch
            << " on " << deviceName << " with " << call.sizes().str() << ".\n";
  if (options.counts)
    printCounts(std::cout, statistics);
}

} // namespace

void addRunCommand(CLI::App &app) {
  auto options = std::make_shared<RunOptions>();
  CLI::App &command =
      *app.add_subcommand("run", "Run a bundle on a safetensors file");
  command.add_option("bundle", options->folder, "The bundle's folder")
      ->type_name("DIR")
      ->required();
  command
      .add_option("--inputs", options->inputs,
                  "The input tensors; their shapes choose the plan")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--outputs", options->outputs,
                  "Where to write the output tensors")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--arch", options->arch,
                  "The target, where the bundle has several")
      ->type_name("NAME");
  command.add_flag(
      "--no-pack", options->noPack,
      "Leave the weights plain, even where a plan wants them packed");
  command
      .add_option("--scalar", options->scalars,
                  "A scalar of the call, in place of the bundle's default")
      ->type_name("NAME=X")
      ->allow_extra_args(false);
  addDeviceOption(command, options->device);
  addPlaceOption(command, options->places);
  addCountsOption(command, options->counts);
  command.callback([options] { run(*options); });
}

} // namespace kernelgen
