//===- Devices.h - What run and verify share --------------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_DEVICES_H
#define KERNELGEN_TOOLS_DEVICES_H

#include "Commands.h"
#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Runtime/Manifest.h"
#include "kernelgen/Runtime/TensorFile.h"

namespace kernelgen {

/// Adds --device.
void addDeviceOption(CLI::App &command, std::string &name);

/// An empty name picks the default. `seed` orders the emulator's waves.
std::unique_ptr<Device> openDevice(const std::string &name, uint64_t seed);

/// Warns of tensors that the bundle has no use for: a misspelt optional tensor
/// would otherwise be dropped in silence.
TensorFile openInputs(const std::string &path, const Manifest &manifest);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_DEVICES_H
