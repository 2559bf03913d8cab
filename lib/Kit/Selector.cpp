//===- Selector.cpp - From rules to predicates ----------------------------===//

#include "kernelgen/Kit/Selector.h"

#include "kernelgen/Kit/Arithmetic.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace kernelgen {
namespace {

constexpr int64_t kib = 1024, simds = 4;
/// With this many on a SIMD, one wave multiplies while another waits.
constexpr int64_t busyWaves = 2;
/// To bring in one row of an operand takes as long as this many results.
constexpr int64_t resultsPerLoad = 64;
/// After this many rounds, the last one's idle units no longer matter.
constexpr int64_t fewRounds = 4;
/// A unit reads at full speed with this much in flight.
constexpr int64_t bytesInFlight = 32 * kib;
/// The weights of a tile that is worth splitting, and of each part.
constexpr int64_t leastSplitBytes = 256 * kib, leastPartBytes = 64 * kib;
/// Likewise, in trips to memory. Adding the parts takes about three.
constexpr int64_t leastSplitTrips = 8, leastPartTrips = 2;
constexpr int64_t mostParts = 8;

/// Sizes from 1 to `most`, each about 3% above the one before.
std::vector<int64_t> ladder(int64_t most) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < most; size += size / 32 + 1)
    sizes.push_back(size);
  sizes.push_back(most);
  return sizes;
}

bool holds(const Expr &when, const ProductShape &shape, int64_t size,
           int64_t units) {
  std::array<NamedSize, 2> sizes{{{shape.size, size}, {"units", units}}};
  return when.evaluate(sizes) != 0;
}

class Selector {
public:
  Selector(const Target &target, const ProductShape &shape)
      : chip(target.chip()), arch(target.arch()), shape(shape),
        routing(shape.routing.value_or(ProductShape::Routing{1, 1, 1})),
        arithmetic(shape.kind, arch) {}

  std::vector<Selection> select();

private:
  void apply(const Rule &rule, std::span<const Rule> later);
  void race(Selection &choice, std::span<const Rule> later) const;
  void offerUnsorted(const Selection &sorted);
  void splitWhereIdle(Selection &choice);
  Expr gridTest(const Rule &rule) const;

  int64_t sizeWithRows(int64_t rows) const {
    return std::min(rows * routing.experts / routing.topK, shape.maxSize);
  }
  /// The rows of all matrices that are here.
  Expr allRows() const {
    int64_t share = routing.topK * routing.held;
    int64_t common = std::gcd(share, routing.experts);
    return size * (share / common) / (routing.experts / common);
  }
  int64_t colTiles(const Schedule &s) const {
    return divideUp(shape.n, s.tile.n);
  }
  /// On average, an expert's last row tile is half empty.
  Expr tiles(const Schedule &s) const {
    return (ceilDiv(allRows(), s.tile.m) + routing.held / 2) * colTiles(s);
  }
  int64_t workgroupsPerRound(const Schedule &s) const;

  bool holdsHere(const Expr &when, int64_t at) const {
    return holds(when, shape, at, chip.computeUnits);
  }
  /// Whether it holds at any size that no earlier choice serves.
  bool isNeeded(const Expr &when) const {
    return std::ranges::any_of(unserved,
                               [&](int64_t at) { return holdsHere(when, at); });
  }
  void offer(Selection choice);

  const Chip &chip;
  const Architecture &arch;
  const ProductShape &shape;
  ProductShape::Routing routing;
  Arithmetic arithmetic;
  Expr size = Expr::named(shape.size), units = Expr::named("units");
  std::vector<int64_t> unserved = ladder(shape.maxSize);
  std::vector<Selection> choices;
};

/// On one unit: as many as keep it busy, if its registers and LDS hold them.
int64_t Selector::workgroupsPerRound(const Schedule &s) const {
  if (s.persistent)
    return s.persistent;
  int64_t registers = registerBudget(s, arch, arithmetic.words(s)).first;
  int64_t waves = std::min(busyWaves, arch.registersPerSimd / registers);
  int64_t inShared = arch.sharedBytes / (s.slots * arithmetic.slotBytes(s));
  return std::max<int64_t>(std::min(waves * simds / s.waveCount(), inShared),
                           1);
}

Expr Selector::gridTest(const Rule &rule) const {
  Expr count = tiles(rule.schedule), covers = count >= units;
  switch (rule.grid) {
  case Rule::Grid::Anything:
    return 1;
  case Rule::Grid::Cover:
    return covers;
  case Rule::Grid::CoverThinly:
    return covers && count <= units * fewRounds;
  case Rule::Grid::CoverEvenly:
    return shape.k >= 2 * shape.n ? covers : isEqual(count % units, 0);
  }
  return 0;
}

/// A partial round takes as long as a full one.
void Selector::race(Selection &choice, std::span<const Rule> later) const {
  auto roundTime = [&](const Schedule &s) {
    return workgroupsPerRound(s) *
           (s.tile.m * s.tile.n + resultsPerLoad * (s.tile.m + s.tile.n));
  };
  int64_t tick = roundTime(choice.schedule);
  for (const Rule &rule : later)
    tick = std::gcd(tick, roundTime(rule.schedule));
  auto time = [&](const Schedule &s) {
    return ceilDiv(tiles(s), units * workgroupsPerRound(s)) *
           (roundTime(s) / tick);
  };
  const Schedule &next = later.front().schedule;
  Expr best = time(next);
  for (const Rule &rule : later.subspan(1))
    best = min(best, time(rule.schedule));

  int64_t rowTiles =
      fewRounds * chip.computeUnits * workgroupsPerRound(next) / colTiles(next);
  int64_t horizon = sizeWithRows(rowTiles * next.tile.m / routing.held);
  Expr wins = size <= horizon && time(choice.schedule) < best;
  if (!isNeeded(size > choice.upTo && wins))
    return;
  choice.when = choice.when || wins;
  choice.upTo = horizon;
  choice.reason += "; or larger tiles would leave units idle";
}

