//===- Checks.h - What doctor does on the card ------------------*- C++ -*-===//
//
// Each check opens the card, so each needs a process of its own. One that fails
// throws, and any other says what it found.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_DOCTOR_CHECKS_H
#define KERNELGEN_LIB_DOCTOR_CHECKS_H

#include "Machine.h"
#include "kernelgen/Measure/Estimate.h"

#include <filesystem>

namespace kernelgen {

struct Finding {
  std::string text;
  /// No result is wrong, but we would like to hear of it.
  bool isNotable = false;
};

/// Every plan of a bundle, as `verify` does it.
Finding checkResults(const Card &card, const std::filesystem::path &folder);

/// The largest of `sizes` at which workgroups of one launch pass data to each
/// other, and give the same bits in any order. It leaves the card alone.
std::optional<int64_t> sizeThatShares(const Card &card,
                                      const std::filesystem::path &folder,
                                      const std::vector<int64_t> &sizes);

/// Checks one call, and repeats it while another stream floods the memory.
Finding checkUnderLoad(const Card &card, const std::filesystem::path &folder,
                       int64_t size);

/// The bytes that a large copy reads and writes in a second.
double measureBandwidth(const Card &card);

/// Checks one call, and times it as `bench` does.
Finding timeCall(const Card &card, const std::filesystem::path &folder,
                 int64_t size, double bandwidth, const Estimator &estimator);

/// A small kernel that tries something which the emulator had to assume.
struct Probe {
  std::string name;
  std::function<Finding()> run;
};

/// None for a target that needs no emulator. The card must outlive them.
std::vector<Probe> probesFor(const Card &card);

} // namespace kernelgen

#endif // KERNELGEN_LIB_DOCTOR_CHECKS_H
