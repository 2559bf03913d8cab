//===- Split.cpp - Sharing out the keys of a batch ------------------------===//
//
// The steps of all items lie end to end on a line, which is cut into equal
// shares. A team takes one share. It has a workgroup for each column, so all
// heads of a page are read at about the same time. Every wave finds its share
// from the lengths alone, so the same call always gives the same bits.
//
//===----------------------------------------------------------------------===//

#include "Line.h"
#include "Paged.h"
#include "Partials.h"

#include "kernelgen/Kit/WorkItems.h"

namespace kernelgen {
namespace {

using enum DataType;

/// This follows each item on the line, for what it costs to start and to end
/// it.
constexpr int64_t gap = 2;

/// An item of which `count` teams, from `first` on, have a part each. A team
/// has up to two: one that began before its share, and one that goes on after
/// it.
struct Pending {
  static constexpr size_t fields = 4;

  static Pending of(llvm::ArrayRef<Val> carried) {
    return {carried[0], carried[1], carried[2], carried[3]};
  }
  Vals carried() const { return {sequence, row, first, count}; }

  Val sequence, row, first, count;
};

class SplitBuilder : public PagedCore {
public:
  SplitBuilder(const Site &site, const PagedProblem &problem,
               const Schedule &schedule, const Expr &defers);
  void build();

private:
  /// A sequence has so many items, each so long on the line.
  struct Cost {
    Val items, length;

    Val pitch() const { return length + gap; }
    Val total() const { return items * pitch(); }
  };
  Cost costOf(const Lengths &lengths);

  Vals attendAll(llvm::ArrayRef<Line::Found> ends, const Attempt &attempt);
  Vals attendPart(const Item &item, Val start, Val length, Attempt attempt);
  void merge(const Pending &pending);
  Val rowsIn(const Item &item) const {
    return min(item.lengths.tokens * group - item.row, tile.m);
  }

  Val defers, teams, team, column;
  /// A unit of the line is 2^grain steps, so that positions fit an i32.
  Val grain;
  /// The length of a share, and the ends of this team's.
  Val share, begin, end;
  std::optional<Partials> partials;
};

SplitBuilder::SplitBuilder(const Site &site, const PagedProblem &problem,
                           const Schedule &schedule, const Expr &defers)
    : PagedCore(site, problem, schedule), defers(size(defers) > 0) {
  Expr mostSteps = mostTiles * max(ceilDiv(capacity, tile.n), 1);
  Expr mostTeams = max(Expr::named("units") * schedule.persistent / columns, 1);
  Expr wanted = min(mostTeams, mostSteps);
  setGrid({wanted * columns});
  teams = size(wanted);
  grain = size(mostSteps / (1 << 29)).bitWidth();
  Val place = groupByDie(*this, blockId(0), teams * columns);
  team = place / columns;
  column = place % columns;
  partials.emplace(*this, mostTeams, columns, tile, std::min(group, tile.m),
                   column);
}

/// All of a sequence's items count as long as the longest can be.
SplitBuilder::Cost SplitBuilder::costOf(const Lengths &lengths) {
  Val items = (lengths.tokens * group + (tile.m - 1)) / tile.m;
  Val steps = (lengths.keys + (tile.n - 1)) / tile.n;
  if (int64_t seen = p.window + p.chunk)
    steps = min(steps - firstKeySeen(*this, p, lengths.keys - lengths.tokens) /
                            tile.n,
                (seen + p.lookahead + tile.m) / tile.n + 2);
  return {select(suitsPrefill(lengths) & defers, 0, items),
          (max(steps - 1, 0) >> grain) + 1};
}

void SplitBuilder::build() {
  Line line(*this, batchSize, [&](Val first, const Layout &layout) {
    return costOf(lengthsFrom(first, layout)).total();
  });
  share = max((line.length() + teams - 1) / teams,
              llvm::divideCeil(fewestKeysOfShare, tile.n));
  begin = team * share;
  end = min(begin + share, line.length());
  when(begin < end, [&] {
    llvm::SmallVector<Line::Found, 2> ends = line.find({begin, end - 1});
    Vals pending = attemptTwice(
        [&](const Attempt &attempt) { return attendAll(ends, attempt); },
        Vals(2 * Pending::fields, constant(I32, 0)));
    // A second attempt must not arrive again, so both merges wait until here.
    loop(0, 2, 1, [&](Val side) {
      Vals chosen;
      for (size_t i = 0; i < Pending::fields; ++i)
        chosen.push_back(
            select(side == 0, pending[i], pending[i + Pending::fields]));
      merge(Pending::of(chosen));
    });
  });
}

Vals SplitBuilder::attendAll(llvm::ArrayRef<Line::Found> ends,
                             const Attempt &attempt) {
  auto takeSequence = [&](Val sequence, const Vals &before) {
    Val start = before.back();
    Lengths lengths = lengthsOf(sequence);
    Cost cost = costOf(lengths);
    auto takeItem = [&](Val index, const Vals &carried) {
      return attendPart({sequence, lengths, column, index * tile.m},
                        start + index * cost.pitch(), cost.length,
                        {attempt.carefully, carried});
    };
    Vals after = loop(max(begin + gap - start, 0) / cost.pitch(),
                      min((end - 1 - start) / cost.pitch() + 1, cost.items), 1,
                      Vals(llvm::drop_end(before)), takeItem);
    after.push_back(start + cost.total());
    return after;
  };
  Vals inits = attempt.carried;
  inits.push_back(ends[0].start);
  return Vals(llvm::drop_end(
      loop(ends[0].sequence, ends[1].sequence + 1, 1, inits, takeSequence)));
}

/// This team's part of the item that lies on the line from `start` on.
Vals SplitBuilder::attendPart(const Item &item, Val start, Val length,
                              Attempt attempt) {
  Val from = max(begin - start, 0), to = min(max(end - start, from), length);
  OnlineSoftmax::Partial part =
      attend(item, attempt, std::pair(from << grain, to << grain));
  when(to - from == length, [&] { finish(item, part); });
  return when(to - from < length, attempt.carried, [&] {
    Val first = max(start, 0) / share;
    Val last = min((start + length - 1) / share, teams - 1);
    partials->save(team, min(first, team), rowsIn(item), part);
    Vals ours =
        Pending{item.sequence, item.row, first, last - first + 1}.carried();
    Vals after = attempt.carried;
    llvm::MutableArrayRef both =
        llvm::MutableArrayRef(after).take_back(2 * Pending::fields);
    for (auto [i, field] : llvm::enumerate(both))
      field = select(i < Pending::fields ? first < team : first >= team,
                     ours[i % Pending::fields], field);
    return after;
  });
}

void SplitBuilder::merge(const Pending &pending) {
  when(inRange(team - pending.first, pending.count), [&] {
    Item item{pending.sequence, lengthsOf(pending.sequence), column,
              pending.row};
    partials->merge(
        team, pending.first, pending.count, rowsIn(item),
        [&](Val row, const OnlineSoftmax::Partial &all) {
          finish({item.sequence, item.lengths, column, item.row + row}, all);
        });
  });
}

} // namespace

kg::KernelOp buildSplitAttention(const Site &site, const PagedProblem &problem,
                                 const Schedule &schedule, const Expr &defers) {
  SplitBuilder builder(site, problem, schedule, defers);
  builder.build();
  return builder.op();
}

} // namespace kernelgen