/// Every workgroup then routes all tokens, which pays for more of them where
/// there are few workgroups. It may quantise them too, but only the fewest.
void Selector::offerUnsorted(const Selection &sorted) {
  bool hasFewWorkgroups = sorted.schedule.persistent;
  std::vector<int64_t> limits;
  if (!hasFewWorkgroups || arithmetic.format.activations.isQuantised())
    limits.push_back(fewestTokens);
  if (hasFewWorkgroups)
    limits.push_back(decodeRows);
  for (int64_t limit : limits) {
    Selection choice = sorted;
    choice.schedule.unsorted = limit;
    choice.upTo = std::min(limit, sorted.upTo);
    choice.when = size <= choice.upTo;
    choice.suffix = strCat("_unsorted", limit);
    splitWhereIdle(choice);
    offer(choice);
  }
}

/// Splits K while half of the reads that the device needs in flight would be
/// missing. Persistent experts do so while half of the units have no tile.
void Selector::splitWhereIdle(Selection &choice) {
  const Schedule &s = choice.schedule;
  int64_t bytes = s.tile.n * arithmetic.bBytes(shape.k);
  int64_t inFlight = std::max<int64_t>(s.slots - 1, 1) * s.tile.n *
                     arithmetic.bBytes(s.tile.k);
  int64_t perUnit = divideUp(bytesInFlight, inFlight);
  bool countsTiles = shape.routing && s.persistent;
  int64_t trips = countsTiles ? 0 : bytes / inFlight;
  Expr count =
      (shape.routing ? min(max(allRows(), 1), routing.held) : 1) * colTiles(s);
  Expr isIdle = count <= (countsTiles ? units : units * perUnit) / 2;
  if ((bytes < leastSplitBytes && trips < leastSplitTrips) ||
      !holdsHere(isIdle, 1))
    return;

  int64_t least = count.evaluate(Sizes{{shape.size, 1}});
  Selection split = choice;
  split.schedule.split = std::bit_floor<uint64_t>(std::min(
      {chip.computeUnits * perUnit / least,
       std::max(bytes / leastPartBytes, trips / leastPartTrips), mostParts}));
  split.reason = "bound by reading weights, and too few tiles: K is split";
  if (holdsHere(isIdle, choice.upTo)) {
    choice = split;
    return;
  }
  split.when = choice.when && isIdle;
  offer(split);
}

void Selector::apply(const Rule &rule, std::span<const Rule> later) {
  if (rule.family.value_or(arch.family) != arch.family ||
      (!rule.chip.empty() && rule.chip != chip.name) ||
      shape.n < rule.leastCols || shape.k < rule.leastDepth ||
      (rule.isTight &&
       (shape.k % rule.schedule.tile.k != 0 || shape.singleScale)))
    return;
  Selection choice{rule.schedule, gridTest(rule),
                   rule.mostRows ? sizeWithRows(*rule.mostRows) : shape.maxSize,
                   std::string(rule.reason), std::string(rule.suffix)};
  if (rule.leastRows)
    choice.when = size >= sizeWithRows(rule.leastRows) && choice.when;
  if (rule.mostRows || shape.routing)
    choice.when = size <= choice.upTo && choice.when;
  if (rule.races && !later.empty())
    race(choice, later);
  if (rule.schedule.isDecode() && routing.mayBeUnsorted &&
      !std::ranges::count(shape.avoided, "unsorted"))
    offerUnsorted(choice);
  if (rule.schedule.isDecode() || rule.maySplit)
    splitWhereIdle(choice);
  offer(choice);
}

void Selector::offer(Selection choice) {
  if (std::erase_if(unserved,
                    [&](int64_t at) { return holdsHere(choice.when, at); }))
    choices.push_back(std::move(choice));
}

std::vector<Selection> Selector::select() {
  std::vector<Rule> rules = productRules(arch, shape);
  std::erase_if(rules,
                [&](const Rule &rule) { return shape.avoids(rule.schedule); });
  if (!rules.empty())
    rules.back().mostRows.reset();
  for (size_t i = 0; i < rules.size(); ++i)
    apply(rules[i], std::span(rules).subspan(i + 1));
  if (choices.empty())
    internalError("every tile spills on ", chip.name);
  // On another device, it must also take what those left out would have.
  choices.back().when = shape.routing ? size <= shape.maxSize : 1;
  choices.back().upTo = shape.maxSize;
  for (const std::string &tile : shape.avoided)
    choices.back().reason += strCat("; ", tile, " would spill");
  return choices;
}

} // namespace

bool ProductShape::avoids(const Schedule &s) const {
  return std::ranges::count(avoided, strCat(s.tile.m, 'x', s.tile.n)) != 0;
}

std::vector<Selection> selectSchedules(const Target &target,
                                       const ProductShape &shape) {
  return Selector(target, shape).select();
}

const Selection &selectionAt(std::span<const Selection> choices,
                             const ProductShape &shape, int64_t size,
                             int64_t units) {
  return *std::ranges::find_if(choices, [&](const Selection &choice) {
    return holds(choice.when, shape, std::min(size, shape.maxSize), units);
  });
}

} // namespace kernelgen
