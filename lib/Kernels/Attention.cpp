//===- Attention.cpp - Flash attention, forward ---------------------------===//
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

#include "Kernels.h"
#include "OnlineSoftmax.h"
#include "WorkItems.h"

#include <bit>
#include <cfloat>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;
using State = OnlineSoftmax::State;

constexpr int64_t alignment = 16;
/// With this, a tile's rows lie within a 32-bit byte offset.
constexpr int64_t maxRowStride = int64_t{1} << 21;

/// The rows of one sequence: a batch's, or a run of the packed ones.
struct Rows {
  Val outer, count;
};

struct Item {
  Rows queries, keys;
  Val head, row, valueCol;
  Val carefully;
};

class AttentionBuilder : public KernelBuilder {
public:
  AttentionBuilder(mlir::ModuleOp module, llvm::StringRef name,
                   const AttentionProblem &problem, const Schedule &schedule);
  void build();

private:
  StridedTensor declare(llvm::StringRef name, const Expr &length, int64_t heads,
                        int64_t width);
  Memory matrixOf(const StridedTensor &tensor, Rows rows, Val head,
                  int64_t width);
  Vals attendAll(Val carefully, const Vals &finite);
  void findPacked(Item &item, Val index);
  Vals attend(const Item &item, const Vals &finite);
  Val placeOf(const Item &item) const;
  Val isCut(const Item &item, Val key) const;
  Val sees(const Item &item, Val key, const Layout &layout);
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
  StridedTensor q, k, v, out;
  std::optional<Tensor> startsQ, startsK, sinks, lse;
  Val rowsQ, rowsK, sequences;
  /// The scale is `sign` times the softmax's, which keeps scores in order.
  Val sign;
  std::optional<OnlineSoftmax> softmax;
};

AttentionBuilder::AttentionBuilder(mlir::ModuleOp module, llvm::StringRef name,
                                   const AttentionProblem &problem,
                                   const Schedule &schedule)
    : KernelBuilder(module, name, schedule.waveCount()), p(problem),
      schedule(schedule), tile(schedule.tile),
      atom(*target().arch().findAtom(p.type, schedule.atom)),
      scoreLayout(atom.accumulatorLayout({tile.m, tile.n}, schedule.waves)),
      valueLayout(atom.accumulatorLayout({tile.m, tile.k}, schedule.waves)),
      lengthQ(Expr::named(p.packed ? "total_q" : "seq_q")),
      lengthK(Expr::named(p.packed ? "total_k" : "seq_k")),
      q(declare("q", lengthQ, p.heads, p.headDim)),
      k(declare("k", lengthK, p.kvHeads, p.headDim)),
      v(declare("v", lengthK, p.kvHeads, p.valueDim)),
      out(declare("out", lengthQ, p.heads, p.valueDim)), rowsQ(size(lengthQ)),
      rowsK(size(lengthK)), sequences(size(p.packed ? bounds - 1 : batch)) {
  op().setTile(tile.str());
  op().setSchedule(schedule.str());
  if (p.packed) {
    startsQ = tensor("cu_seqlens_q", I32, {bounds});
    startsK = tensor("cu_seqlens_k", I32, {bounds});
  }
  if (p.sinks)
    sinks = tensor("sinks", F32, {p.heads});
  if (p.lse)
    lse = p.packed ? tensor("lse", F32, {p.heads, lengthQ})
                   : tensor("lse", F32, {batch, p.heads, lengthQ});
  Tensor given = optionalTensor("scale", F32, {Expr(1)});
  Val isGiven = size(Expr::named("has_scale"));
  Val number = select(isGiven > 0, given.array(isGiven).loadNumber(0, 0),
                      scalar("scale", p.scale));
  softmax.emplace(*this, select(number == 0.0, 1.0, number.abs()), p.type);
  sign = select(number > 0.0, 1.0, select(number < 0.0, -1.0, number));
}

StridedTensor AttentionBuilder::declare(llvm::StringRef name,
                                        const Expr &length, int64_t heads,
                                        int64_t width) {
  if (p.packed)
    return stridedTensor(name, p.type, {length, heads, width}, alignment,
                         {maxRowStride, maxStride});
  return stridedTensor(name, p.type, {batch, length, heads, width}, alignment,
                       {maxStride, maxRowStride, maxStride});
}

Memory AttentionBuilder::matrixOf(const StridedTensor &tensor, Rows rows,
                                  Val head, int64_t width) {
  const Vals &strides = tensor.strides;
  return tensor.base.view(rows.outer.to(I64) * strides.front() +
                              head.to(I64) * strides.back(),
                          rows.count, width, strides.end()[-2]);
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
  // A packed sequence wastes less than one tile.
  Expr tiles = p.packed ? (lengthQ / tile.m + bounds - 1) * (bounds > 1)
                        : ceilDiv(lengthQ, tile.m);
  int64_t parts = p.valueDim / tile.k;
  Expr columns = (p.packed ? Expr(1) : batch) * (p.heads * parts);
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
    if (!p.packed)
      return attend(item, before);
    findPacked(item, index);
    return when(inRange(item.row, item.queries.count), before,
                [&] { return attend(item, before); });
  };
  return forEachItem(*this, schedule, tiles * columns, size(tiles * columns),
                     finite, body, inPairs);
}

