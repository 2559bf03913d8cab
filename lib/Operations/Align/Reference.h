//===- Reference.h - Sorting, plainly, and routings to try ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ALIGN_REFERENCE_H
#define KERNELGEN_LIB_OPERATIONS_ALIGN_REFERENCE_H

#include "Operation.h"

#include "kernelgen/Reference/Reference.h"

namespace kernelgen {

struct AlignedPicks {
  std::vector<int32_t> sortedIds;
  std::vector<int32_t> expertIds;
  int32_t paddedTotal = 0;
};

AlignedPicks plainAlign(const AlignProblem &problem,
                        std::span<const int32_t> ids);

Verdict checkAlign(const Program &program, const AlignProblem &problem,
                   std::span<const int32_t> ids, int64_t topK,
                   const InvocationOptions &options = {});

/// How many picks each expert in use is given.
using ExpertLoads = std::map<int32_t, int64_t>;

/// Loads around a tile's size, on at most `maxInUse` experts. The last expert
/// has a full tile and the first a partial one; more follow, up to `maxTiles`.
ExpertLoads loadsAroundTile(int64_t experts, int64_t maxInUse, int64_t tileRows,
                            int64_t maxTiles, Random &random);

/// Enough tokens to give some of them several of the loads' picks, some one and
/// some none.
int64_t tokensFor(const ExpertLoads &loads, int64_t topK);

/// The ids of `tokens` tokens, with as much of the loads as fits. The last
/// token's picks are filled first; picks left over get ids out of range.
std::vector<int32_t> scatterLoads(const ExpertLoads &loads, int64_t experts,
                                  int64_t tokens, int64_t topK, Random &random);

/// Ids spread over every expert but one, and a tenth of them out of range.
std::vector<int32_t> randomIds(int64_t experts, int64_t picks, Random &random);

/// For timing, each token chooses distinct experts, all equally likely.
std::vector<int32_t> idsFor(const Workload &workload, int64_t experts,
                            int64_t topK);

/// The numbers below `count`: the last, then 0, then the rest at random.
std::vector<int32_t> endsFirst(int64_t count, Random &random);
/// Usually -1, as servers mark a masked pick.
int32_t invalidId(int64_t experts, Random &random);

ExpertLoads countLoads(std::span<const int32_t> ids, int64_t experts);
Coverage coverageOfIds(std::span<const int32_t> ids, int64_t experts,
                       int64_t tileRows);

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ALIGN_REFERENCE_H
