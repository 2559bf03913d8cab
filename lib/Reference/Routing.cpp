//===- Routing.cpp - Routings that find faults ----------------------------===//

#include "kernelgen/Reference/Routing.h"

#include "kernelgen/Support/Math.h"

#include <numeric>

namespace kernelgen {
namespace {

/// Usually -1, as servers mark a masked slot.
int32_t invalidId(int64_t experts, Random &random) {
  std::array<int32_t, 4> others{static_cast<int32_t>(experts), -2, INT32_MAX,
                                INT32_MIN};
  return random.below(4) != 0 ? -1 : others[random.below(others.size())];
}

/// The numbers below `count`: the last, then 0, then the rest at random.
std::vector<int32_t> endsFirst(int64_t count, Random &random) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), -1);
  if (count > 0)
    numbers.front() = count - 1;
  if (count > 2)
    random.shuffle(std::span(numbers).subspan(2));
  return numbers;
}

} // namespace

ExpertLoads loadsAroundTile(int64_t experts, int64_t maxInUse, int64_t tileRows,
                            int64_t maxTiles, Random &random) {
  std::array<int64_t, 5> wishes{tileRows, tileRows / 2 + 1, tileRows + 1, 1,
                                tileRows - 1};
  constexpr size_t required = 2;
  std::vector<int32_t> order = endsFirst(experts, random);
  ExpertLoads loads;
  int64_t tiles = 0;
  for (size_t index = 0; index < wishes.size(); ++index) {
    tiles += divideUp(wishes[index], tileRows);
    if (index >= required && tiles > maxTiles)
      break;
    loads[order[index % maxInUse]] += wishes[index];
  }
  return loads;
}

int64_t tokensFor(const ExpertLoads &loads, int64_t topK) {
  int64_t slots = 0;
  for (const auto &[expert, load] : loads)
    slots += load;
  return (topK == 1 ? slots : slots * 2 / 3) + 3;
}

std::vector<int32_t> scatterLoads(const ExpertLoads &loads, int64_t experts,
                                  int64_t tokens, int64_t topK,
                                  Random &random) {
  std::vector<int32_t> liveTokens = endsFirst(tokens, random);
  liveTokens.resize(std::min(tokens, tokensFor(loads, topK)));
  std::vector<int64_t> slots;
  for (int32_t token : liveTokens)
    for (int64_t choice = 0; choice < topK; ++choice)
      slots.push_back(token * topK + choice);
  if (!slots.empty())
    random.shuffle(std::span(slots).subspan(topK));

  // The last expert goes first, so that its full tile is the last to be cut.
  std::vector<int32_t> owners;
  for (const auto &[expert, load] : loads)
    owners.insert(owners.begin(), load, expert);
  owners.resize(std::min(owners.size(), slots.size()));
  random.shuffle(std::span(owners));

  std::vector<int32_t> ids(tokens * topK);
  for (int32_t &id : ids)
    id = invalidId(experts, random);
  for (size_t index = 0; index < owners.size(); ++index)
    ids[slots[index]] = owners[index];
  return ids;
}

std::vector<int32_t> randomIds(int64_t experts, int64_t slots, Random &random) {
  int64_t empty = experts > 1 ? random.below(experts - 1) : -1;
  std::vector<int32_t> ids(slots);
  for (int32_t &id : ids) {
    id = random.below(experts);
    if (id == empty || random.below(10) == 0)
      id = invalidId(experts, random);
  }
  return ids;
}

std::vector<int32_t> randomExpertMap(const MoeProblem &problem,
                                     const ExpertLoads &loads, Random &random) {
  std::vector<int32_t> wanted;
  for (const auto &[expert, load] : loads)
    wanted.insert(wanted.begin(), expert);
  if (wanted.size() > 2)
    wanted.erase(wanted.begin() + 1);
  for (int64_t shared = 0; shared < problem.sharedExperts; ++shared)
    if (random.below(4) != 0)
      wanted.insert(wanted.begin() + !wanted.empty(), problem.experts + shared);

  std::vector<int32_t> map(problem.experts + problem.sharedExperts);
  for (int32_t &place : map)
    place = invalidId(problem.localExperts, random);
  std::vector<int32_t> places = endsFirst(problem.localExperts, random);
  for (size_t index = 0; index < std::min(wanted.size(), places.size());
       ++index)
    map[wanted[index]] = places[index];
  return map;
}

std::vector<float> randomRouterBias(const RouteProblem &problem,
                                    Random &random) {
  float step = problem.router.scoring == Scoring::Sigmoid
                   ? 0.05F
                   : 0.7F / problem.experts;
  std::vector<float> bias(problem.router.bias ? problem.experts : 0);
  for (float &value : bias)
    value = step * (random.below(9) - 5);
  return bias;
}

std::vector<float> clearLogits(const RouteProblem &problem, Row bias,
                               int64_t kind, Random &random) {
  enum Kind { Ordinary, Coarse, Equal, Far, Count };
  constexpr int patience = 8;
  float far = problem.router.scoring == Scoring::Softmax ? 100 : -12;
  std::vector<float> logits(problem.experts);
  for (int tries = 0;; ++tries) {
    int64_t chosen = tries < patience ? kind % Count : Ordinary;
    for (float &logit : logits) {
      logit = chosen == Equal ? 0.3F : random.between(-3, 3);
      if (chosen == Coarse)
        logit = std::floor(logit) + 0.3F;
      if (chosen == Far)
        logit += far;
    }
    if (plainRoute(problem, logits, bias).isClear)
      return logits;
  }
}

ExpertLoads countLoads(std::span<const int32_t> ids, int64_t experts) {
  ExpertLoads loads;
  for (int32_t id : ids)
    if (id >= 0 && id < experts)
      ++loads[id];
  return loads;
}

} // namespace kernelgen
