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

/// Where each routed and shared expert is held. Those with `loads` come first,
/// but for one of three or more; the rest get values out of range.
std::vector<int32_t> randomExpertMap(const MoeProblem &problem,
                                     const ExpertLoads &loads, Random &random);

/// Empty unless the router has a bias. It has few values, so that keys can tie.
std::vector<float> randomRouterBias(const RouteProblem &problem,
                                    Random &random);

/// Logits whose choice is clear: ordinary ones, or of the given kind if such
/// can be found. The kinds have ties, are all equal, or lie far from 0.
std::vector<float> clearLogits(const RouteProblem &problem, Row bias,
                               int64_t kind, Random &random);

ExpertLoads countLoads(std::span<const int32_t> ids, int64_t experts);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_ROUTING_H
