//===- Attention.cpp - Flash attention, forward ---------------------------===//
//
// A work item is a tile of one head's queries. It walks its keys once, keeping
// for each query a peak near its greatest score, and relative to that the sum
// of the weights and the weighted sum of the values. Scores are in units of
// log 2.
//
// Keys run backwards, so that their partial tile is the stream's ragged first
// step. A query's `place` is the last key that it may see.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "WorkItems.h"

#include <bit>
#include <cfloat>
#include <numbers>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;
using std::numbers::ln2, std::numbers::log2e;

constexpr int64_t alignment = 16;
/// With this, a tile's rows lie within a 32-bit byte offset.
constexpr int64_t maxRowStride = int64_t{1} << 21;

/// The range of the weights, as powers of two. A new peak gives its score the
/// weight `lift`, and stays until one passes that by `slack`, so most steps
/// rescale nothing.
struct WeightRange {
  double lift, slack;
};

/// fp16 ends at 2^16, and gfx90a multiplies anything below 2^-14 as zero.
WeightRange weightRangeOf(DataType type) {
  return type == F16 ? WeightRange{11, 4} : WeightRange{0, 8};
}

/// The rows of one sequence: a batch's, or a run of the packed ones.
struct Rows {
  Val outer, count;
};

struct Item {
  Rows queries, keys;
  Val head, row, valueCol;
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
  void findPacked(Item &item, Val index);
  void attend(const Item &item);
  Val mask(Val scores, const Item &item, Val key);
  void finish(const Item &item, Val peak, Val sum, Val values);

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
  /// The scale is `sign` times a positive `scale`, which keeps scores in order.
  Val scale, sign;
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
  Val number =
      select(isGiven > 0, given.array(isGiven).loadNumber(0, 0), p.scale);
  scale = select(number == 0.0, 1.0, number.abs() * log2e);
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
  // A packed sequence wastes less than one tile.
  Expr tiles = p.packed ? (lengthQ / tile.m + bounds - 1) * (bounds > 1)
                        : ceilDiv(lengthQ, tile.m);
  int64_t parts = p.valueDim / tile.k;
  Expr columns = (p.packed ? Expr(1) : batch) * (p.heads * parts);
  Val tileCount = size(tiles), columnCount = size(columns);

