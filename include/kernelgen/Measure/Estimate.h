//===- Estimate.h - A launch's time without a GPU ---------------*- C++ -*-===//
//
// `bench --device emu` and `tune` get every estimate through an Estimator, and
// label what comes of it as estimated.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_MEASURE_ESTIMATE_H
#define KERNELGEN_MEASURE_ESTIMATE_H

#include "kernelgen/Measure/Peaks.h"
#include "kernelgen/Reference/Work.h"

#include <functional>
#include <span>

namespace kernelgen {

/// Nothing has run, so there is no memory to look at: `tune` asks about
/// hundreds of launches, each of which would take minutes to emulate.
struct LaunchToEstimate {
  std::string_view arch;
  const Peaks &peaks;
  /// The .hsaco, or the PTX.
  std::span<const std::byte> code;
  const Stage &stage;
};

struct Estimate {
  /// Positive.
  double seconds = 0;
  /// What the launch mostly waits for, in a word or two.
  std::string limit;
};

using Estimator = std::function<Estimate(const LaunchToEstimate &)>;

/// Knows only the data sheet and the tile, so it is hopeful, and blind to the
/// rest of a schedule.
Estimate estimateByRoofline(const LaunchToEstimate &launch);

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_ESTIMATE_H
