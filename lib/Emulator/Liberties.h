//===- Liberties.h - Broken rules that may be only warnings -----*- C++ -*-===//
//
// Hand-written kernels that ship today do a few things that the manuals do not
// promise will work. EmulatorOptions::warn lets them run.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_LIBERTIES_H
#define KERNELGEN_LIB_EMULATOR_LIBERTIES_H

#include "Instruction.h"

#include <map>
#include <string_view>

namespace kernelgen::emu {

namespace liberty {
constexpr std::string_view lateRead =
    "overwrites LDS that another wave read before a barrier, with no wait; "
    "that is safe only if LDS serves all waves in order";
constexpr std::string_view wrongType =
    "has a descriptor of the wrong type, and is taken to do nothing";
constexpr std::string_view race = "races with another wave for LDS";
constexpr std::string_view globalRace = "races with another workgroup";
constexpr std::string_view wait =
    "waits for another workgroup. That hangs unless the other has started, or "
    "fits on the GPU beside all that wait";
constexpr std::string_view dirtyCounter =
    "counts on a word that the launch does not restore. The caller must, "
    "before the next";
constexpr std::string_view earlyEnd =
    "ends a wave that met fewer barriers than another. The hardware then stops "
    "waiting for it; unless it is meant to leave early, that is a barrier "
    "mismatch";
} // namespace liberty

/// For each liberty, the first instruction in the code that took it.
struct Liberties {
  bool allowsRaces = false;
  std::map<std::string_view, const Instruction *> taken;

  void note(std::string_view liberty, const Instruction *instruction) {
    const Instruction *&first = taken[liberty];
    if (!first || instruction < first)
      first = instruction;
  }
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_LIBERTIES_H
