//===- Choices.h - What to try, and what won --------------------*- C++ -*-===//

#ifndef KERNELGEN_TUNING_CHOICES_H
#define KERNELGEN_TUNING_CHOICES_H

#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Runtime/Manifest.h"
#include "kernelgen/Tuning/Database.h"

#include <set>

namespace kernelgen {

/// The default first; then each schedule of the default's kernels; then each of
/// those with one field changed. The compiler refuses those that do not fit.
std::vector<Candidate> listCandidates(const Problem &problem,
                                      const TargetSpec &built);

/// Powers of two, from decode to prefill.
std::vector<int64_t> sizesToTune(const Problem &problem);

/// Whether a time is better than the default's by more than its basis can
/// be trusted to.
bool beats(double seconds, double defaultSeconds, Basis basis);

/// Those that were wrong at any size.
std::set<Candidate> wrongCandidates(const TuningResults &results);

struct Winner {
  /// The same as `standard`, unless another beat it.
  TuningResult best;
  /// The default's.
  TuningResult standard;

  /// Otherwise the budget ran out, and `best` is only the best so far.
  bool isFinished() const { return standard.standing == Standing::Final; }
};

/// For each size whose search has finished, or has a checked candidate that
/// beat the default.
std::map<int64_t, Winner> findWinners(const TuningResults &results);

/// The tuned size that speaks for a size: the next at or above it, unless that
/// is twice as large, or its winner was not shown to be as fast so far down.
const Winner *winnerFor(const std::map<int64_t, Winner> &winners, int64_t size);

/// Holds for the calls that the winner at `size` speaks for.
Expr predicateFor(const Problem &problem,
                  const std::map<int64_t, Winner> &winners, int64_t size);

} // namespace kernelgen

#endif // KERNELGEN_TUNING_CHOICES_H
