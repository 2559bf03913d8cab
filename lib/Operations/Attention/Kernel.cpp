//===- Kernel.cpp - Flash attention, forward ------------------------------===//
//
// A work item is a tile of one head's queries, which walks its keys once. Keys
// run backwards, so that their partial tile is the stream's ragged first step.
//
// A masked key has the weight 0, and 0 times an infinity or NaN in its value is
// NaN. So no item fetches keys before the first that it sees, and a workgroup
// whose sums are not all finite does its items again, `carefully`: it zeroes
// such numbers in the tiles that a mask cuts, and then adds them to the queries
// that see them. Other queries get the bits that they would without them.
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"
#include "Mask.h"

#include "kernelgen/Kit/KeySource.h"
#include "kernelgen/Kit/OnlineSoftmax.h"
#include "kernelgen/Kit/WorkItems.h"

#include <cfloat>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;
using State = OnlineSoftmax::State;

struct Item {
  Sequence queries, keys;
  Val head, row, valueCol;
  Val carefully, sequence;
};

class AttentionBuilder : public KernelBuilder {
public:
  AttentionBuilder(const Site &site, const AttentionProblem &problem,
                   const Schedule &schedule);
  void build();

private:
  Vals attendAll(Val carefully, const Vals &finite);
  Vals attend(const Item &item, const Vals &finite);
  Val adjust(Val scores, const Mask &mask, Val key, std::optional<Val> alibi);
  Val addNonFinite(Val sums, const Item &item, const Mask &mask, Memory values);
  void finish(const Item &item, const OnlineSoftmax::Result &result);

  AttentionProblem p;
  Schedule schedule;
  TileSize tile;
  const MatrixAtom &atom;
  Layout scoreLayout, valueLayout;
  Expr batch = Expr::named("batch"), bounds = Expr::named("bounds");
  Expr lengthQ, lengthK;
  Tensor q, k, v, out;
  std::optional<Tensor> sinks, slopes, lse;
  Val rowsQ, rowsK;
  std::optional<VarlenSequences> startsQ, startsK;
  /// The scale is `sign` times the softmax's, `unit`, which keeps scores in
  /// order. With a cap, scores are tanh(`gain` q k), and the cap is the unit.
  Val sign, gain, unit;
  std::optional<OnlineSoftmax> softmax;
};

AttentionBuilder::AttentionBuilder(const Site &site,
                                   const AttentionProblem &problem,
                                   const Schedule &schedule)
    : KernelBuilder(site, schedule.waveCount()), p(problem), schedule(schedule),
      tile(schedule.tile),
      atom(*target().arch().findAtom(p.type, schedule.atom)),
      scoreLayout(atom.accumulatorLayout({tile.m, tile.n}, schedule.waves)),
      valueLayout(atom.accumulatorLayout({tile.m, tile.k}, schedule.waves)),
      lengthQ(Expr::named(p.varlen ? "total_q" : "seq_q")),
      lengthK(Expr::named(p.varlen ? "total_k" : "seq_k")), q(tensor("q")),
      k(tensor("k")), v(tensor("v")), out(tensor("out")), rowsQ(size(lengthQ)),
      rowsK(size(lengthK)) {
  op().setTile(tile.str());
  op().setSchedule(schedule.str());
  if (p.varlen) {
    Val count = size(bounds - 1);
    startsQ = {tensor("cu_seqlens_q"), count, rowsQ};
    startsK = {tensor("cu_seqlens_k"), count, rowsK};
  }
  if (p.sinks)
    sinks = tensor("sinks");
  if (p.alibi)
    slopes = tensor("alibi_slopes");
  if (p.lse)
    lse = tensor("lse");
  Tensor given = tensor("scale");
  Val isGiven = size(Expr::named("has_scale"));
  Val scale = select(isGiven > 0, given.array(isGiven).loadNumber(0, 0),
                     scalar("scale"));
  if (p.softcap != 0) {
    // A greater cap would make the gain subnormal.
    unit = min(scalar("softcap"), 0x1p100);
    gain = scale / unit;
  } else {
    unit = select(scale == 0.0, 1.0, scale.abs());
    sign = select(scale > 0.0, 1.0, select(scale < 0.0, -1.0, scale));
  }
  softmax.emplace(*this, unit, p.type);
}

