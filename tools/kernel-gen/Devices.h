//===- Devices.h - What run and verify share --------------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_DEVICES_H
#define KERNELGEN_TOOLS_DEVICES_H

#include "Commands.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Runtime/TensorFile.h"

namespace kernelgen {

struct EmulatorStatistics;

inline constexpr std::string_view emulatorName = "emu";

/// Adds --device. Without it, the name stays empty.
void addDeviceOption(CLI::App &command, std::string &name);

/// The target that --arch names; else the one that fits a GPU which --device
/// allows; else the only one.
const TargetSpec &chooseTarget(const Bundle &bundle, const std::string &arch,
                               const std::string &device);

/// The device that --device names; else a GPU that the target fits; else the
/// emulator. Throws, with the reason, if that cannot run the target.
std::string chooseDevice(const TargetSpec &target, const std::string &device);

/// Opens what `chooseDevice` chose. `seed` orders the emulator's waves, and
/// the emulator adds its counts to `statistics`.
std::unique_ptr<Device> openDevice(const std::string &device, uint64_t seed,
                                   EmulatorStatistics *statistics = nullptr,
                                   bool checksWorkgroups = true);

/// The hazards in a target's binaries. Only the full build can find any.
std::vector<std::string> hazardsIn(const Bundle &bundle,
                                   const TargetSpec &target);

/// Warns of tensors that the bundle has no use for: a misspelt optional tensor
/// would otherwise be dropped in silence.
TensorFile openInputs(const std::string &path, const Manifest &manifest);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_DEVICES_H
