//===- Workload.h - The calls that get timed --------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_WORKLOAD_H
#define KERNELGEN_MEASURE_WORKLOAD_H

#include "kernelgen/Measure/Recorder.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Reference/Verify.h"

namespace kernelgen {

/// Runs a call on seeded data, against the problem's reference.
inline Verdict checkContents(const Program &program, const Problem &problem,
                             const CallContents &contents, uint64_t seed) {
  Random random(seed);
  return problem.reference()->check(program, contents, random);
}

/// Of a call that has run. A routing that it found for itself is known too.
CallContents readContents(const Dispatcher &dispatcher, const CallSizes &sizes,
                          const Recorder &recorder);

struct PlannedCall {
  const Plan *plan = nullptr;
  /// Without the workspace, which another plan might not need.
  Work work;
  /// Without the launches that an empty grid skips.
  std::vector<Stage> stages;
};

/// Without a `problem`, it can count only bytes.
PlannedCall planCall(const Dispatcher &dispatcher,
                     const std::optional<Problem> &problem,
                     const CallContents &contents);

/// An entry of a file of workloads.
struct LabelledWorkloads {
  std::string label;
  /// A JSON object with some of the fields of a manifest's problem.
  std::string problem;
  std::vector<Workload> workloads;

  /// Whether the manifest's problem has each of those fields, alike.
  bool appliesTo(const Manifest &manifest) const;
};

std::vector<LabelledWorkloads> readWorkloads(const std::filesystem::path &path);

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_WORKLOAD_H
