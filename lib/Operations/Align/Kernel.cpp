//===- Kernel.cpp - A stable counting sort of picks by expert -------------===//
//
// One launch, with no memory to zero and no talk between workgroups: each one
// counts all of the ids for itself, which is cheap, and then places only its
// own span of them. There are at most `maxGroups`, so the work stays linear.
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "kernelgen/Kit/Planner.h"
#include "kernelgen/Support/Error.h"

#include <bit>

namespace kernelgen {
namespace {

using enum DataType;

constexpr int64_t threadCount = 512;
constexpr int64_t maxGroups = 128;
/// Picks are ranked against each other this many at a time.
constexpr int64_t chunk = 128;
/// Positions that a workgroup fills with padding at a time.
constexpr int64_t fillTile = 2048;

/// The rows of the table that each workgroup keeps by expert. They first count
/// the picks before its span and the rest. Then they hold where its next pick
/// goes, and where the expert's padding starts.
enum TableRow { Before = 0, Rest = 1, Cursor = 0, Padding = 1 };

class AlignBuilder : public KernelBuilder {
public:
  AlignBuilder(const Site &site, const AlignProblem &problem, const Expr &topK,
               DeclareTensor declareIds);

  void build() {
    count();
    Val total = layOutExperts();
    placePicks();
    padExperts();
    fillTail(total);
  }

private:
  void count();
  Val layOutExperts();
  void placePicks();
  void padExperts();
  void fillTail(Val total);

  /// The expert of each pick, or -1 where there is none.
  Val expertsOf(Val picks) {
    Val id = ids.array(pickCount).gather(picks);
    return select((picks < pickCount) & inRange(id, problem.experts), id, -1);
  }
  /// Labels the blocks that start at those positions.
  void labelBlocks(Val labels, Val positions) {
    Val starts = (positions >= 0) & (positions % problem.block == 0);
    out.experts.array(blocks).scatter(
        labels, select(starts, positions / problem.block, -1));
  }

