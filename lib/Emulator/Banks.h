//===- Banks.h - Conflicts between the banks of LDS -------------*- C++ -*-===//
//
// LDS serves a wave in groups of lanes. A group takes one pass for each
// different dword that it needs from its busiest bank.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_BANKS_H
#define KERNELGEN_LIB_EMULATOR_BANKS_H

#include "Bits.h"

namespace kernelgen::emu {

struct LaneGroups {
  unsigned banks = 0;
  std::array<u64, 8> masks{};
};

/// For accesses of up to 4, 8 and 16 bytes a lane.
using BankRules = std::array<LaneGroups, 3>;

/// The passes beyond one a group, when each lane of `active` uses `bytes` at
/// its address.
unsigned countConflicts(const BankRules &rules, const u32 *addresses,
                        unsigned bytes, u64 active);

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_BANKS_H
