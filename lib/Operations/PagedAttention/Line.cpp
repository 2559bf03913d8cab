//===- Line.cpp - A batch's work, laid end to end -------------------------===//

#include "Line.h"

namespace kernelgen {
namespace {

using enum DataType;

constexpr int64_t chunk = 64;
/// Only sequences that overlap can pass this, or make the sums wrap.
constexpr int64_t longestLine = 1 << 30;

} // namespace

Line::Line(KernelBuilder &k, Val sequences, Costs costs)
    : k(k), sequences(sequences), costs(std::move(costs)),
      layout(Layout::coalesced({1, chunk}, chunk / k.target().arch().waveSize,
                               k.target().arch().waveSize, k.waves())),
      firstCosts(this->costs(k.constant(I32, 0), layout)) {
  Vals sum =
      forEachChunk({k.constant(I32, 0)}, [](Val each, const Vals &before) {
        return Vals{before[0] + each.sum(Col).number()};
      });
  total = min(max(sum[0], 0), longestLine);
}

Vals Line::forEachChunk(
    const Vals &inits, llvm::function_ref<Vals(Val, const Vals &)> body) const {
  return k.loop(chunk, sequences, chunk, body(firstCosts, inits),
                [&](Val first, const Vals &before) {
                  return body(costs(first, layout), before);
                });
}

/// Counts the sequences that end by each position, and adds up their costs.
llvm::SmallVector<Line::Found, 2>
Line::find(llvm::ArrayRef<Val> positions) const {
  auto passChunk = [&](Val each, const Vals &before) {
    Val ends = each.runningSum(Col) + before.back();
    Vals after;
    for (auto [index, position] : llvm::enumerate(positions)) {
      Val isPassed = ends <= position;
      after.push_back(before[2 * index] + isPassed.to(I32).sum(Col).number());
      after.push_back(before[2 * index + 1] +
                      select(isPassed, each, 0).sum(Col).number());
    }
    after.push_back(before.back() + each.sum(Col).number());
    return after;
  };
  Vals sums = forEachChunk(Vals(2 * positions.size() + 1, k.constant(I32, 0)),
                           passChunk);
  llvm::SmallVector<Found, 2> found;
  for (size_t index = 0; index < positions.size(); ++index)
    found.push_back({min(sums[2 * index], sequences - 1), sums[2 * index + 1]});
  return found;
}

} // namespace kernelgen
