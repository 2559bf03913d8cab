//===- Timing.cpp - From a unit's cycles to a launch's seconds ------------===//

#include "kernelgen/Emulator/Timing.h"

#include "Simd.h"
#include "kernelgen/CodeObject/Route.h"
#include "kernelgen/Support/Math.h"

#include <algorithm>
#include <cmath>

namespace kernelgen {

using namespace timing;

struct TimingModel::Kernel {
  const Pipeline &pipeline;
  Occupancy occupancy;
  /// One trip; and the whole kernel, with one trip.
  std::vector<Step> trip, whole;
  /// Of one wave.
  double tripFlops = 0, wholeFlops = 0, tripMatrixCycles = 0;
  double tripBytes = 0, wholeBytes = 0;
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
  Route route = findRoute(code);
  Kernel priced{pipelineOf(object.arch), fittingOccupancy(object.arch, kernel)};
  if (priced.occupancy.groups == 0)
    return std::nullopt;

  Pricer pricer(priced.pipeline, kernel.descriptor.waveSize());
  priced.whole = pricer.price(code, route.before);
  priced.trip = pricer.price(code, route.trip);
  std::ranges::copy(priced.trip, std::back_inserter(priced.whole));
  std::ranges::move(pricer.price(code, route.after),
                    std::back_inserter(priced.whole));
  for (const Step &step : priced.whole) {
    if (step.flops && !step.holds)
      return std::nullopt;
    priced.wholeFlops += step.flops;
    priced.wholeBytes += step.kind == Kind::Memory ? step.bytes : 0;
  }
  for (const Step &step : priced.trip) {
    priced.tripFlops += step.flops;
    priced.tripBytes += step.kind == Kind::Memory ? step.bytes : 0;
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

/// The code does not show how often its loops run, so a wave passes through all
/// of it as often as its bytes take.
LaunchTiming TimingModel::timeAccesses(const TimedLaunch &launch,
                                       const Calibration &fit) const {
  auto [waves, fitting] = kernel->occupancy;
  int64_t groups = divideUp(launch.groups, launch.units);
  auto cyclesOf = [&](unsigned together) {
    return together ? runOnce(kernel->pipeline, fit, {waves, together},
                              kernel->whole)
                    : 0;
  };
  int64_t rounds = groups / fitting;
  double cycles =
      (rounds ? rounds * cyclesOf(fitting) : 0) + cyclesOf(groups % fitting);
  double onePass = kernel->wholeBytes * waves * launch.groups;
  double passes = onePass > 0 ? launch.distinctBytes / onePass : 0;
  return {cycles * std::max(passes, 1.0) / launch.hertz, "latency"};
}

LaunchTiming TimingModel::timeTiles(const TimedLaunch &launch,
                                    const Calibration &fit) const {
  if (launch.tiles == 0 || kernel->tripFlops == 0)
    return timeAccesses(launch, fit);
  auto [waves, fitting] = kernel->occupancy;
  double waveFlops = launch.flops / launch.tiles / waves;
  double trips = waveFlops / kernel->tripFlops;
  // What waves load beyond their tile's operands, such as the same scales, is
  // in the unit's own cache, and passes at the full rate.
  Calibration mixed = fit;
  if (double loaded = kernel->tripBytes * trips * waves * launch.tiles;
      launch.fetchedBytes > 0 && loaded > launch.fetchedBytes)
    mixed.pathShare =
        1 / std::lerp(1, 1 / fit.pathShare, launch.fetchedBytes / loaded);
  // Below 0 if a wave leaves an unrolled loop part of the way through.
  double moreTrips =
      std::max((waveFlops - kernel->wholeFlops) / kernel->tripFlops, -1.0);
  int64_t tiles = divideUp(launch.tiles, launch.units);
  int64_t together = std::min<int64_t>(
      {tiles, fitting, divideUp(launch.groups, launch.units)});

  double cycles = 0, looping = 0;
  std::string_view limit;
  auto addRounds = [&](int64_t rounds, unsigned groups) {
    LoopTiming loop = timeLoop(groups, mixed);
    double once =
        runOnce(kernel->pipeline, mixed, {waves, groups}, kernel->whole);
    double round = once + moreTrips * loop.cycles;
    // A tile with less work than that single pass takes at least its share.
    if (moreTrips < 0)
      round = std::max(round, once * waveFlops / kernel->wholeFlops);
    cycles += rounds * round;
    looping += rounds * trips * loop.cycles;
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
  // Little's law: the bytes in flight are their rate times their latency.
  double inFlight =
      launch.distinctBytes / launch.units *
      std::min(fit.memoryCycles / std::max(looping, fetching), 1.0);
  return {(cycles + fit.throttle * multiplying) / launch.hertz, limit,
          inFlight};
}

double bytesToCoverLatency(const TimedLaunch &launch, const Calibration &fit) {
  return std::min(launch.bytesPerSecond * fit.memoryCycles / launch.hertz,
                  launch.distinctBytes) /
         launch.units;
}

LaunchTiming estimateTime(const std::optional<TimingModel> &model,
                          const TimedLaunch &launch, const Calibration &fit) {
  LaunchTiming memory{launch.distinctBytes /
                          (launch.bytesPerSecond * fit.memoryShare),
                      "memory"};
  LaunchTiming units = model ? model->timeTiles(launch, fit) : LaunchTiming();
  auto [shorter, longer] =
      std::ranges::minmax(units, memory, {}, &LaunchTiming::seconds);
  double joined = longer.seconds;
  if (shorter.seconds > 0 && fit.contention > 0)
    joined *= std::pow(
        1 + std::pow(shorter.seconds / longer.seconds, 1 / fit.contention),
        fit.contention);
  return {fit.launchSeconds + joined,
          longer.seconds < fit.launchSeconds ? "launch" : longer.limit,
          units.bytesInFlight};
}

} // namespace kernelgen
