//===- Devices.cpp - What run and verify share ----------------------------===//

#include "Devices.h"

#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {

void addDeviceOption(CLI::App &command, std::string &name) {
  command.add_option("--device", name, "Where to run: emu, the emulator")
      ->type_name("NAME");
}

std::unique_ptr<Device> openDevice(const std::string &name, uint64_t seed) {
  if (!name.empty() && name != "emu")
    badInput("--device is ", quote(name), "; only emu is available");
  return createEmulator({.seed = seed});
}

TensorFile openInputs(const std::string &path, const Manifest &manifest) {
  TensorFile inputs(path);
  std::vector<std::string> unused;
  for (const auto &[name, tensor] : inputs.tensors())
    if (!std::ranges::count(manifest.tensors, name, &TensorSpec::name))
      unused.push_back(name);
  if (!unused.empty())
    std::cerr << "kernel-gen: warning: ignoring "
              << printable(commaList(unused), 200) << " in " << path
              << "; the bundle's tensors are "
              << commaList(manifest.tensors, &TensorSpec::name) << '\n';
  return inputs;
}

} // namespace kernelgen
