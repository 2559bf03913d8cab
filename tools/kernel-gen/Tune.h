//===- Tune.h - The parts of kernel-gen tune --------------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_TUNE_H
#define KERNELGEN_TOOLS_TUNE_H

#include "Measuring.h"
#include "kernelgen/Tuning/Search.h"

namespace kernelgen {

struct TuneOptions {
  std::string database = "tuning.db", device;
  std::vector<int64_t> sizes;
  SearchLimits limits;
  bool restart = false;
  ReportFormat format = ReportFormat::Table;
};

void addSearchOptions(CLI::App &command, TuneOptions &options);

struct TuningDevice {
  /// "emu", "hip" or "cuda".
  std::string name;
  int64_t units = 0;
};

/// As `chooseDevice`, but it starts no driver in this process.
TuningDevice probeDevice(const std::string &targetId,
                         const std::string &device);

/// Prepares the database. The search still lacks a way to build.
Search startSearch(const TuneOptions &options, const TuningKey &key,
                   std::vector<int64_t> sizes, const std::string &device,
                   const std::filesystem::path &folder);

/// Prints each size's winner.
void reportSearches(std::span<const Search> searches, bool finished,
                    ReportFormat format);

/// The database of estimates in a folder of candidates.
std::filesystem::path indexOfCandidates(const std::filesystem::path &folder);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_TUNE_H
