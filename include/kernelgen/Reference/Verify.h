//===- Verify.h - Checking every plan of a target ---------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_VERIFY_H
#define KERNELGEN_REFERENCE_VERIFY_H

#include "kernelgen/Reference/Compare.h"
#include "kernelgen/Runtime/Program.h"

namespace kernelgen {

/// What one run met. Only MoE and align have experts to be empty.
struct Coverage {
  int64_t fullTiles = 0;
  int64_t partialTiles = 0;
  int64_t emptyExperts = 0;
};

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

/// One run with `size` tokens, rows, or queries and keys, on the plan that
/// serves it. With `pack`, one for packed weights comes first.
Trial verifySize(const Program &program, const Problem &problem, int64_t size,
                 uint64_t seed, bool pack = false);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_VERIFY_H