  // Causal tiles grow with their row. A persistent workgroup takes a long and a
  // short one together; otherwise the long ones start first.
  bool inPairs = schedule.persistent && p.causal;
  auto body = [&](Val number) {
    auto [column, rank] = walkInBands(number, columnCount, tileCount,
                                      inPairs ? 1 : schedule.band);
    Val index = tileCount - 1 - rank;
    if (inPairs)
      index = select(rank % 2 == 0, tileCount - 1 - rank / 2, rank / 2);
    Val sequence = column / (p.heads * parts);
    Item item{{sequence, rowsQ},
              {sequence, rowsK},
              column / parts % p.heads,
              index * tile.m,
              column % parts * tile.k};
    if (!p.packed)
      return attend(item);
    findPacked(item, index);
    when(inRange(item.row, item.queries.count), [&] { attend(item); });
  };
  forEachItem(*this, schedule, tiles * columns, size(tiles * columns), body,
              inPairs);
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

void AttentionBuilder::attend(const Item &item) {
  Val kvHead = item.head / (p.heads / p.kvHeads);
  Memory queries = matrixOf(q, item.queries, item.head, p.headDim);
  Memory keys = matrixOf(k, item.keys, kvHead, p.headDim);
  Memory values = matrixOf(v, item.keys, kvHead, p.valueDim);
  // Tiles are powers of two, so a width of 192 is 128 and 64.
  llvm::SmallVector<LeftOperand> pieces;
  for (int64_t col = 0; col < p.headDim; col += pieces.back().depth)
    pieces.push_back({queries, item.row, col,
                      int64_t(std::bit_floor<uint64_t>(p.headDim - col))});

  Val place = item.row + item.keys.count - item.queries.count;
  Val end =
      p.causal ? min(max(place + tile.m, 0), item.keys.count) : item.keys.count;
  Val top = (end + (tile.n - 1)) / tile.n;
  Val steps = p.window ? top - max(place - (p.window - 1), 0) / tile.n : top;
  auto keyOf = [&](Val step) { return (top - 1 - step) * tile.n; };
  auto fetch = [&](Val step) {
    Memories tiles;
    for (const LeftOperand &piece : pieces)
      tiles.push_back(
          keys.fetch({tile.n, piece.depth}, keyOf(step), piece.col, inside));
    tiles.push_back(
        values.fetch({tile.n, tile.k}, keyOf(step), item.valueCol, inside));
    return tiles;
  };

  auto [lift, slack] = weightRangeOf(p.type);
  // A finite floor keeps a query that has seen no key free of NaN.
  Val floor = constant(F32, -FLT_MAX), zero = constant(F32, 0);
  auto peakFor = [&](Val score, Val unit) {
    return lift == 0 ? score * unit : fma(score, unit, -lift);
  };
  if (p.sinks)
    floor = max(
        peakFor(sinks->array(p.heads).loadNumber(0, item.head, inside), log2e),
        floor);
  Vals state{floor.broadcast(scoreLayout.collapsed(Col)),
             zero.broadcast(scoreLayout.folded(Col)),
             zero.broadcast(valueLayout)};

  auto walkKeys = [&](mlir::ValueRange left, const Vals &inits) {
    auto compute = [&](Val step, const Memories &tiles, const Vals &before) {
      Val scores = zero.broadcast(scoreLayout);
      for (auto [a, b] : llvm::zip(left, tiles))
        scores = mma(a, b.value(), scores, schedule.readAhead);
      scores = mask(scores, item, keyOf(step));
      Val best = peakFor(scores.reduce(Combiner::Max, Col), scale);
      Val peak = select(best - before[0] > slack, best, before[0]);
      Val fade = (before[0] - peak).flushingExp2();
      Val faded = before[2].rescale(fade);
      Val weights = fma(scores, scale, -0.0 - peak).flushingExp2();
      Val sum =
          fma(before[1], fade, weights.reduceInThread(Combiner::Add, Col));
      // A NaN among the weights reaches the output through their sum.
      return Vals{peak, sum,
                  mma(weights.roundNumbersTo(p.type).value(),
                      tiles.back().transpose().value(), faded,
                      schedule.readAhead)};
    };
    return stream(steps, schedule.slots, /*ragged=*/true, inits, fetch,
                  compute);
  };
  unsigned querySlots = p.headDim <= 128 ? 2 : 1;
  state = withOperands(pieces, atom, scoreLayout, querySlots, state, walkKeys);
  finish(item, state[0], state[1], state[2]);
}

/// Only tiles on a boundary take the branch.
Val AttentionBuilder::mask(Val scores, const Item &item, Val key) {
  Val place = p.causal ? item.row + item.keys.count - item.queries.count
                       : item.keys.count - 1;
  Val isCut = key + (tile.n - 1) > place;
  if (p.window)
    isCut = isCut | (key < place + (tile.m - p.window));
  return when(isCut | (sign < 1.0), scores, [&] {
    Val turned = when(sign < 1.0, scores, [&] { return scores * sign; });
    Val start = key - place + std::max<int64_t>(p.window - 1, 0);
    if (p.causal)
      start = start - indices(scoreLayout, Row);
    // Clamping changes no result, and keeps LLVM from making a loop counter of
    // each column.
    start = max(start, -tile.n);
    Val offset = indices(scoreLayout, Col).broadcast(scoreLayout) + start;
    return select(p.window ? inRange(offset, p.window) : offset <= 0, turned,
                  -INFINITY);
  });
}

void AttentionBuilder::finish(const Item &item, Val peak, Val sum, Val values) {
  sum = sum.sum(Col);
  if (p.sinks) {
    Val sink = sinks->array(p.heads).loadNumber(0, item.head, inside) * log2e;
    sum = sum + (sink - peak).flushingExp2();
  }
  matrixOf(out, item.queries, item.head, p.valueDim)
      .store(values * select(sum == 0.0, 0.0, sum.reciprocal()), item.row,
             item.valueCol, {.colsInside = true});
  if (!p.lse)
    return;
  Val head = item.head.to(I64), outer = item.queries.outer.to(I64);
  Val first =
      p.packed ? head * rowsQ + outer : (outer * p.heads + head) * rowsQ;
  when(item.valueCol == 0, [&] {
    lse->view(first, 1, item.queries.count, 0)
        .store(((peak + sum.log2()) * ln2).transpose(), 0, item.row);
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
