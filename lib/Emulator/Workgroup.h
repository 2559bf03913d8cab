//===- Workgroup.h - Runs the waves of a workgroup --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_WORKGROUP_H
#define KERNELGEN_LIB_EMULATOR_WORKGROUP_H

#include "Barrier.h"
#include "GlobalStores.h"
#include "Lds.h"
#include "Memory.h"
#include "Program.h"
#include "Visibility.h"

#include "kernelgen/Emulator/Emulator.h"

#include <random>

namespace kernelgen::emu {

/// Where a launch maps the dispatch packet and the kernel's arguments.
constexpr u64 packetAddress = tensorAddressLimit + 0x1000'0000;
constexpr u64 argumentAddress = tensorAddressLimit + 0x2000'0000;

/// What the workgroups of one launch share.
struct Dispatch {
  const Program &program;
  const EmulatorOptions &options;
  LaunchShape shape;
  std::span<const Region> regions;
  Turns &turns;
  History &history;

  std::array<u32, 3> positionOf(u64 workgroup) const;
  std::string describe(u64 workgroup) const;
};

/// One host thread reuses this for workgroup after workgroup.
class Workgroup {
public:
  explicit Workgroup(const Dispatch &dispatch);
  Workgroup(const Workgroup &) = delete;
  Workgroup &operator=(const Workgroup &) = delete;

  /// Returns when it has ended, or waits for another workgroup.
  void run(Turn turn);
  bool isWaiting() const { return visibility.isWaiting(); }
  /// Runs on after a wait. Returns whether it got any further.
  bool resume();
  [[noreturn]] void failWaiting(std::string_view why) const;

  /// For each instruction of the program, over every run.
  std::span<const EmulatorCounts> counts() const { return totals; }
  const Liberties &liberties() const { return libertiesTaken; }

private:
  void start(Wave &wave);
  unsigned loadUserSgprs(Wave &wave);
  void loadIds(Wave &wave, unsigned firstFreeSgpr) const;
  void runWaves();
  void checkEnd();
  /// Returns whether the wave could run.
  bool takeTurn(Wave &wave);
  void execute(Wave &wave);
  std::string describe(const Wave &wave) const;

  const Dispatch &dispatch;
  const Architecture &arch;
  const KernelDescriptor &descriptor;
  unsigned threads;
  std::array<u32, 3> position{};
  AddressSpace memory;
  Lds lds;
  Barrier barrier;
  std::optional<GlobalStores> stores;
  std::vector<Wave> waves;
  Visibility visibility;
  std::vector<Wave *> order;
  std::minstd_rand random;
  Liberties libertiesTaken;
  u64 budget = 0;
  std::vector<EmulatorCounts> totals;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_WORKGROUP_H
