//===- BenchReport.h - What bench has found ---------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_BENCHREPORT_H
#define KERNELGEN_MEASURE_BENCHREPORT_H

#include "kernelgen/Measure/Peaks.h"
#include "kernelgen/Measure/Timer.h"
#include "kernelgen/Reference/Work.h"

#include <filesystem>

namespace kernelgen {

/// The time of a whole call, or of one of its launches.
struct BenchTime {
  /// Empty for the whole call.
  std::string kernel;
  Work work;
  /// An estimate has only a median.
  Timing timing;
  /// What an estimate says that it waits for.
  std::string limit;
};

struct BenchCall {
  std::string label, problem, plan;
  /// "tokens=16".
  std::string sizes;
  /// The one that a sweep varies; absent for the user's own inputs.
  std::optional<int64_t> size;
  BenchTime whole;
  /// Empty if there is only one.
  std::vector<BenchTime> stages;
  /// Of the baseline or the other form, in seconds.
  std::optional<double> otherTime;

  /// Above 1, this is the faster.
  std::optional<double> ratio() const;
};

struct BenchReport {
  /// The product, or "emu".
  std::string device;
  std::string target;
  bool estimated = false, checked = true;
  TimingMethod method;
  int64_t flushBytes = 0;
  Peaks peaks;
  std::vector<BenchCall> calls;

  void printTable(std::ostream &stream) const;
  void printJson(std::ostream &stream) const;
  void printCsv(std::ostream &stream) const;

  /// Of the calls that have a ratio.
  std::optional<double> meanRatio() const;
};

/// An earlier report, as `printJson` wrote it.
class Baseline {
public:
  /// Refuses one whose times were not taken as those of `report` will be.
  Baseline(const std::filesystem::path &path, const BenchReport &report);

  /// Of the call with the same label, problem and sizes.
  std::optional<double> timeOf(const BenchCall &call) const;

private:
  std::map<std::array<std::string, 3>, double> times;
};

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_BENCHREPORT_H
