//===- Timing.h - A kernel's time, estimated from its code ------*- C++ -*-===//
//
// An issue-and-latency model of a compute unit. It computes no values, so it
// needs no data, and whatever is shown of it must be called an estimate.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_EMULATOR_TIMING_H
#define KERNELGEN_EMULATOR_TIMING_H

#include "kernelgen/CodeObject/Occupancy.h"

#include <array>
#include <memory>
#include <optional>

namespace kernelgen {

/// The constants that no manual gives. bench/estimate_error.py fits them.
struct Calibration {
  double launchSeconds = 2.1e-6;
  /// Of a vector access, from its turn on the unit's path to its completion.
  double memoryCycles = 1300;
  /// What can be had of that path's peak rate for bytes that are new to the
  /// unit, and of the memory's.
  double pathShare = 0.42;
  double memoryShare = 0.71;
  /// Seconds lost to a lower clock for each that every matrix unit is busy.
  double throttle = 0.33;
  /// The units' time and the memory's are joined by the norm of this order's
  /// inverse: 1 is their sum, and 0 the longer.
  double contention = 0.55;
};

/// Why a matrix unit is idle.
enum class WaitCause : uint8_t { Valu, Salu, Lds, Memory, Barrier };
constexpr size_t waitCauses = 5;
std::string_view nameOf(WaitCause cause);

/// The hot loop in its steady state.
struct LoopTiming {
  /// In which every wave on the unit makes one trip.
  double cycles = 0;
  /// Shares of those cycles, which add up to 1.
  double busy = 0;
  std::array<double, waitCauses> waits{};

  WaitCause mainWait() const;
};

struct TimedLaunch {
  /// Of the GPU.
  int64_t units = 0;
  double hertz = 0;
  double bytesPerSecond = 0;
  /// Workgroups, and the tiles that they share. Tiles are taken to be equal. A
  /// launch without products has none.
  int64_t groups = 0;
  int64_t tiles = 0;
  /// What the matrix units execute, padding included.
  double flops = 0;
  /// What the tiles fetch, and what passes to or from memory.
  double fetchedBytes = 0;
  double distinctBytes = 0;
};

struct LaunchTiming {
  double seconds = 0;
  /// "launch", "latency", "matrix", "cache", "memory", or the name of a
  /// WaitCause.
  std::string_view limit;
  /// Of the distinct bytes, those that a unit has asked for and not yet got:
  /// the mean over the hot loop and over all units, idle ones too. It is 0
  /// without tiles.
  double bytesInFlight = 0;
};

/// What each unit must have in flight for the memory to run at its peak, or its
/// share of the launch's bytes if that is less.
double bytesToCoverLatency(const TimedLaunch &launch,
                           const Calibration &fit = {});

class TimingModel {
public:
  /// Absent if the kernel has a matrix instruction whose cycles are not known,
  /// or does not fit on a unit.
  static std::optional<TimingModel> of(const CodeObject &object,
                                       const KernelCode &kernel);

  Occupancy occupancy() const;

  /// With that many workgroups on the unit, at least one. The kernel must have
  /// products.
  LoopTiming timeLoop(unsigned groups, const Calibration &fit = {}) const;

  /// The time of the busiest unit, were the memory's bandwidth unlimited.
  LaunchTiming timeTiles(const TimedLaunch &launch,
                         const Calibration &fit = {}) const;

private:
  LaunchTiming timeAccesses(const TimedLaunch &launch,
                            const Calibration &fit) const;

  struct Kernel;
  std::shared_ptr<const Kernel> kernel;
};

/// Joins the units' time, if there is a model, to the memory's.
LaunchTiming estimateTime(const std::optional<TimingModel> &model,
                          const TimedLaunch &launch,
                          const Calibration &fit = {});

} // namespace kernelgen

#endif // KERNELGEN_EMULATOR_TIMING_H
