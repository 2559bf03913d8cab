//===- Routing.h - Routings that find faults --------------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_ROUTING_H
#define KERNELGEN_REFERENCE_ROUTING_H

#include "kernelgen/Reference/TestData.h"

namespace kernelgen {

/// How many slots each expert in use is given.
using ExpertLoads = std::map<int32_t, int64_t>;

/// Loads around a tile's size, on at most `maxInUse` experts. The last expert
/// has a full tile and the first a partial one; more follow, up to `maxTiles`.
ExpertLoads loadsAroundTile(int64_t experts, int64_t maxInUse, int64_t tileRows,
                            int64_t maxTiles, Random &random);

/// Enough tokens to give some of them several of the loads' slots, some one and
/// some none.
int64_t tokensFor(const ExpertLoads &loads, int64_t topK);

/// The ids of `tokens` tokens, with as much of the loads as fits. The last
/// token's slots are filled first; slots left over get ids out of range.
std::vector<int32_t> scatterLoads(const ExpertLoads &loads, int64_t experts,
                                  int64_t tokens, int64_t topK, Random &random);

/// Ids spread over every expert but one, and a tenth of them out of range.
std::vector<int32_t> randomIds(int64_t experts, int64_t slots, Random &random);

ExpertLoads countLoads(std::span<const int32_t> ids, int64_t experts);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_ROUTING_H