/// Sequence s has the tiles from start / tile.m + s on. Starts are clamped, so
/// that wrong ones cannot reach outside the tensors.
void AttentionBuilder::findPacked(Item &item, Val index) {
  auto startOf = [&](const Tensor &starts, Val sequence, Val total) {
    Val start = starts.array(sequences + 1).loadNumber(0, sequence, inside);
    return min(max(start, 0), total);
  };
  auto firstTile = [&](Val sequence) {
    return startOf(*startsQ, sequence, rowsQ) / tile.m + sequence;
  };
  Val bits = (sequences - 1).bitWidth();
  Val sequence = loop(
      0, bits, 1, {constant(I32, 0)}, [&](Val done, const Vals &found) -> Vals {
        Val next = min(found[0] + (1 << (bits - 1 - done)), sequences - 1);
        return {select(firstTile(next) <= index, next, found[0])};
      })[0];
  auto rowsOf = [&](const Tensor &starts, Val total) -> Rows {
    Val start = startOf(starts, sequence, total);
    return {start, max(startOf(starts, sequence + 1, total) - start, 0)};
  };
  item.queries = rowsOf(*startsQ, rowsQ);
  item.keys = rowsOf(*startsK, rowsK);
  item.row = (index - firstTile(sequence)) * tile.m;
}

Vals AttentionBuilder::attend(const Item &item, const Vals &finite) {
  Val kvHead = item.head / (p.heads / p.kvHeads);
  Memory queries = matrixOf(q, item.queries, item.head, p.headDim);
  Memory keys = matrixOf(k, item.keys, kvHead, p.headDim);
  Memory values = matrixOf(v, item.keys, kvHead, p.valueDim);
  // Tiles are powers of two, so a width of 192 is 128 and 64.
  llvm::SmallVector<LeftOperand> pieces;
  for (int64_t col = 0; col < p.headDim; col += pieces.back().depth)
    pieces.push_back({queries, item.row, col,
                      int64_t(std::bit_floor<uint64_t>(p.headDim - col))});

  Val place = placeOf(item);
  Val end =
      p.causal ? min(max(place + tile.m, 0), item.keys.count) : item.keys.count;
  Val first = p.window ? max(place - (p.window - 1), 0) : constant(I32, 0);
  Val steps = (end - first + (tile.n - 1)) / tile.n;
  auto keyOf = [&](Val step) { return (steps - 1 - step) * tile.n + first; };
  auto fetch = [&](Val step) {
    Memories tiles;
    for (const LeftOperand &piece : pieces)
      tiles.push_back(
          keys.fetch({tile.n, piece.depth}, keyOf(step), piece.col, inside));
    tiles.push_back(
        values.fetch({tile.n, tile.k}, keyOf(step), item.valueCol, inside));
    return tiles;
  };

  auto walkKeys = [&](mlir::ValueRange left, const Vals &inits) {
    auto compute = [&](Val step, const Memories &tiles, const Vals &before) {
      Val scores = constant(F32, 0).broadcast(scoreLayout);
      for (auto [a, b] : llvm::zip(left, tiles))
        scores = mma(a, b.value(), scores, schedule.readAhead);
      scores = mask(scores, item, keyOf(step));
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
  std::optional<Val> sink;
  if (p.sinks)
    sink = sinks->array(p.heads).loadNumber(0, item.head, inside);
  if (!p.causal) {
    finish(item, softmax->finish(state, sink));
    return {};
  }
  state.values = addNonFinite(state.values, item, first, end, values);
  Val isFinite = state.values.reduceInThread(Combiner::Add, Col).isFinite();
  finish(item, softmax->finish(state, sink));
  return {finite[0] & isFinite};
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
  matrixOf(out, item.queries, item.head, p.valueDim)
      .store(result.mean, item.row, item.valueCol, {.colsInside = true});
  if (!p.lse)
    return;
  Val head = item.head.to(I64), outer = item.queries.outer.to(I64);
  Val first =
      p.packed ? head * rowsQ + outer : (outer * p.heads + head) * rowsQ;
  when(item.valueCol == 0, [&] {
    lse->view(first, 1, item.queries.count, 0)
        .store(result.lse.transpose(), 0, item.row);
  });
}

} // namespace

kg::KernelOp buildAttention(mlir::ModuleOp module, llvm::StringRef name,
                            const AttentionProblem &problem,
                            const Schedule &schedule) {
  AttentionBuilder builder(module, name, problem, schedule);
  builder.build();
  return builder.op();
}

} // namespace kernelgen
