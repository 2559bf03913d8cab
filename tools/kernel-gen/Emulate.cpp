//===- Emulate.cpp - kernel-gen emulate -----------------------------------===//

#include "Counts.h"
#include "Inspect.h"
#include "Options.h"
#include "Overwrite.h"
#include "kernelgen/CodeObject/CodeObject.h"
#include "kernelgen/CodeObject/Summary.h"
#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Runtime/TensorFile.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <bit>
#include <charconv>
#include <cstring>
#include <iostream>
#include <nlohmann/json.hpp>

namespace kernelgen {
namespace {

using Addresses = std::map<std::string, DeviceAddress>;

struct EmulateOptions {
  std::string file, kernel, grid, block, inputs, outputs;
  std::vector<std::string> arguments;
  Addresses places;
  int64_t ldsBytes = 0;
  int64_t seed = 0;
  int64_t budget = static_cast<int64_t>(EmulatorOptions().instructionBudget);
  bool json = false;
  bool counts = false;
  bool allowsRaces = false;
};

void warn(const std::string &warning) {
  std::cerr << "kernel-gen: warning: " << warning << '\n';
}

int64_t checkRange(std::string_view what, int64_t value, int64_t least,
                   int64_t most) {
  if (value < least || value > most)
    badInput(what, " is ", value, "; it must be from ", least, " to ", most);
  return value;
}

std::array<uint32_t, 3> parseExtents(const std::string &option,
                                     std::string_view text) {
  std::array<uint32_t, 3> extents{1, 1, 1};
  std::string what = "an extent of " + option;
  std::string_view rest = text;
  for (uint32_t &extent : extents) {
    size_t comma = rest.find(',');
    extent = checkRange(what, parseInteger(what, rest.substr(0, comma)), 1,
                        UINT32_MAX);
    if (comma == std::string_view::npos)
      return extents;
    rest.remove_prefix(comma + 1);
  }
  badInput(option, " is ", quote(text), "; it must be X, X,Y or X,Y,Z");
}

float parseFloat(std::string_view what, std::string_view text) {
  float value = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end())
    badInput(what, " is ", quote(text), "; it must be a number that f32 holds");
  return value;
}

struct ArgumentValue {
  uint64_t bits;
  uint32_t bytes;
};

ArgumentValue parseArgument(std::string_view text, const TensorFile &inputs,
                            const Addresses &addresses) {
  std::string_view kind = text.substr(0, 4), value = text.substr(kind.size());
  std::string what = strCat("the value of --arg ", printable(text, 60));
  if (text == "ptr:null")
    return {0, 8};
  if (kind == "ptr:") {
    inputs.at(value);
    return {addresses.at(std::string(value)), 8};
  }
  if (kind == "i64:")
    return {static_cast<uint64_t>(parseInteger(what, value)), 8};
  if (kind == "i32:")
    return {static_cast<uint32_t>(checkRange(what, parseInteger(what, value),
                                             INT32_MIN, UINT32_MAX)),
            4};
  if (kind == "f32:")
    return {std::bit_cast<uint32_t>(parseFloat(what, value)), 4};
  badInput("--arg is ", quote(text),
           "; it must be ptr:TENSOR, ptr:null, i32:N, i64:N or f32:X");
}

/// Each value goes at its natural alignment, unless the kernel packs it closer.
/// Values may split or join the kernel's arguments, except for its pointers.
std::vector<std::byte> packArguments(const KernelCode &kernel,
                                     std::span<const ArgumentValue> values) {
  std::vector<KernelArgument> declared = kernel.metadata.arguments;
  std::erase_if(declared, std::mem_fn(&KernelArgument::isHidden));
  auto isPointer = [](const KernelArgument &argument) {
    return argument.kind == "global_buffer";
  };
  std::vector<std::byte> packed;
  bool fits = true;
  for (auto [bits, bytes] : values) {
    size_t at = packed.size();
    if (std::ranges::none_of(declared, [&](const KernelArgument &argument) {
          return argument.offset == at && argument.size == bytes;
        }))
      at = (at + bytes - 1) / bytes * bytes;
    packed.resize(at + bytes);
    std::memcpy(&packed[at], &bits, bytes);
    for (const KernelArgument &argument : declared)
      if (isPointer(argument) && argument.offset < at + bytes &&
          at < argument.offset + argument.size)
        fits &= argument.offset == at && argument.size == bytes;
  }
  size_t end =
      declared.empty() ? 0 : declared.back().offset + declared.back().size;
  if (declared.empty())
    return packed;
  std::string mismatch = strCat(
      "the ", values.size(), " values of --arg do not match kernel ",
      kernel.name, ", which takes ", declared.size(), ": ",
      commaList(declared, [&](const KernelArgument &argument) {
        return isPointer(argument) ? "ptr" : strCat(argument.size, " bytes");
      }));
  if (!fits || packed.size() < end || packed.size() >= end + 8)
    badInput(mismatch);
  // Structs, and the padded slots of hand-written kernels, have to be split.
  if (std::ranges::all_of(declared,
                          [](const KernelArgument &argument) {
                            return argument.size == 4 || argument.size == 8;
                          }) &&
      !std::ranges::equal(values, declared, {}, &ArgumentValue::bytes,
                          &KernelArgument::size))
    warn(mismatch + "; their bytes are passed as they lie");
  return packed;
}

void checkBlock(const KernelCode &kernel, std::span<const uint32_t> block) {
  const std::vector<uint32_t> &required = kernel.metadata.requiredBlock;
  if (!required.empty() && !std::ranges::equal(required, block))
    badInput("--block is ", commaList(block), ", but kernel ", kernel.name,
             " was compiled for ", commaList(required));
}

Addresses upload(Device &device, const TensorFile &inputs,
                 const Addresses &places) {
  Addresses addresses;
  // Placed tensors go first, so that the others keep out of their way.
  for (const auto &[name, place] : places)
    addresses[name] = device.allocate(name, inputs.at(name).data.size(), place);
  for (const auto &[name, tensor] : inputs.tensors()) {
    if (!addresses.contains(name))
      addresses[name] = device.allocate(name, tensor.data.size(), std::nullopt);
    device.write(addresses[name], tensor.data);
  }
  return addresses;
}

void download(Device &device, StoredTensors tensors, const Addresses &addresses,
              const std::string &path) {
  std::vector<std::vector<std::byte>> contents;
  for (auto &[name, tensor] : tensors) {
    device.read(addresses.at(name), contents.emplace_back(tensor.data.size()));
    device.free(addresses.at(name));
    tensor.data = contents.back();
  }
  writeTensorFile(path, tensors);
}

void emulate(const EmulateOptions &options) {
  LaunchShape shape{parseExtents("--grid", options.grid),
                    parseExtents("--block", options.block)};
  shape.dynamicLdsBytes = checkRange("--lds", options.ldsBytes, 0, INT32_MAX);
  EmulatorStatistics statistics;
  std::unique_ptr<Device> device =
      createEmulator({.seed = static_cast<uint64_t>(options.seed),
                      .instructionBudget = static_cast<uint64_t>(
                          checkRange("--budget", options.budget, 1, INT64_MAX)),
                      .statistics = &statistics,
                      .warn = warn,
                      .allowsRaces = options.allowsRaces});

  MappedFile file(options.file);
  CodeObject object = CodeObject::read(file.bytes(), options.file);
  std::unique_ptr<DeviceKernel> kernel =
      device->loadKernel(file.bytes(), options.kernel);
  TensorFile inputs(options.inputs);
  checkOutputs(options.outputs, {options.inputs, options.file});

  Addresses addresses = upload(*device, inputs, options.places);
  std::vector<ArgumentValue> values;
  values.reserve(options.arguments.size());
  for (const std::string &text : options.arguments)
    values.push_back(parseArgument(text, inputs, addresses));
  const KernelCode &code = object.kernel(options.kernel);
  std::vector<std::byte> arguments = packArguments(code, values);
  checkBlock(code, shape.block);
  warnOfHazards(summarize(object, code));
  kernel->launch(shape, arguments);
  download(*device, inputs.tensors(), addresses, options.outputs);

  if (options.json) {
    std::cout << countsAsJson(statistics, options.counts).dump(2) << '\n';
    return;
  }
  std::cerr << "Emulated " << statistics.instructions
            << " wave instructions on " << object.arch << ", with no fault.\n";
  if (options.counts)
    printCounts(std::cout, statistics);
}

} // namespace