void AttentionBuilder::build() {
  if (!p.causal) {
    attendAll({}, {});
    return;
  }
  Val yes = constant(I32, 0) == 0;
  Vals finite{yes.broadcast(valueLayout.folded(Col))};
  loop(0, 2, 1, finite, [&](Val attempt, const Vals &before) {
    Val isSpoilt = before[0] ^ 1;
    Val isWanted = when(attempt > 0, yes, [&] { return isSpoilt.any(); });
    return when(isWanted, before,
                [&] { return attendAll(attempt > 0, before); });
  });
}

/// If the attention is causal, `finite` holds one tile, which says for each
/// thread's parts of the rows whether all sums so far were.
Vals AttentionBuilder::attendAll(Val carefully, const Vals &finite) {
  Expr tiles = p.varlen ? (lengthQ / tile.m + bounds - 1) * (bounds > 1)
                        : ceilDiv(lengthQ, tile.m);
  int64_t parts = llvm::divideCeil(p.valueDim, tile.k);
  Expr columns = (p.varlen ? Expr(1) : batch) * (p.heads * parts);
  Val tileCount = size(tiles), columnCount = size(columns);

  // Causal tiles grow with their row. A persistent workgroup takes a long and a
  // short one together; otherwise the long ones start first.
  bool inPairs = schedule.persistent && p.causal;
  auto body = [&](Val number, const Vals &before) {
    auto [column, rank] = walkInBands(number, columnCount, tileCount,
                                      inPairs ? 1 : schedule.band);
    Val index = tileCount - 1 - rank;
    if (inPairs)
      index = select(rank % 2 == 0, tileCount - 1 - rank / 2, rank / 2);
    Val sequence = column / (p.heads * parts);
    Item item{
        {sequence, rowsQ}, {sequence, rowsK},       column / parts % p.heads,
        index * tile.m,    column % parts * tile.k, carefully,
        sequence};
    if (!p.varlen)
      return attend(item, before);
    item.sequence = sequence = startsQ->find(*this, index, tile.m);
    item.queries = startsQ->at(sequence);
    item.keys = startsK->at(sequence);
    item.row = (index - startsQ->firstTile(sequence, tile.m)) * tile.m;
    return when(inRange(item.row, item.queries.count), before,
                [&] { return attend(item, before); });
  };
  return forEachItem(*this, schedule, tiles * columns, size(tiles * columns),
                     finite, body, inPairs);
}

Vals AttentionBuilder::attend(const Item &item, const Vals &finite) {
  Val kvHead = item.head / (p.heads / p.kvHeads);
  Memory queries = item.queries.headOf(q, item.head, p.headDim);
  KeySource source{item.keys.headOf(k, kvHead, p.headDim),
                   item.keys.headOf(v, kvHead, p.valueDim), p.headDim,
                   p.valueDim};
  llvm::SmallVector<LeftOperand> pieces;
  for (auto [col, width] : KeySource::piecesOf(p.headDim))
    pieces.push_back({queries, item.row, col, width});

  std::optional<Val> alibi;
  if (p.alibi)
    alibi = slopes->view(item.sequence.to(I64) * p.heads, 1, p.heads, 0)
                .loadNumber(0, item.head, inside) /
            unit * -1.0;

  Mask mask(*this, p, tile, item.row, item.queries.count, item.keys.count);
  Val end = mask.end(), first = mask.first();
  Val steps = (end - first + (tile.n - 1)) / tile.n;
  auto keyOf = [&](Val step) { return (steps - 1 - step) * tile.n + first; };
  auto fetch = [&](Val step) {
    return source.fetch(keyOf(step), tile.n, item.valueCol, tile.k);
  };

  auto walkKeys = [&](mlir::ValueRange left, const Vals &inits) {
    auto compute = [&](Val step, const Memories &tiles, const Vals &before) {
      Val scores = constant(F32, 0).broadcast(scoreLayout);
      for (auto [a, b] : llvm::zip(left, tiles))
        scores = mma(a, b.value(), scores, schedule.readAhead);
      scores = adjust(scores, mask, keyOf(step), alibi);
      auto addProduct = [&](Val weights, Val sums) {
        if (p.causal)
          when(mask.isCut(keyOf(step)) & item.carefully,
               [&] { tiles.back().scrub(); });
        return mma(weights.value(), tiles.back().transpose().value(), sums,
                   schedule.readAhead);
      };
      return softmax->update(State::of(before), scores, addProduct).carried();
    };
    return stream(steps, schedule.slots, /*ragged=*/true, inits, fetch,
                  compute);
  };
  unsigned querySlots = p.headDim <= 128 ? 2 : 1;
  State state = softmax->start(scoreLayout, valueLayout);
  state = State::of(withOperands(pieces, atom, scoreLayout, querySlots,
                                 state.carried(), walkKeys));
  Vals stillFinite;
  if (p.causal) {
    state.values = addNonFinite(state.values, item, mask, source.values);
    stillFinite = {finite[0] &
                   state.values.reduceInThread(Combiner::Add, Col).isFinite()};
  }
  std::optional<Val> sink;
  if (p.sinks)
    sink = sinks->array(p.heads).loadNumber(0, item.head, inside);
  finish(item, softmax->finish(softmax->close(state), sink));
  return stillFinite;
}

