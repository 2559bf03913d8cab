//===- Estimate.cpp - A launch's time from the roofline -------------------===//

#include "kernelgen/Measure/Estimate.h"

#include "kernelgen/Support/Math.h"

#include <algorithm>

namespace kernelgen {

Estimate estimateByRoofline(const LaunchToEstimate &launch) {
  // One cache line in each cycle.
  constexpr double unitBytesPerCycle = 64;
  constexpr double startSeconds = 2e-6;
  // Of the shorter wait. It also orders tiles that memory alone would tie.
  constexpr double exposedShare = 0.1;
  const Peaks &peaks = launch.peaks;
  const auto &[kernel, grid, work, tiled] = launch.stage;

  double memory = work.bytes / peaks.bytesPerSecond;
  double matrix = tiled.flops / peaks.flopsPerSecond(work.operandBits);
  double fetch =
      tiled.operandBytes / (unitBytesPerCycle * peaks.hertz * peaks.units);
  // A last round of tiles takes as long however few units it fills.
  double tiles = tiled.tiles == 0 ? 0
                                  : (matrix + fetch) / tiled.tiles *
                                        roundUp(tiled.tiles, peaks.units);
  auto [shorter, longer] = std::minmax(memory, tiles);
  return {startSeconds + longer + exposedShare * shorter,
          longer < startSeconds ? "launch"
          : memory >= tiles     ? "memory"
          : matrix >= fetch     ? "matrix"
                                : "cache"};
}

} // namespace kernelgen
