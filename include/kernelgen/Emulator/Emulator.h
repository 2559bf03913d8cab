//===- Emulator.h - Runs AMD code objects on the CPU ------------*- C++ -*-===//
//
// docs/emulator.md says what is modelled. A fault in a kernel is an Error of
// kind CheckFailed; an instruction that is not modelled is BadInput.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_EMULATOR_EMULATOR_H
#define KERNELGEN_EMULATOR_EMULATOR_H

#include "kernelgen/Emulator/Statistics.h"
#include "kernelgen/Runtime/Device.h"

#include <cstdint>
#include <functional>
#include <memory>

namespace kernelgen {

struct EmulatorOptions {
  /// Host threads that run workgroups; 0 means one for each core.
  unsigned threads = 0;
  /// Chooses the order of workgroups, and of the waves in each.
  uint64_t seed = 0;
  /// A workgroup that executes more is taken to be in an endless loop.
  uint64_t instructionBudget = 100'000'000;
  /// If set, each launch adds to it. It must outlive the device.
  EmulatorStatistics *statistics = nullptr;
  /// If set, the few broken rules that docs/emulator.md lists as tolerated in
  /// other people's code come here, and are not faults.
  std::function<void(const std::string &)> warn;
  /// With `warn`: the waves of a workgroup keep in step, and a race is
  /// only a warning.
  bool allowsRaces = false;
  /// A caller's indices may have two workgroups write one place, as a server's
  /// padding does. A GPU lets that pass, and without this so does the emulator.
  bool checksWorkgroups = true;
};

std::unique_ptr<Device> createEmulator(const EmulatorOptions &options = {});

} // namespace kernelgen

#endif // KERNELGEN_EMULATOR_EMULATOR_H
