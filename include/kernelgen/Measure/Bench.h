//===- Bench.h - Checking a call, then timing it ----------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_BENCH_H
#define KERNELGEN_MEASURE_BENCH_H

#include "kernelgen/Measure/BenchReport.h"
#include "kernelgen/Measure/Estimate.h"
#include "kernelgen/Measure/Workload.h"

namespace kernelgen {

/// An estimate for each stage of a call.
std::vector<Estimate> estimateCall(const Estimator &estimator,
                                   const Bundle &bundle,
                                   const TargetSpec &target, const Peaks &peaks,
                                   const PlannedCall &call);

/// A wrong result throws CheckFailed, and is never timed.
struct Bench {
  Peaks peaks;
  /// Runs the check. An estimate may go without.
  Device *device = nullptr;
  /// Both are null to estimate.
  GpuQueue *queue = nullptr;
  Timer *timer = nullptr;
  Estimator estimator;
  bool withStages = true;

  /// On seeded data, against the reference.
  BenchCall run(const Bundle &bundle, const TargetSpec &target,
                const Workload &workload) const;
  BenchCall run(const Bundle &bundle, const TargetSpec &target,
                const TensorFile &inputs, const TensorFile &expected,
                bool pack) const;
};

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_BENCH_H
