//===- Emulator.cpp - Fuzzes the emulator with code objects ---------------===//

#include "kernelgen/Emulator/Emulator.h"

#include "Fuzzing.h"
#include "kernelgen/CodeObject/CodeObject.h"

using namespace kernelgen;

/// Every pointer leads to one tensor of zeros, and every number is 128.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::span file = std::as_bytes(std::span(data, size));
  succeedsOrRefuses([&] {
    KernelCode kernel = CodeObject::read(file).kernels.at(0);
    std::unique_ptr<Device> device =
        createEmulator({.threads = 1, .instructionBudget = 5000});
    DeviceAddress tensor = device->allocate("t", 1 << 24, std::nullopt);
    std::vector<std::byte> arguments;
    for (const KernelArgument &argument : kernel.metadata.arguments) {
      if (argument.isHidden() || argument.offset > 4096 || argument.size > 8)
        continue;
      uint64_t value = argument.kind == "global_buffer" ? tensor : 128;
      arguments.resize(argument.offset + argument.size);
      std::copy_n(reinterpret_cast<std::byte *>(&value), argument.size,
                  arguments.begin() + argument.offset);
    }
    device->loadKernel(file, kernel.name)
        ->launch(
            {.block = {128, 1, 1},
             .dynamicLdsBytes = kernel.descriptor.ldsBytes ? 0U : 64 << 10},
            arguments);
  });
  return 0;
}
