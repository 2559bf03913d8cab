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
  std::string device;
  /// Absent when the inputs came from a file.
  std::optional<uint64_t> seed;
  std::vector<TargetTrials> targets;

  /// One line for each run that failed.
  std::vector<std::string> failures() const;

  void printTable(std::ostream &stream) const;
  void printJson(std::ostream &stream) const;
};

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_VERIFYREPORT_H
