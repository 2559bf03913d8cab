//===- VerifyReport.h - What verify prints ----------------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_VERIFYREPORT_H
#define KERNELGEN_TOOLS_VERIFYREPORT_H

#include "kernelgen/Emulator/Statistics.h"
#include "kernelgen/Reference/Verify.h"

#include <ostream>

namespace kernelgen {

struct TargetTrials {
  std::string target;
  std::vector<Trial> trials;
  std::vector<std::string> hazards;
};

struct VerifyReport {
  std::set<std::string> devices;
  /// Absent when the inputs came from a file.
  std::optional<uint64_t> seed;
  std::vector<TargetTrials> targets;
  /// Why no device could run each of the other targets.
  std::vector<std::string> notRun;
  std::optional<EmulatorStatistics> counts;

  /// One line for each hazard, failed run, and target that could not run.
  std::vector<std::string> failures() const;

  void printTable(std::ostream &stream) const;
  void printJson(std::ostream &stream) const;
};

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_VERIFYREPORT_H
