//===- Search.h - Finding the best schedules --------------------*- C++ -*-===//
//
// docs/tuning.md gives the method. Each build and each run is in a process of
// its own, and each result goes to the database at once. What is left to do
// follows from the database alone, so a search can stop anywhere and resume.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TUNING_SEARCH_H
#define KERNELGEN_TUNING_SEARCH_H

#include "kernelgen/Measure/Estimate.h"
#include "kernelgen/Measure/Timer.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Tuning/Choices.h"

#include <chrono>

namespace kernelgen {

struct SearchLimits {
  /// How many of the best estimates get timed, at each size.
  int64_t top = 24;
  /// In seconds from `start`.
  double budget = 600;
  /// The seconds that one candidate may take to build or to time.
  double timeout = 60;
  TimingMethod method{.warmup = 3, .iterations = 15, .sustained = false};
  std::chrono::steady_clock::time_point start =
      std::chrono::steady_clock::now();

  double elapsed() const;
};

/// What the search needs of parts that a build without LLVM lacks.
struct SearchTools {
  /// Writes a candidate's bundle. Without it, they must be in the folder.
  std::function<void(const Candidate &, const std::filesystem::path &)> build;
  Estimator estimate;
  std::function<std::unique_ptr<Device>()> openDevice;
  std::function<std::vector<std::string>(const Bundle &, const TargetSpec &)>
      findHazards;
};

struct Search {
  TuningDatabase database;
  TuningKey key;
  std::vector<int64_t> sizes;
  /// Holds a bundle for each candidate.
  std::filesystem::path folder;
  SearchLimits limits;
  SearchTools tools;

  /// Builds and estimates each candidate that lacks a result, until `seconds`
  /// of the budget are gone. These three return whether they finished.
  bool rank(std::span<const Candidate> candidates, double seconds) const;

  /// Times the best estimates, and checks each size's winner.
  bool settleOnGpu() const;

  /// Checks each size's best estimate.
  bool settleInEmulator() const;

  /// Those that are not built yet, until `seconds` of the budget are gone.
  bool build(std::span<const Candidate> candidates, double seconds) const;

  std::filesystem::path folderOf(const Candidate &candidate) const;
  bool isBuilt(const Candidate &candidate) const;
  void record(const TuningResults &results) const;
  /// A line of progress.
  void say(const std::string &text) const;
};

} // namespace kernelgen

#endif // KERNELGEN_TUNING_SEARCH_H
