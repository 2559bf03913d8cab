//===- Rounds.h - What the parts of a search share --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_TUNING_ROUNDS_H
#define KERNELGEN_LIB_TUNING_ROUNDS_H

#include "kernelgen/Measure/Bench.h"
#include "kernelgen/Support/Isolation.h"
#include "kernelgen/Tuning/Search.h"

namespace kernelgen {

/// A check also waits for the reference, so it gets this many timeouts.
inline constexpr double checkPatience = 10;

/// The results at a size that have a time on that basis, fastest first, without
/// the default and those that are known to be wrong.
TuningResults contenders(const TuningResults &results, int64_t size,
                         Basis basis);

/// Whether every candidate has its estimate at that size.
bool isRanked(const Search &search, int64_t size);

/// The first fault that `verify` would report, if any.
std::optional<std::string> findFault(const Search &search, const Bundle &bundle,
                                     Device &device);

/// Whether it has passed those checks at any size.
bool wasVerified(const TuningResults &results, const Candidate &candidate,
                 Basis basis);

} // namespace kernelgen

#endif // KERNELGEN_LIB_TUNING_ROUNDS_H
