//===- Measuring.h - What bench, profile and tune share ---------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_MEASURING_H
#define KERNELGEN_TOOLS_MEASURING_H

#include "Commands.h"
#include "kernelgen/Measure/Estimate.h"
#include "kernelgen/Measure/Timer.h"

namespace kernelgen {

struct ModelledLaunch {
  Estimate estimate;
  /// On a unit; see LaunchTiming and bytesToCoverLatency.
  double bytesInFlight = 0, bytesNeeded = 0;
};

/// From an AMD binary, which only the full build can read.
std::optional<ModelledLaunch> modelLaunch(const LaunchToEstimate &launch);

/// The best model that this build has for the launch's target.
Estimate estimateLaunch(const LaunchToEstimate &launch);

/// Adds --warmup, --iters, --no-flush-l2 and --graph.
void addMethodOptions(CLI::App &command, TimingMethod &method);

/// Adds an option whose value is a positive, finite number.
void addPositiveOption(CLI::App &command, const std::string &name,
                       double &value, const std::string &help);

enum class ReportFormat { Table, Json, Csv };

/// Adds --json and --csv.
void addFormatOptions(CLI::App &command, ReportFormat &format);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_MEASURING_H
