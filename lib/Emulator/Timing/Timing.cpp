//===- Timing.cpp - From a unit's cycles to a launch's seconds ------------===//

#include "kernelgen/Emulator/Timing.h"

#include "Simd.h"
#include "kernelgen/CodeObject/Route.h"
#include "kernelgen/Support/Math.h"

#include <algorithm>

namespace kernelgen {

using namespace timing;

struct TimingModel::Kernel {
  const Pipeline &pipeline;
  Occupancy occupancy;
  /// One trip; and the whole kernel, with one trip.
  std::vector<Step> trip, whole;
  /// Of one wave.
  double tripFlops = 0, wholeFlops = 0, tripMatrixCycles = 0;
};

namespace {

/// Hand-written kernels may declare a larger workgroup than can be launched.
Occupancy fittingOccupancy(std::string_view arch, KernelCode kernel) {
  Occupancy occupancy = occupancyOf(arch, kernel);
  while (occupancy.groups == 0 && occupancy.wavesPerGroup > 1) {
    kernel.metadata.maxThreads /= 2;
    occupancy = occupancyOf(arch, kernel);
  }
  return occupancy;
}

} // namespace

std::string_view nameOf(WaitCause cause) {
  constexpr std::array<std::string_view, waitCauses> names{
      "valu", "salu", "lds", "loads", "barrier"};
  return names[static_cast<size_t>(cause)];
}

WaitCause LoopTiming::mainWait() const {
  return static_cast<WaitCause>(std::ranges::max_element(waits) -
                                waits.begin());
}

std::optional<TimingModel> TimingModel::of(const CodeObject &object,
                                           const KernelCode &kernel) {
  std::vector<DecodedInstruction> code = disassemble(object, kernel);
  std::optional<Route> route = findRoute(code);
  Kernel priced{pipelineOf(object.arch), fittingOccupancy(object.arch, kernel)};
  if (!route || priced.occupancy.groups == 0)
    return std::nullopt;

  Pricer pricer(priced.pipeline, kernel.descriptor.waveSize());
  priced.whole = pricer.price(code, route->before);
  priced.trip = pricer.price(code, route->trip);
  std::ranges::copy(priced.trip, std::back_inserter(priced.whole));
  std::ranges::move(pricer.price(code, route->after),
                    std::back_inserter(priced.whole));
  for (const Step &step : priced.whole) {
    if (step.flops && !step.holds)
      return std::nullopt;
    priced.wholeFlops += step.flops;
  }
  for (const Step &step : priced.trip) {
    priced.tripFlops += step.flops;
    priced.tripMatrixCycles += step.flops ? step.holds : 0;
  }
  TimingModel model;
  model.kernel = std::make_shared<Kernel>(std::move(priced));
  return model;
}

Occupancy TimingModel::occupancy() const { return kernel->occupancy; }

LoopTiming TimingModel::timeLoop(unsigned groups,
                                 const Calibration &fit) const {
  return runLoop(kernel->pipeline, fit,
                 {kernel->occupancy.wavesPerGroup, groups}, kernel->trip);
}

LaunchTiming TimingModel::timeTiles(const TimedLaunch &launch,
                                    const Calibration &fit) const {
  auto [waves, fitting] = kernel->occupancy;
  double waveFlops = launch.flops / launch.tiles / waves;
  // Below 0 if a wave leaves an unrolled loop part of the way through.
  double moreTrips =
      std::max((waveFlops - kernel->wholeFlops) / kernel->tripFlops, -1.0);
  int64_t tiles = divideUp(launch.tiles, launch.units);
  int64_t together = std::min<int64_t>(
      {tiles, fitting, divideUp(launch.groups, launch.units)});

  double cycles = 0;
  std::string_view limit;
  auto addRounds = [&](int64_t rounds, unsigned groups) {
    LoopTiming loop = timeLoop(groups, fit);
    double once =
        runOnce(kernel->pipeline, fit, {waves, groups}, kernel->whole);
    double round = once + moreTrips * loop.cycles;
    // A tile with less work than that single pass takes at least its share.
    if (moreTrips < 0)
      round = std::max(round, once * waveFlops / kernel->wholeFlops);
    cycles += rounds * round;
    limit = loop.busy >= std::ranges::max(loop.waits) ? "matrix"
                                                      : nameOf(loop.mainWait());
  };
  if (tiles % together)
    addRounds(1, tiles % together);
  addRounds(tiles / together, together);

  // The code does not show what TDM moves.
  double fetching = launch.fetchedBytes / launch.tiles * tiles /
                    (kernel->pipeline.pathBytesPerCycle * fit.pathShare);
  if (fetching > cycles) {
    cycles = fetching;
    limit = "cache";
  }
  double multiplying = launch.flops / kernel->tripFlops *
                       kernel->tripMatrixCycles / simdsPerUnit / launch.units;
  return {(cycles + fit.throttle * multiplying) / launch.hertz, limit};
}

LaunchTiming estimateTime(const std::optional<TimingModel> &model,
                          const TimedLaunch &launch, const Calibration &fit) {
  LaunchTiming memory{launch.distinctBytes /
                          (launch.bytesPerSecond * fit.memoryShare),
                      "memory"};
  LaunchTiming units = model ? model->timeTiles(launch, fit) : LaunchTiming();
  auto [shorter, longer] =
      std::ranges::minmax(units, memory, {}, &LaunchTiming::seconds);
  return {fit.launchSeconds + longer.seconds +
              fit.exposedShare * shorter.seconds,
          longer.seconds < fit.launchSeconds ? "launch" : longer.limit};
}

} // namespace kernelgen
