//===- Doctor.h - Trying everything on a first card -------------*- C++ -*-===//
//
// docs/doctor.md says what is checked, and how to read the report.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_DOCTOR_DOCTOR_H
#define KERNELGEN_DOCTOR_DOCTOR_H

#include "kernelgen/Measure/Estimate.h"

#include <iosfwd>

namespace kernelgen {

struct DoctorOptions {
  /// Keeps the checks whose names start with any of these; or all.
  std::vector<std::string> only;
  /// In seconds: for the whole, and for one check's use of the GPU.
  double budget = 300, timeout = 30;
  /// "kernel-gen 0.1.0".
  std::string version;
  Estimator estimator;
};

/// Prints the report, and then throws unless every check ran and none failed.
/// It forks, so the caller must have started neither threads nor a driver.
void runDoctor(const DoctorOptions &options, std::ostream &report);

} // namespace kernelgen

#endif // KERNELGEN_DOCTOR_DOCTOR_H
