//===- ProfileFile.h - The totals of one of rocprof's files -----*- C++ -*-===//

#ifndef KERNELGEN_LIB_MEASURE_PROFILEFILE_H
#define KERNELGEN_LIB_MEASURE_PROFILEFILE_H

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace kernelgen {

struct Mean {
  long double sum = 0;
  int64_t count = 0;

  std::optional<double> value() const {
    return count > 0 ? std::optional<double>(sum / count) : std::nullopt;
  }
};

struct KernelTotals {
  int64_t calls = 0;
  Mean nanoseconds;
  std::map<std::string, Mean, std::less<>> counters;
};

struct ProfileFile {
  /// From the best source of times to the worst. Counters slow a run down.
  enum class Kind { Trace, Statistics, Counters };

  std::filesystem::path path;
  Kind kind = Kind::Trace;
  std::map<std::string, KernelTotals, std::less<>> kernels;
  bool isAboutKernels = false;
  /// Why it is not, or has none; or empty.
  std::string refusal;
  /// Why some figures are missing; or empty.
  std::string warning;
};

/// Throws if a file that is about kernels is damaged.
ProfileFile readProfileFile(const std::filesystem::path &path);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MEASURE_PROFILEFILE_H
