//===- Workgroup.h - Runs the waves of a workgroup --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_WORKGROUP_H
#define KERNELGEN_LIB_EMULATOR_WORKGROUP_H

#include "Barrier.h"
#include "GlobalStores.h"
#include "Lds.h"
#include "Memory.h"
#include "Program.h"

#include "kernelgen/Emulator/Emulator.h"

namespace kernelgen::emu {

/// Where a launch maps the dispatch packet and the kernel's arguments.
constexpr u64 packetAddress = tensorAddressLimit + 0x1000'0000;
constexpr u64 argumentAddress = tensorAddressLimit + 0x2000'0000;

/// What the workgroups of one launch share.
struct Dispatch {
  const Program &program;
  const EmulatorOptions &options;
  LaunchShape shape;
  std::vector<Region> regions;
};

/// One host thread reuses this for workgroup after workgroup.
class Workgroup {
public:
  explicit Workgroup(const Dispatch &dispatch);
  Workgroup(const Workgroup &) = delete;
  Workgroup &operator=(const Workgroup &) = delete;

  /// `index` counts along x first.
  void run(u64 index);

  /// For each instruction of the program, over every run.
  std::span<const EmulatorCounts> counts() const { return totals; }
  const Liberties &liberties() const { return libertiesTaken; }

private:
  void start(Wave &wave);
  unsigned loadUserSgprs(Wave &wave);
  void loadIds(Wave &wave, unsigned firstFreeSgpr) const;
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
  Liberties libertiesTaken;
  u64 budget = 0;
  std::vector<EmulatorCounts> totals;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_WORKGROUP_H
