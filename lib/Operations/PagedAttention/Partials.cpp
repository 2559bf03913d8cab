//===- Partials.cpp - Results that several teams bring together -----------===//

#include "Partials.h"

#include <bit>
#include <cfloat>

namespace kernelgen {
namespace {

using enum DataType;
using Partial = OnlineSoftmax::Partial;

/// For each row: a peak and a sum, in two places.
constexpr int64_t statisticsOfRow = 4;

} // namespace

/// A merge takes as long as its trips to the L2, so registers are filled with
/// loads. Another level costs more than a second trip.
Partials::Partials(KernelBuilder &k, const Expr &mostTeams, int64_t columns,
                   TileSize tile, int64_t usualRows, Val column)
    : k(k), columns(columns), tile(tile), column(column),
      counters(k.tensor("arrivals", I64, {mostTeams, columns})),
      statistics(k.tensor("partial_sums", F32,
                          {2 * columns, mostTeams, tile.m, statisticsOfRow})),
      values(k.tensor("partial_values", F32,
                      {2 * columns, mostTeams, tile.m, tile.k})),
      teamCount(k.size(mostTeams)) {
  constexpr int64_t vector = 4;
  int64_t registers = k.target().arch().vendor == Vendor::Nvidia ? 144 : 96;
  int64_t rows =
      std::clamp<int64_t>(std::bit_ceil<uint64_t>(usualRows), 1,
                          std::max<int64_t>(k.threads() * 16 / tile.k, 1));
  layout = k.coalesced({std::min(rows, tile.m), tile.k}, vector);
  int64_t each =
      layout.registerCount() + 2 * layout.collapsed(Col).registerCount();
  batch =
      std::bit_floor<uint64_t>(std::clamp<int64_t>(registers / each, 2, 16));
  levelBits = log2Of(batch) + (usualRows <= rows || batch < 4);
}

/// An item that several teams share ends in a later team than it starts in. So
/// with two slots for each team, each item's parts can lie side by side.
Partials::Slots Partials::slotsFrom(Val first, Val rank, Val level,
                                    Val rows) const {
  Val row = ((column * teamCount + first) * 2 + rank).to(I64) * tile.m;
  return {statistics.view(row * statisticsOfRow + (level % 2 * 2).to(I64), rows,
                          2, statisticsOfRow),
          values.view(row * tile.k, rows, tile.k, tile.k)};
}

void Partials::store(const Slots &slots, Val row, const Partial &part) {
  slots.values.store(part.values, row, 0);
  slots.statistics.store(part.peak, row, 0);
  slots.statistics.store(part.sum, row, 1);
}

/// A part that does not exist lies out of bounds.
Partial Partials::load(const Slots &slots, Val row, Val exists) const {
  Layout pairs = layout.collapsed(Col);
  pairs.registers.insert(pairs.registers.begin(), TileBit::col(0));
  Val both = slots.statistics.load(pairs, row, 0);
  Point line{layout.shape()[Row], 1};
  return {select(exists, both.extract({0, 0}, line), -FLT_MAX),
          both.extract({0, 1}, line), slots.values.load(layout, row, 0)};
}

void Partials::save(Val team, Val first, Val rows, const Partial &part) const {
  store(slotsFrom(first, team - first, k.constant(I32, 0), rows), 0, part);
}

void Partials::merge(
    Val team, Val first, Val count, Val rows,
    llvm::function_ref<void(Val, const Partial &)> finish) const {
  Val zero = k.constant(I32, 0), nothing = k.constant(F32, 0);

  // Each of a node's parts stands for `span` teams, from its `base` on.
  auto climb = [&](const Vals &state) -> Vals {
    Val level = state[0], shift = level * levelBits;
    Val span = 1 << shift, reach = span << levelBits;
    Val base = (team - first) & (0 - reach);
    Val parts = min((count - base + span - 1) >> shift, 1 << levelBits);
    // No other node's second part starts at the same team. A lone part has no
    // counter, but its stores too must come before its loads.
    Val counter =
        select(parts > 1, (first + base + span) * columns + column, -1);
    Val isLast = counters.array(teamCount * columns).arrive(parts, counter) |
                 (parts == 1);
    k.loop(0, select(isLast, rows, 0), layout.shape()[Row], [&](Val row) {
      auto addBatch = [&](Val from, const Vals &before) {
        llvm::SmallVector<Partial> loaded{Partial::of(before)};
        Val pitch = span * tile.m;
        Slots slots = slotsFrom(first, base, level, (parts - 1) * pitch + rows);
        for (int64_t i = 0; i < batch; ++i)
          loaded.push_back(
              load(slots, (from + i) * pitch + row, from + i < parts));
        return OnlineSoftmax::merge(loaded).carried();
      };
      Layout line = layout.collapsed(Col);
      Partial none{k.constant(F32, -FLT_MAX).broadcast(line),
                   nothing.broadcast(line), nothing.broadcast(layout)};
      Partial all =
          Partial::of(k.loop(0, parts, batch, none.carried(), addBatch));
      k.when(reach >= count, [&] { finish(row, all); });
      k.when(reach < count,
             [&] { store(slotsFrom(first, base, level + 1, rows), row, all); });
    });
    return {level + 1, isLast & (reach < count)};
  };
  k.loopWhile(
      {zero, zero == 0}, [](const Vals &state) { return state[1]; }, climb);
}

} // namespace kernelgen
