//===- Estimate.cpp - A launch's time from the roofline -------------------===//

#include "kernelgen/Measure/Estimate.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {

Estimate estimateByRoofline(const LaunchToEstimate &launch) {
  // One cache line in each cycle.
  constexpr double unitBytesPerCycle = 64;
  constexpr double startSeconds = 2e-6;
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
  if (std::max(memory, tiles) < startSeconds)
    return {startSeconds + std::max(memory, tiles), "launch"};
  if (memory >= tiles)
    return {startSeconds + memory, "memory"};
  return {startSeconds + tiles, matrix >= fetch ? "matrix" : "cache"};
}

} // namespace kernelgen
