//===- GlobalStores.h - Stores that a barrier does not publish --*- C++ -*-===//
//
// Where the waves of a workgroup reach memory by different paths, a wave must
// wait for its stores before the barrier that hands them to another. Data moves
// at once here, so no order of waves would show that such a wait is missing.
//
// Stores are remembered in a small table. A collision can hide a fault, but
// cannot invent one.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_GLOBALSTORES_H
#define KERNELGEN_LIB_EMULATOR_GLOBALSTORES_H

#include "Addressing.h"

namespace kernelgen::emu {

class GlobalStores {
public:
  /// Forgets the previous workgroup.
  void reset();

  /// Faults if a lane uses bytes that another wave stored before a barrier,
  /// without waiting for them.
  void check(const Wave &wave, const LaneAddresses &lanes, u64 active,
             bool isAtomic) const;
  /// Call this once the store has been issued.
  void record(const Wave &wave, const LaneAddresses &lanes, u64 active,
              bool isAtomic);

private:
  static constexpr u64 lineBytes = 64;
  static constexpr unsigned tableBits = 12;

  struct Line {
    u64 number = 0;
    u64 bytes = 0;
    u64 workgroup = 0;
    u64 sequence = 0;
    u64 barriersBefore = 0;
    const Instruction *instruction = nullptr;
    unsigned wave = 0;
    bool isAtomic = false;
  };

  static size_t placeOf(u64 number) {
    return number * 0x9E3779B97F4A7C15 >> (64 - tableBits);
  }

  u64 workgroup = 0;
  /// The fewest barriers that came before any store.
  u64 earliest = 0;
  std::vector<Line> lines = std::vector<Line>(1 << tableBits);
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_GLOBALSTORES_H
