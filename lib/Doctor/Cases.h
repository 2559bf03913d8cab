//===- Cases.h - The problems that doctor tries -----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_DOCTOR_CASES_H
#define KERNELGEN_LIB_DOCTOR_CASES_H

#include "kernelgen/Operation/Problem.h"

#include <filesystem>

namespace kernelgen {

struct Case {
  /// The command that builds it, less `--arch` and `-o`.
  std::string name;
  Problem problem;
  /// Every target builds the examples, but not every format.
  bool mayBeRefused = false;

  /// With the listings of its scheduled ops.
  void build(std::string_view chip, const std::filesystem::path &folder) const;
};

/// Each operation's examples, and as many more as it takes to meet every
/// format, type and activation. Operations take turns, so that a run that is
/// cut short has seen them all.
std::vector<Case> declaredCases();

/// What a layer of a real model needs, at its true size. Its config is written
/// to `scratch`.
std::vector<Case> modelCases(const std::filesystem::path &scratch);

} // namespace kernelgen

#endif // KERNELGEN_LIB_DOCTOR_CASES_H
