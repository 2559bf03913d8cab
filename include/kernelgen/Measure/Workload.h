//===- Workload.h - The calls that get timed --------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_WORKLOAD_H
#define KERNELGEN_MEASURE_WORKLOAD_H

#include "kernelgen/Measure/Recorder.h"
#include "kernelgen/Measure/Work.h"
#include "kernelgen/Reference/Trials.h"

namespace kernelgen {

struct Workload {
  /// Tokens, rows, or the queries and keys of a sequence.
  int64_t size = 0;
  /// Sequences, for attention.
  int64_t batch = 1;
  /// For align; a MoE layer has its own.
  int64_t topK = 8;
  uint64_t seed = 0;
  /// Packs the weights, if a plan for packed ones serves the size.
  bool pack = true;
};

/// As a manifest names it: "moe".
std::string kindOf(const Problem &problem);

/// From decode to prefill.
std::vector<int64_t> usualSizes(const Problem &problem);

/// The sizes of a call, and those of its inputs that decide how much work it
/// is. It must not outlive its Dispatcher.
struct CallContents {
  CallSizes sizes;
  std::vector<int32_t> expertIds;
  std::vector<SequenceLengths> sequences;
  /// If this is empty, a rank holds the first of the experts.
  std::vector<int32_t> expertMap;
};

/// Each token chooses distinct experts, all equally likely.
CallContents makeContents(const Dispatcher &dispatcher, const Problem &problem,
                          const Workload &workload);

/// Of a call that has run. A routing that it found for itself is known too.
CallContents readContents(const Dispatcher &dispatcher, const CallSizes &sizes,
                          const Recorder &recorder);

/// Runs the call on seeded data, against the reference.
Verdict checkContents(const Program &program, const Problem &problem,
                      const CallContents &contents, uint64_t seed);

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
