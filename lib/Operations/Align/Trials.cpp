//===- Trials.cpp - Routings that find faults -----------------------------===//

#include "Reference.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <numeric>

namespace kernelgen {

int32_t invalidId(int64_t experts, Random &random) {
  std::array<int32_t, 4> others{static_cast<int32_t>(experts), -2, INT32_MAX,
                                INT32_MIN};
  return random.below(4) != 0 ? -1 : others[random.below(others.size())];
}

std::vector<int32_t> endsFirst(int64_t count, Random &random) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), -1);
  if (count > 0)
    numbers.front() = count - 1;
  if (count > 2)
    random.shuffle(std::span(numbers).subspan(2));
  return numbers;
}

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
  int64_t picks = 0;
  for (const auto &[expert, load] : loads)
    picks += load;
  return (topK == 1 ? picks : picks * 2 / 3) + 3;
}

std::vector<int32_t> scatterLoads(const ExpertLoads &loads, int64_t experts,
                                  int64_t tokens, int64_t topK,
                                  Random &random) {
  std::vector<int32_t> liveTokens = endsFirst(tokens, random);
  liveTokens.resize(std::min(tokens, tokensFor(loads, topK)));
  std::vector<int64_t> picks;
  for (int32_t token : liveTokens)
    for (int64_t choice = 0; choice < topK; ++choice)
      picks.push_back(token * topK + choice);
  if (!picks.empty())
    random.shuffle(std::span(picks).subspan(topK));

  // The last expert goes first, so that its full tile is the last to be cut.
  std::vector<int32_t> owners;
  for (const auto &[expert, load] : loads)
    owners.insert(owners.begin(), load, expert);
  owners.resize(std::min(owners.size(), picks.size()));
  random.shuffle(std::span(owners));

  std::vector<int32_t> ids(tokens * topK);
  for (int32_t &id : ids)
    id = invalidId(experts, random);
  for (size_t index = 0; index < owners.size(); ++index)
    ids[picks[index]] = owners[index];
  return ids;
}

std::vector<int32_t> randomIds(int64_t experts, int64_t picks, Random &random) {
  int64_t empty = experts > 1 ? random.below(experts - 1) : -1;
  std::vector<int32_t> ids(picks);
  for (int32_t &id : ids) {
    id = random.below(experts);
    if (id == empty || random.below(10) == 0)
      id = invalidId(experts, random);
  }
  return ids;
}

ExpertLoads countLoads(std::span<const int32_t> ids, int64_t experts) {
  ExpertLoads loads;
  for (int32_t id : ids)
    if (id >= 0 && id < experts)
      ++loads[id];
  return loads;
}

Coverage coverageOfIds(std::span<const int32_t> ids, int64_t experts,
                       int64_t tileRows) {
  ExpertLoads loads = countLoads(ids, experts);
  Coverage coverage{.emptyExperts = experts - std::ssize(loads)};
  for (const auto &[expert, load] : loads)
    coverage.addRows(load, tileRows);
  return coverage;
}

std::vector<int32_t> idsFor(const Workload &workload, int64_t experts,
                            int64_t topK) {
  // The host holds the inputs of a check, and its reference.
  constexpr int64_t mostPicks = int64_t{1} << 26;
  if (topK > experts || workload.size * topK > mostPicks)
    badInput("cannot route ", workload.size, " tokens to ", topK, " of ",
             experts, " experts; top-k is at most the experts, and there are ",
             "at most ", mostPicks, " picks");
  Random random(workload.seed);
  if (workload.isAwkward)
    return randomIds(experts, workload.size * topK, random);
  std::vector<int32_t> order(experts), ids;
  std::iota(order.begin(), order.end(), 0);
  for (int64_t token = 0; token < workload.size; ++token) {
    for (int64_t pick = 0; pick < topK; ++pick) {
      std::swap(order[pick], order[pick + random.below(experts - pick)]);
      ids.push_back(order[pick]);
    }
  }
  return ids;
}

} // namespace kernelgen