/// Only tiles on a boundary take the branch.
Val AttentionBuilder::adjust(Val scores, const Mask &mask, Val key,
                             std::optional<Val> alibi) {
  auto cut = [&](Val all) {
    return select(mask.sees(key, scoreLayout), all, -INFINITY);
  };
  if (p.softcap == 0 && !alibi)
    return when(mask.isCut(key) | (sign < 1.0), scores, [&] {
      return cut(when(sign < 1.0, scores, [&] { return scores * sign; }));
    });
  scores = p.softcap != 0 ? (scores * gain).tanh() : scores * sign;
  if (alibi)
    scores = fma(mask.distances(key, scoreLayout), *alibi, scores);
  return when(mask.isCut(key), scores, [&] { return cut(scores); });
}

/// Adds what may have been scrubbed: near the ends of the item's keys, or with
/// chunks anywhere. Adding such a number twice does no harm.
Val AttentionBuilder::addNonFinite(Val sums, const Item &item, const Mask &mask,
                                   Memory values) {
  Val end = mask.end(), first = mask.first();
  Val reach =
      select(item.carefully,
             p.chunk ? end - first : min(end - first, tile.m + tile.n), 0);
  auto addKey = [&](Val i, const Vals &before) -> Vals {
    Val key = select(i < 0, first, end) - 1 - i;
    Val row = values
                  .load(valueLayout.collapsed(Row), key, item.valueCol,
                        {true, p.valueDim % tile.k == 0})
                  .to(F32);
    // Subtracting the 0 that a finite number gives changes no bit.
    Val negated = min(max(row, -FLT_MAX), FLT_MAX) - row;
    return {before[0] - select(mask.sees(key, valueLayout.collapsed(Col)),
                               negated.broadcast(valueLayout), 0.0)};
  };
  return loop(p.window ? 0 - reach : 0, reach, 1, {sums}, addKey)[0];
}

void AttentionBuilder::finish(const Item &item,
                              const OnlineSoftmax::Result &result) {
  item.queries.headOf(out, item.head, p.valueDim)
      .store(result.mean, item.row, item.valueCol,
             {.colsInside = p.valueDim % tile.k == 0});
  if (!p.lse)
    return;
  Val head = item.head.to(I64), outer = item.queries.outer.to(I64);
  Val first = p.varlen ? head * rowsQ.to(I64) + outer
                       : (outer * p.heads + head) * rowsQ.to(I64);
  when(item.valueCol == 0, [&] {
    lse->view(first, 1, item.queries.count, 0)
        .store(result.lse.transpose(), 0, item.row);
  });
}

} // namespace

kg::KernelOp buildAttention(const Site &site, const AttentionProblem &problem,
                            const Schedule &schedule) {
  AttentionBuilder builder(site, problem, schedule);
  builder.build();
  return builder.op();
}

} // namespace kernelgen
