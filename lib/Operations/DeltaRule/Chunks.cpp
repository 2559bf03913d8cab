//===- Chunks.cpp - What a chunk can do without its state -----------------===//

#include "Chunked.h"

namespace kernelgen {
namespace {

using enum DataType;

class ChunkBuilder : public ChunkedBuilder {
public:
  ChunkBuilder(const Site &site, const DeltaProblem &problem, int64_t length)
      : ChunkedBuilder(site, problem, length, length),
        slice(std::min<int64_t>(depth, p.channelDecay ? 32 : 64)),
        layout(stacked({length, slice}, 8, slice)),
        square(sumsOf({length, length})), q(tensor("q")), k(tensor("k")),
        gates(*this), sharedQ(shared({length, slice}, p.type)),
        sharedK(shared({length, slice}, p.type)),
        sharedLate(shared({length, depth}, F16)), later(indices(square, Row)),
        earlier(indices(square, Col)) {
    forTile(length, mostDecodeTokens,
            [&](const Head &head, Val row) { addChunk(head, row); });
  }

private:
  void addChunk(const Head &head, Val row) {
    auto leave = [&](int64_t part, Val tile, Val col) {
      rowsOf(head, row).store(tile, 0, col + part, {.colsInside = true});
    };
    Val qFactor = factorOf(keyRows(q, head), row);
    Val kFactor = p.l2norm ? factorOf(keyRows(k, head), row) : Val(1.0);
    // Queries are unit vectors here in any case, so that scores suit fp16.
    Val qLength = p.l2norm ? Val(1.0) : qFactor.reciprocal();
    auto decaysAt = [&](Val col) {
      Val each = gates.decays(head, layout, row, col);
      return std::pair(each.runningSum(Row), each.sum(Row));
    };
    std::optional<std::pair<Val, Val>> common;
    if (!p.channelDecay)
      common = decaysAt(0);

    auto addSlice = [&](Val col, const Vals &sums) {
      auto [decay, total] = common ? *common : decaysAt(col);
      Val query = keyRows(q, head).load(layout, row, col).to(F32) * qFactor;
      Val key = keyRows(k, head).load(layout, row, col).to(F32) * kFactor;
      Val fade = decay.flushingExp2();
      leave(queries, query * (fade * qLength), col);
      leave(keys, key * fade, col);
      sharedLate.store(key * (total - decay).flushingExp2(), 0, col, inside);
      fadesOf(head).store(total.flushingExp2() + zeros(layout.collapsed(Row)),
                          row / length, col, {.colsInside = true});
      if (!common)
        return addByLevels(query, key, decay, sums);
      share(query, key);
      return Vals{multiply(sharedQ, sharedK, sums[0]),
                  multiply(sharedK, sharedK, sums[1])};
    };
    // Q K^T and K K^T.
    Vals sums = loop(0, depth, slice, {zeros(square), zeros(square)}, addSlice);
    if (common) {
      Val decay = common->first;
      Val between = decay.convert(square.collapsed(Col)).broadcast(square) -
                    decay.transpose().convert(square.collapsed(Row));
      for (Val &sum : sums)
        sum = select(later.broadcast(square) >= earlier,
                     sum * between.flushingExp2(), 0.0);
    }
    Val rates = gates.rates(head, square, row);
    Val inverse =
        invert(select(later.broadcast(square) > earlier, sums[1] * rates, 0.0));

    // Sums with the inverse mostly cancel, so they take fp16's bits. The rates,
    // which may be too small for it, come afterwards.
    Memory turned = shared({length, length}, F16);
    turned.store(inverse.transpose(), 0, 0, inside);
    barrier();
    Val solved = multiply(sums[0].to(F16), turned, zeros(square)) *
                 gates.rates(head, square.transposed(), row).transpose();
    leave(scores, p.l2norm ? solved : solved * qLength.convert(rates.layout()),
          0);
    leave(lateKeys,
          multiply(turned, sharedLate.transpose(),
                   zeros(sumsOf({length, depth}))) *
              rates,
          0);
  }

  Val factorOf(Memory rows, Val row) {
    Val squares = zeros(layout);
    for (int64_t col = 0; col < p.keyDim; col += slice) {
      Val x = rows.load(layout, row, col).to(F32);
      squares = fma(x, x, squares);
    }
    return (squares.sum(Col) + l2normEps).rsqrt();
  }

  void share(Val query, Val key) {
    barrier();
    sharedQ.store(query, 0, 0, inside);
    sharedK.store(key, 0, 0, inside);
    barrier();
  }

  /// The pairs of which one token lies in each half of an aligned span. Those
  /// of all spans from 1 up make the lower triangle, each once.
  Val straddles(Val span) const {
    Val half = span / 2, low = max(half - 1, 0);
    Val block = select((later & half) == half, later | low, -1);
    return block.broadcast(square) == (earlier | low) + half;
  }

  /// A decay for each channel must enter before the product, as one factor of
  /// the later token and one of the earlier. Taken from the middle of the span
  /// that the pair straddles, neither is above 1, so nothing can overflow.
  Vals addByLevels(Val query, Val key, Val decay, const Vals &sums) {
    Memory decays = shared({length, slice}, F32);
    decays.store(decay, 0, 0, inside);
    barrier();
    Val token = indices(layout, Row);
    auto addLevel = [&](Val level, Vals totals) {
      Val span = 1 << level, middle = (token | (span - 1)) - span / 2;
      Val change = decays.load(layout, 0, 0, inside) -
                   decays.load(layout, middle, 0, inside);
      Val fade = select(token > middle, change, change * -1.0).flushingExp2();
      share(query * fade, key * fade);
      for (auto [total, left] : llvm::zip(totals, std::array{sharedQ, sharedK}))
        total = total + select(straddles(span),
                               multiply(left, sharedK, zeros(square)), 0.0);
      return totals;
    };
    return loop(0, log2Of(length) + 1, 1, sums, addLevel);
  }

  /// (I + A)^-1, by doubling the blocks on its diagonal: the corner between the
  /// inverses X and Y of two is -Y A X. Unlike a series in A, this makes no
  /// term greater than the result's. Those are near 1, so fp16's bits serve
  /// best.
  Val invert(Val lower) {
    Memory turnedA = shared({length, length}, F16);
    Memory turnedInverse = shared({length, length}, F16);
    turnedA.store(lower.transpose(), 0, 0, inside);
    auto addLevel = [&](Val level, const Vals &before) -> Vals {
      Val blocks = before[0].to(F16);
      barrier();
      turnedInverse.store(blocks.transpose(), 0, 0, inside);
      barrier();
      Val left = multiply(blocks, turnedA, zeros(square));
      Val corners = multiply(left.to(F16), turnedInverse, zeros(square));
      return {select(straddles(1 << level), corners * -1.0, before[0])};
    };
    Val pairs = select(later.broadcast(square) == earlier, 1.0,
                       select(straddles(constant(I32, 2)), lower * -1.0, 0.0));
    return loop(2, log2Of(length) + 1, 1, {pairs}, addLevel)[0];
  }

  /// The columns of q and k that it holds at once.
  int64_t slice;
  Layout layout, square;
  Tensor q, k;
  Gates gates;
  Memory sharedQ, sharedK, sharedLate;
  /// The two tokens of each element of a square.
  Val later, earlier;
};

} // namespace

void buildChunks(const Site &site, const DeltaProblem &problem,
                 int64_t length) {
  ChunkBuilder(site, problem, length);
}

} // namespace kernelgen