void addEmulateCommand(CLI::App &app) {
  auto options = std::make_shared<EmulateOptions>();
  CLI::App &command = *app.add_subcommand(
      "emulate", "Run a kernel of any AMD code object on the CPU");
  auto require = [&](const char *name, std::string &value, const char *type,
                     const char *help) {
    command.add_option(name, value, help)->type_name(type)->required();
  };
  require("file", options->file, "FILE", "The code object");
  require("--kernel", options->kernel, "NAME", "The kernel's symbol");
  require("--grid", options->grid, "X[,Y,Z]", "Workgroups in the grid");
  require("--block", options->block, "X[,Y,Z]", "Threads in a workgroup");
  addIntegerOption(command, "--lds", options->ldsBytes,
                   "Bytes of dynamic LDS (default 0)");
  command
      .add_option("--arg", options->arguments,
                  "The next argument: ptr:TENSOR, ptr:null, i32:N, i64:N or "
                  "f32:X. Triton's kernels end with two ptr:null")
      ->type_name("A")
      ->allow_extra_args(false);
  require("--inputs", options->inputs, "FILE",
          "The tensors, as safetensors, outputs included");
  require("--outputs", options->outputs, "FILE",
          "Where to write every tensor afterwards");
  addPlaceOption(command, options->places);
  addIntegerOption(
      command, "--seed", options->seed,
      "Chooses the order in which workgroups and waves run (default 0)");
  addIntegerOption(command, "--budget", options->budget,
                   strCat("Instructions that a workgroup may execute (default ",
                          options->budget, ")"));
  command.add_flag("--allow-races", options->allowsRaces,
                   "Run the waves in step, and only warn of races");
  addCountsOption(command, options->counts);
  command.add_flag("--json", options->json, "Print the counts as JSON");
  command.callback([options] { emulate(*options); });
}

} // namespace kernelgen
