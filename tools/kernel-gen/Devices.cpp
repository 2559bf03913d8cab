//===- Devices.cpp - What run and verify share ----------------------------===//

#include "Devices.h"

#include "kernelgen/Runtime/Gpu.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

#ifdef KERNELGEN_HAS_COMPILER
#include "kernelgen/CodeObject/Summary.h"
#include "kernelgen/Emulator/Emulator.h"
#endif

namespace kernelgen {
namespace {

#ifdef KERNELGEN_HAS_COMPILER
constexpr bool hasEmulator = true;
#else
constexpr bool hasEmulator = false;
#endif

bool fitsGpu(const TargetSpec &target) try {
  findTargetForGpu({&target, 1}, apiOf(target), 0);
  return true;
} catch (const Error &) {
  return false;
}

} // namespace

void addDeviceOption(CLI::App &command, std::string &name) {
  auto choose = [&name](const std::string &given) {
    if (given != emulatorName && !gpuApiNames.parse(given))
      badInput("--device is ", quote(given), "; it must be emu, hip or cuda");
    name = given;
  };
  command
      .add_option_function<std::string>(
          "--device", choose,
          "emu, hip or cuda (default: a GPU that the bundle fits, else emu)")
      ->type_name("NAME");
}

const TargetSpec &chooseTarget(const Bundle &bundle, const std::string &arch,
                               const std::string &device) {
  const std::vector<TargetSpec> &targets = bundle.manifest().targets;
  if (std::optional<GpuApi> api = gpuApiNames.parse(device);
      api && arch.empty())
    return findTargetForGpu(targets, *api, 0);
  if (arch.empty() && device.empty())
    if (auto found = std::ranges::find_if(targets, fitsGpu);
        found != targets.end())
      return *found;
  return bundle.target(arch);
}

std::string chooseDevice(const TargetSpec &target, const std::string &device) {
  if (device == emulatorName && !hasEmulator)
    badInput("this kernel-gen was built without LLVM, so it has no emulator");
  bool emulated = hasEmulator && apiOf(target) == GpuApi::Hip;
  if (device == emulatorName && !emulated)
    badInput("cannot run code for ", target.targetId,
             ": the emulator models only AMD's GPUs");
  if (device == emulatorName ||
      (device.empty() && emulated && !fitsGpu(target)))
    return std::string(emulatorName);
  GpuApi api = gpuApiNames.parse(device).value_or(apiOf(target));
  findTargetForGpu({&target, 1}, api, 0);
  return std::string(gpuApiNames.nameOf(api));
}

std::unique_ptr<Device> openDevice(const std::string &device, uint64_t seed,
                                   EmulatorStatistics *statistics,
                                   bool checksWorkgroups) {
#ifdef KERNELGEN_HAS_COMPILER
  if (device == emulatorName)
    return createEmulator({.seed = seed,
                           .statistics = statistics,
                           .checksWorkgroups = checksWorkgroups});
#endif
  return openGpu(gpuApiNames.parse(device).value(), 0);
}

std::vector<std::string> hazardsIn(const Bundle &bundle,
                                   const TargetSpec &target) {
  std::vector<std::string> hazards;
#ifdef KERNELGEN_HAS_COMPILER
  if (apiOf(target) == GpuApi::Hip)
    for (const KernelSpec &spec : target.kernels)
      for (const KernelSummary &kernel :
           summarize(bundle.codeObject(spec), spec.file))
        if (kernel.name == spec.name)
          std::ranges::move(describeHazards(kernel),
                            std::back_inserter(hazards));
#endif
  return hazards;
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
