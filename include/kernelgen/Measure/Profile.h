//===- Profile.h - Running and reading rocprof ------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_PROFILE_H
#define KERNELGEN_MEASURE_PROFILE_H

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kernelgen {

struct KernelProfile {
  /// Without the ".kd" that a profiler adds.
  std::string name;
  int64_t calls = 0;
  std::optional<double> meanNanoseconds;
  /// The mean over the calls, of only the counters that were recorded.
  std::map<std::string, double> counters;
};

struct Profile {
  /// The one that takes the most time first.
  std::vector<KernelProfile> kernels;
  std::vector<std::string> files;
  /// What was left out, and why.
  std::vector<std::string> warnings;
};

/// Reads a profiler's CSV file, or those in a folder and its `pmc_*` and host
/// folders. Memory grows with the kernels, and with the dispatches of a file
/// that has a row for each counter.
Profile readProfile(const std::filesystem::path &path);

struct ProfileRequest {
  /// 1, 2 or 3; without it, the newest on the PATH.
  std::optional<int64_t> version;
  std::vector<std::string> counters;
  /// The arguments after `kernel-gen bench DIR`.
  std::vector<std::string> benchArguments;
  /// Receives the profiler's files. It must not exist yet.
  std::optional<std::filesystem::path> keep;
};

/// Runs this program's `bench` under the profiler, in a new folder: once for
/// the times, and once more for the counters, which disturb them.
Profile profileBundle(const std::filesystem::path &bundle,
                      const ProfileRequest &request);

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_PROFILE_H
