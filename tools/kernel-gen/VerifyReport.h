//===- VerifyReport.h - What verify prints ----------------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_VERIFYREPORT_H
#define KERNELGEN_TOOLS_VERIFYREPORT_H

#include "kernelgen/Reference/Verify.h"

#include <ostream>

namespace kernelgen {

struct TargetTrials {
  std::string target;
  std::vector<Trial> trials;
};

struct VerifyReport {
  std::set<std::string> devices;
  /// Absent when the inputs came from a file.
  std::optional<uint64_t> seed;
  std::vector<TargetTrials> targets;
  /// Why no device could run each of the other targets.
  std::vector<std::string> notRun;

  /// One line for each run that failed, and each target that could not run.
  std::vector<std::string> failures() const;

  void printTable(std::ostream &stream) const;
  void printJson(std::ostream &stream) const;
};

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_VERIFYREPORT_H
