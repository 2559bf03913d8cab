//===- Scoreboard.h - A wave's memory operations in flight ------*- C++ -*-===//
//
// Data moves at once, but the scoreboard treats an operation as unfinished
// until a wait covers it. That is the latest that hardware may finish it.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_SCOREBOARD_H
#define KERNELGEN_LIB_EMULATOR_SCOREBOARD_H

#include "Instruction.h"

#include <cstring>
#include <deque>

namespace kernelgen::emu {

/// For each counter, a number of operations.
using Progress = std::array<u64, counterCount>;

/// A vector counter has six bits, and hardware stalls rather than overflow it.
constexpr u64 maxInFlight = 63;

/// Takes the numbering of Scoreboard::Registers.
std::string registerName(unsigned index);

class Scoreboard {
public:
  /// The margin is for a tuple that starts at the last VGPR.
  static constexpr unsigned maxRegisters = sgpr::count + 1024 + 40;

  /// SGPRs and VGPRs share one numbering here, SGPRs first.
  struct Registers {
    unsigned first = 0;
    unsigned count = 0;
    Half half = Half::Both;
  };

  void reset(unsigned allocatedVgprs);

  /// Returns the operation's place in its counter, counting from 1.
  u64 issue(Counter counter) {
    u64 sequence = ++issuedCounts[unsigned(counter)];
    if (sequence > retiredCounts[unsigned(counter)] + maxInFlight)
      wait(counter, maxInFlight);
    return sequence;
  }
  /// The latest operation on `counter`, which is `load`, fills `registers`.
  void expect(Counter counter, Registers registers, const Instruction &load);
  /// Retires all but the newest `left` operations, and returns how many.
  u64 wait(Counter counter, u64 left);
  void waitForAll();

  const Progress &issued() const { return issuedCounts; }
  const Progress &retired() const { return retiredCounts; }

  bool awaitsNoRegister() const { return !loadsInFlight; }

  /// Faults if a register is being loaded, or is not allocated.
  void check(Registers registers, std::optional<Counter> loadedBy) const {
    u64 any = 0;
    for (unsigned i = 0; i < registers.count; i += 8) {
      u64 eight = 0;
      std::memcpy(&eight, &busy[registers.first + i], sizeof eight);
      any |= eight & lowBits(8 * (registers.count - i));
    }
    if (any)
      diagnose(registers, loadedBy);
  }

private:
  struct Load {
    u64 sequence;
    Registers registers;
    const Instruction *instruction;
  };

  void diagnose(Registers used, std::optional<Counter> loadedBy) const;

  Progress issuedCounts{};
  Progress retiredCounts{};
  std::array<std::deque<Load>, counterCount> loads;
  unsigned loadsInFlight = 0;
  unsigned vgprs = 0;
  /// Loads in flight to each register. One that is not allocated is always
  /// busy.
  std::array<uint8_t, maxRegisters> busy{};
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_SCOREBOARD_H
