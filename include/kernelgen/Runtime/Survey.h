//===- Survey.h - What a driver says of its machine -------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_SURVEY_H
#define KERNELGEN_RUNTIME_SURVEY_H

#include "kernelgen/Runtime/Gpu.h"

namespace kernelgen {

struct GpuIdentity {
  /// "NVIDIA H100".
  std::string product;
  /// "gfx942:sramecc+:xnack-", or "sm_90a".
  std::string targetId;
  int64_t units = 0;
};

struct DriverSurvey {
  /// "HIP 6.2".
  std::string version;
  /// By ordinal.
  std::vector<GpuIdentity> gpus;
};

DriverSurvey surveyDriver(GpuApi api);

/// Where the driver's library is looked for, best first.
std::vector<std::string> driverFiles(GpuApi api);

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_SURVEY_H
