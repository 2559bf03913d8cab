//===- Verify.h - Checking every plan of a program --------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_VERIFY_H
#define KERNELGEN_REFERENCE_VERIFY_H

#include "kernelgen/Reference/Reference.h"

namespace kernelgen {

struct Trial {
  const Plan *plan = nullptr;
  Sizes sizes;
  /// The plan serves only sizes that are too dear, so it ran at a smaller one.
  bool forced = false;
  /// Known only for inputs that we made, and kernels that have tiles.
  std::optional<Coverage> coverage;
  Verdict verdict;
  /// Some tensor had gaps between its rows.
  bool strided = false;
};

/// Without strides and alignments, which would fill a report.
Sizes shownSizes(const CallSizes &bound);

/// Runs every plan at least once, at sizes and on routings chosen for its tile.
/// The result depends only on the program and the seed.
std::vector<Trial> verifyPlans(const Program &program, const Problem &problem,
                               uint64_t seed);

/// One run with that much of the operation's size, on the plan that
/// serves it. With `pack`, one for packed weights comes first.
Trial verifySize(const Program &program, const Problem &problem, int64_t size,
                 uint64_t seed, bool pack = false);

/// Runs a call whose inputs are in place, against a file with every output.
/// Tolerances follow the outputs' types, and `problem` if there is one.
Verdict checkExpected(Invocation &call, const TensorFile &expected,
                      const std::optional<Problem> &problem);

/// What a Reference makes the trials of one plan with.
class Verifier {
public:
  /// Beyond the least that covers a tile, one run may cost this much.
  static constexpr int64_t flopBudget = 10'000'000'000;
  static constexpr int64_t byteBudget = int64_t{1} << 30;
  static constexpr int64_t maxCheapRows = 8192;

  Verifier(const Program &program, const Plan &plan, uint64_t seed,
           std::vector<Trial> &trials);

  bool hasTensor(std::string_view name) const;
  /// The greatest value of a run-time size.
  int64_t limitOf(const std::string &name) const;
  bool serves(const CallSizes &sizes) const {
    return dispatcher.findPlan(sizes) == &plan;
  }

  /// Adds a trial, for which the plan is forced if it does not serve it.
  Trial &addTrial(const CallSizes &sizes);
  /// Adds one whose size `name` is the first from `wanted` up that the plan
  /// serves, else the last below it. A plan that serves none up to `cheap` is
  /// forced; that is safe, as it is only ever forced below what it serves.
  Trial &addTrial(Sizes sizes, const std::string &name, int64_t wanted,
                  int64_t cheap);

  InvocationOptions optionsFor(const Trial &trial) const;
  /// Also leaves gaps after the rows of each tensor that may have strides.
  InvocationOptions withGaps(Trial &trial) const;

  const Program &program;
  const Dispatcher &dispatcher;
  const Plan &plan;
  int64_t tileRows;
  Random random;

private:
  std::vector<Trial> &trials;
};

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_VERIFY_H
