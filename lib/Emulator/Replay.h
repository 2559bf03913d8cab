//===- Replay.h - Registers that a replayed access still needs --*- C++ -*-===//
//
// After a page fault gfx1250 issues a memory instruction again, from the same
// registers. With MODE.REPLAY_MODE set, the program must keep them intact until
// XCNT says that the address is translated. The manual only names the counter;
// the rules here are those that LLVM's SIInsertWaitcnts follows.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_REPLAY_H
#define KERNELGEN_LIB_EMULATOR_REPLAY_H

#include "Scoreboard.h"

#include <string_view>

namespace kernelgen::emu {

Translation translationOf(std::string_view text);

class Replay {
public:
  /// Faults if the wave's current instruction overwrites a register too early.
  void issue(const Wave &wave);
  /// Returns how many accesses that covers.
  u64 wait(u64 left);

private:
  struct Access {
    const Instruction *instruction = nullptr;
    /// What the wave had issued before it.
    Progress before{};
  };

  void check(const Wave &wave, Scoreboard::Registers written);

  /// Accesses are numbered from 1, and on from one workgroup to the next.
  u64 issued = 0;
  u64 translated = 0;
  Translation pendingKind = Translation::None;
  std::array<Access, maxInFlight + 1> recent;
  std::array<u64, Scoreboard::maxRegisters> lastReader{};
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_REPLAY_H
