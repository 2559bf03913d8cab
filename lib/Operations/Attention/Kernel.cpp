//===- Kernel.cpp - Flash attention, forward ------------------------------===//
//
// A work item is a tile of one head's queries, which walks its keys once. Keys
// run backwards, so that their partial tile is the stream's ragged first step.
// A query's `place` is the last key that it may see.
//
// A masked key has the weight 0, and 0 times an infinity or NaN in its value is
// NaN. So no item fetches keys before the first that it sees, and a workgroup
// whose sums are not all finite does its items again, `carefully`: it zeroes
// such numbers in the tiles that a mask cuts, and then adds them to the queries
// that see them. Other queries get the bits that they would without them.
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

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
  Val carefully;
};

class AttentionBuilder : public KernelBuilder {
public:
  AttentionBuilder(const Site &site, const AttentionProblem &problem,
                   const Schedule &schedule);
  void build();

private:
  Vals attendAll(Val carefully, const Vals &finite);
  Vals attend(const Item &item, const Vals &finite);
  Val placeOf(const Item &item) const;
  Val isCut(const Item &item, Val key) const;
  Val sees(const Item &item, Val key, const Layout &layout);
  Val cap(Val scores) const;
  Val mask(Val scores, const Item &item, Val key);
  Val addNonFinite(Val sums, const Item &item, Val first, Val end,
                   Memory values);
  void finish(const Item &item, const OnlineSoftmax::Result &result);

  AttentionProblem p;
  Schedule schedule;
  TileSize tile;
  const MatrixAtom &atom;
  Layout scoreLayout, valueLayout;
  Expr batch = Expr::named("batch"), bounds = Expr::named("bounds");
  Expr lengthQ, lengthK;
  Tensor q, k, v, out;
  std::optional<Tensor> sinks, lse;
  Val rowsQ, rowsK;
  std::optional<VarlenSequences> startsQ, startsK;
  /// The scale is `sign` times the softmax's, which keeps scores in order. With
  /// a cap, scores are tanh(`slope` q k), and the cap is the softmax's scale.
  Val sign, slope;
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
  if (p.lse)
    lse = tensor("lse");
  Tensor given = tensor("scale");
  Val isGiven = size(Expr::named("has_scale"));
  Val scale = select(isGiven > 0, given.array(isGiven).loadNumber(0, 0),
                     scalar("scale"));
  if (p.softcap != 0) {
    Val limit = scalar("softcap");
    slope = scale / limit;
    sign = constant(F32, 1);
    softmax.emplace(*this, limit, p.type);
    return;
  }
  softmax.emplace(*this, select(scale == 0.0, 1.0, scale.abs()), p.type);
  sign = select(scale > 0.0, 1.0, select(scale < 0.0, -1.0, scale));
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
  int64_t parts = p.valueDim / tile.k;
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
    Item item{{sequence, rowsQ},        {sequence, rowsK},
              column / parts % p.heads, index * tile.m,
              column % parts * tile.k,  carefully};
    if (!p.varlen)
      return attend(item, before);
    sequence = startsQ->find(*this, index, tile.m);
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
                   item.keys.headOf(v, kvHead, p.valueDim), p.headDim};
  llvm::SmallVector<LeftOperand> pieces;
  for (auto [col, width] : KeySource::piecesOf(p.headDim))
    pieces.push_back({queries, item.row, col, width});

  Val place = placeOf(item);
  Val end =
      p.causal ? min(max(place + tile.m, 0), item.keys.count) : item.keys.count;
  Val first = p.window ? max(place - (p.window - 1), 0) : constant(I32, 0);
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
      scores = mask(cap(scores), item, keyOf(step));
      auto addProduct = [&](Val weights, Val sums) {
        if (p.causal)
          when(isCut(item, keyOf(step)) & item.carefully,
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
    state.values = addNonFinite(state.values, item, first, end, source.values);
    stillFinite = {finite[0] &
                   state.values.reduceInThread(Combiner::Add, Col).isFinite()};
  }
  std::optional<Val> sink;
  if (p.sinks)
    sink = sinks->array(p.heads).loadNumber(0, item.head, inside);
  finish(item, softmax->finish(softmax->close(state), sink));
  return stillFinite;
}

Val AttentionBuilder::cap(Val scores) const {
  return p.softcap != 0 ? (scores * slope).tanh() : scores;
}

/// Of the item's first query.
Val AttentionBuilder::placeOf(const Item &item) const {
  return p.causal ? item.row + item.keys.count - item.queries.count
                  : item.keys.count - 1;
}

/// Whether some query does not see all of the tile that starts at `key`.
Val AttentionBuilder::isCut(const Item &item, Val key) const {
  Val place = placeOf(item), atTop = key + (tile.n - 1) > place;
  return p.window ? atTop | (key < place + (tile.m - p.window)) : atTop;
}

/// Whether each query sees each key, in a tile that starts at `key`.
Val AttentionBuilder::sees(const Item &item, Val key, const Layout &layout) {
  Val start = key - placeOf(item) + std::max<int64_t>(p.window - 1, 0);
  if (p.causal)
    start = start - indices(layout, Row);
  // Clamping changes no result, and keeps LLVM from making a loop counter of
  // each column.
  start = max(start, -tile.n);
  Val offset = indices(layout, Col).broadcast(layout) + start;
  return p.window ? inRange(offset, p.window) : offset <= 0;
}

/// Only tiles on a boundary take the branch.
Val AttentionBuilder::mask(Val scores, const Item &item, Val key) {
  return when(isCut(item, key) | (sign < 1.0), scores, [&] {
    Val turned = when(sign < 1.0, scores, [&] { return scores * sign; });
    return select(sees(item, key, scoreLayout), turned, -INFINITY);
  });
}

/// Adds what may have been scrubbed, near the ends of the keys from `first` to
/// `end`. Adding such a number twice does no harm.
Val AttentionBuilder::addNonFinite(Val sums, const Item &item, Val first,
                                   Val end, Memory values) {
  Val reach = select(item.carefully, min(end - first, tile.m + tile.n), 0);
  auto addKey = [&](Val i, const Vals &before) -> Vals {
    Val key = select(i < 0, first, end) - 1 - i;
    Val row =
        values.load(valueLayout.collapsed(Row), key, item.valueCol, inside)
            .to(F32);
    // Subtracting the 0 that a finite number gives changes no bit.
    Val negated = min(max(row, -FLT_MAX), FLT_MAX) - row;
    return {before[0] - select(sees(item, key, valueLayout.collapsed(Col)),
                               negated.broadcast(valueLayout), 0.0)};
  };
  return loop(p.window ? 0 - reach : 0, reach, 1, {sums}, addKey)[0];
}

void AttentionBuilder::finish(const Item &item,
                              const OnlineSoftmax::Result &result) {
  item.queries.headOf(out, item.head, p.valueDim)
      .store(result.mean, item.row, item.valueCol, {.colsInside = true});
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