  AlignProblem problem;
  int64_t tableWidth;
  Expr picks;
  Tensor ids;
  SortedPicks out;
  Memory table;
  Val pickCount, length, blocks, groups, group, begin, end;
};

AlignBuilder::AlignBuilder(const Site &site, const AlignProblem &problem,
                           const Expr &topK, DeclareTensor declareIds)
    : KernelBuilder(site, site.wavesOf(threadCount)), problem(problem),
      tableWidth(std::bit_ceil<uint64_t>(problem.experts)),
      picks(Expr::named("tokens") * topK), ids(declareIds(*this)),
      out(*this, problem, picks), table(shared({2, tableWidth}, I32)) {
  Expr grid = min(max(ceilDiv(picks, chunk), out.length / fillTile + 1),
                  Expr(maxGroups));
  setGrid({grid});
  int64_t maxLength = maxPicks + (maxExperts + 1) * maxAlignBlock;
  pickCount = size(picks, maxPicks);
  length = size(out.length, maxLength);
  blocks = size(ceilDiv(out.length, problem.block), maxLength);
  groups = size(grid);
  Val span = size(ceilDiv(picks, grid * chunk)) * chunk;
  group = blockId(0);
  begin = group * span;
  end = min(begin + span, pickCount);
}

void AlignBuilder::count() {
  table.store(constant(I32, 0).broadcast(coalesced({2, tableWidth}, 1)), 0, 0);
  barrier();
  auto countFrom = [&](Val from, Val to, int64_t perThread, bool isWhole) {
    Layout layout = coalesced({1, perThread * threadCount}, isWhole ? 4 : 1);
    Val ones = constant(I32, 1).broadcast(layout);
    loop(from, to, layout.shape()[Col], [&](Val first) {
      Val pick = first + indices(layout, Col);
      Val expert = isWhole ? ids.array(pickCount).load(layout, 0, first, inside)
                           : expertsOf(pick);
      // The table's own bounds would let through ids that only pad its width.
      if (isWhole && problem.experts < tableWidth)
        expert = select(inRange(expert, problem.experts), expert, -1);
      table.addAtomically(ones, (pick >= begin).to(I32), expert);
    });
  };
  // The loads' latency is the cost, so a long array takes many at a time.
  constexpr int64_t many = 32;
  Val whole = pickCount / (many * threadCount) * (many * threadCount);
  countFrom(0, whole, many, true);
  countFrom(whole, pickCount, 8, false);
  barrier();
}

/// Returns the padded number of picks.
Val AlignBuilder::layOutExperts() {
  Layout layout = coalesced({1, tableWidth},
                            std::max<int64_t>(tableWidth / threadCount, 1));
  Val before = table.load(layout, int(Before), 0);
  Val count = before + table.load(layout, int(Rest), 0);
  Val padded = roundUp(count, problem.block);
  Val start = padded.runningSum(Col) - padded;
  Val total = padded.sum(Col);
  barrier();
  table.store(start + before, int(Cursor), 0);
  table.store(start + count, int(Padding), 0);
  barrier();
  when(group == 0, [&] { out.total.array(1).store(total, 0, 0); });
  return total;
}

void AlignBuilder::placePicks() {
  // Each row of `pairs` compares one pick with the others, a few at a time.
  Layout pairs = coalesced({chunk, 4 * threadCount / chunk}, 4);
  Memory keys = shared({1, chunk}, I32);
  Val mine = indices(pairs, Row);

  loop(begin, end, chunk, [&](Val first) {
    Val expert = expertsOf(first + mine);
    // The earlier picks of my expert have the keys just below mine.
    Val firstKey = expert * chunk;
    keys.scatter(firstKey + mine, mine);
    barrier();
    Val earlier = constant(I32, 0).broadcast(pairs);
    for (int64_t col = 0; col < chunk; col += pairs.shape()[Col]) {
      Val others = keys.load(pairs.collapsed(Row), 0, col).broadcast(pairs);
      earlier = earlier + inRange(others - firstKey, mine).to(I32);
    }
    Val position = select(expert >= 0,
                          table.gather(expert, Cursor) + earlier.sum(Col), -1);
    out.picks.array(length).scatter(first + mine, position);
    labelBlocks(expert, position);
    barrier();
    table.addAtomically(constant(I32, 1).broadcast(mine.layout()),
                        constant(I32, int(Cursor)).broadcast(mine.layout()),
                        expert);
  });
}

void AlignBuilder::padExperts() {
  int64_t width = std::bit_ceil<uint64_t>(problem.block);
  int64_t height = std::min(fillTile / width, tableWidth);
  Layout layout = coalesced({height, width}, 1);
  loop(group * height, problem.experts, groups * height, [&](Val first) {
    Val from = table.gather(first + indices(layout, Row), Padding);
    Val position = indices(layout, Col).broadcast(layout) + from;
    out.picks.array(length).scatter(
        pickCount,
        select(position < roundUp(from, problem.block), position, -1));
  });
}

void AlignBuilder::fillTail(Val total) {
  Layout layout = coalesced({1, fillTile}, 1);
  loop(group * fillTile, length, groups * fillTile, [&](Val first) {
    Val position = first + indices(layout, Col);
    position = select(position >= total, position, -1);
    out.picks.array(length).scatter(pickCount, position);
    labelBlocks(-1, position);
  });
}

} // namespace

SortedPicks::SortedPicks(KernelBuilder &k, const AlignProblem &problem,
                         const Expr &pickCount)
    : length(pickCount + (problem.experts + 1) * (problem.block - 1)),
      picks(k.tensor("sorted_token_ids", I32, {length})),
      experts(k.tensor("expert_ids", I32, {ceilDiv(length, problem.block)})),
      total(k.tensor("num_tokens_post_pad", I32, {Expr(1)})) {}

void buildAlign(const Site &site, const AlignProblem &problem, const Expr &topK,
                DeclareTensor declareIds) {
  AlignBuilder(site, problem, topK, declareIds).build();
}

void planAlign(Planner &planner) {
  const auto &problem = planner.problem<AlignProblem>();
  Expr topK = Expr::named("topk");
  auto ids = [](KernelBuilder &k) { return k.tensor("topk_ids"); };
  planner.limit("tokens", maxTokens);
  planner.limit("topk", maxTopK);
  planner.plan("align", 1,
               planner.kernel(strCat("moe_align_", problem.block), buildAlign,
                              problem, topK, ids),
               "one kernel serves every size", problem.block);
}

} // namespace kernelgen
