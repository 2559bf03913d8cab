//===- Chunks.cpp - What a chunk can do without its state -----------------===//

#include "Chunked.h"

namespace kernelgen {
namespace {

using enum DataType;

class ChunkBuilder : public ChunkedBuilder {
public:
  ChunkBuilder(const Site &site, const DeltaProblem &problem, int64_t length)
      : ChunkedBuilder(site, problem, length, length),
        square(sumsOf({length, length})), gates(*this),
        sharedLate(shared({length, depth}, F16)), later(indices(square, Row)),
        earlier(indices(square, Col)) {
    // Its products are small and wait for each other, so chunks must overlap.
    if (multipliesTransposes() && !p.channelDecay)
      op().setOccupancy(3);
    forTile(length, mostDecodeTokens,
            [&](const Head &head, Val row) { addChunk(head, row); });
  }

private:
  /// Of each token with those up to it, faded by what lies between them.
  struct Overlaps {
    /// Queries are unit vectors here in any case, so that scores suit fp16.
    Val ofQueries, ofKeys;
    Val queryLengths;
  };

  void addChunk(const Head &head, Val row) {
    Val rates = gates.rates(head, square, row);
    Overlaps overlaps = p.channelDecay ? overlapsByChannel(head, row)
                                       : overlapsByToken(head, row);
    Val ofQueries = overlaps.ofQueries.to(F16);
    // Sums with the inverse mostly cancel, so they take fp16's bits. The rates,
    // which may be too small for it, come afterwards.
    Memory turned = invert(select(later.broadcast(square) > earlier,
                                  overlaps.ofKeys * (rates * -1.0), 0.0));
    Val solved = multiply(ofQueries, turned, zeros(square));
    Val late = multiply(turned, sharedLate.transpose(),
                        zeros(sumsOf({length, depth})));
    solved = solved * rates.transpose().convert(square.collapsed(Row));
    leave(head, row, p.l2norm ? solved : solved * overlaps.queryLengths,
          scores);
    leave(head, row, late * rates, lateKeys);
  }

  void leave(const Head &head, Val row, Val tile, Val col) {
    rowsOf(head, row).store(tile, 0, col, {.colsInside = true});
  }

  /// For q or k. Each thread has the tokens that it has of a square.
  Layout byToken() const {
    Layout layout = square.collapsed(Col);
    int64_t lanes = 1 << llvm::count(layout.lanes, TileBit{});
    unsigned bit = 0;
    TileBits registers;
    while (bit < log2Of(std::min<int64_t>(8, depth / lanes)))
      registers.push_back(TileBit::col(bit++));
    for (TileBit &lane : layout.lanes)
      if (lane == TileBit{})
        lane = TileBit::col(bit++);
    while (bit < log2Of(depth))
      registers.push_back(TileBit::col(bit++));
    layout.registers.insert(layout.registers.begin(), registers.begin(),
                            registers.end());
    return layout;
  }

  Overlaps overlapsByToken(const Head &head, Val row) {
    Memory sharedQ = shared({length, depth}, p.type),
           sharedK = shared({length, depth}, p.type),
           lines = shared({2, length}, F32);
    Layout layout = byToken();
    Val query = keyRows(q, head).load(layout, row, 0),
        key = keyRows(k, head).load(layout, row, 0);
    Val each = gates.decays(head, square, row, 0);
    Val decay = each.runningSum(Row), total = each.sum(Row);
    sharedQ.store(query, 0, 0, inside);
    sharedK.store(key, 0, 0, inside);
    auto unitFactor = [](Val rows) {
      return ((rows * rows).sum(Col) + l2normEps).rsqrt();
    };
    Val qFactor = unitFactor(query.to(F32));
    Val kFactor = p.l2norm ? unitFactor(key.to(F32))
                           : constant(F32, 1).broadcast(decay.layout());
    sharedLate.store(key.to(F32) * (kFactor * (total - decay).flushingExp2()),
                     0, 0, inside);
    lines.store(decay.transpose(), 0, 0, inside);
    lines.store(kFactor.transpose(), 1, 0, inside);
    Memory fades = fadesOf(head, row / length);
    fades.store(total.flushingExp2(), +OfState, 0, inside);
    Val fade = decay.flushingExp2();
    Val kFade = fade * kFactor, qFade = p.l2norm ? fade * qFactor : fade;
    if (copiesKeys) {
      leave(head, row, key.to(F32) * kFade, keys);
      leave(head, row, query.to(F32) * qFade, queries);
    } else {
      fades.store(kFade.transpose(), +OfKeys, 0, inside);
      fades.store(qFade.transpose(), +OfQueries, 0, inside);
    }
    barrier();

    Val ofQueries = multiply(sharedQ, sharedK, zeros(square)),
        ofKeys = multiply(sharedK, sharedK, zeros(square));
    auto line = [&](int64_t number) {
      return lines.load(square.collapsed(Row), number, 0, inside);
    };
    Val between = select(
        later.broadcast(square) >= earlier,
        (decay.broadcast(square) - line(0)).flushingExp2() * line(1), 0.0);
    Overlaps overlaps{ofQueries * between * qFactor, ofKeys * between * kFactor,
                      qFactor.reciprocal()};
    sharedQ.release();
    sharedK.release();
    return overlaps;
  }

  Overlaps overlapsByChannel(const Head &head, Val row) {
    Layout layout = stacked({length, slice}, 8, slice);
    Val qFactor = factorOf(keyRows(q, head), layout, row);
    Val kFactor = p.l2norm ? factorOf(keyRows(k, head), layout, row) : Val(1.0);
    Val qLength = qFactor.reciprocal();
    auto addSlice = [&](Val col, const Vals &sums) {
      Val each = gates.decays(head, layout, row, col);
      Val decay = each.runningSum(Row), total = each.sum(Row);
      Val query = keyRows(q, head).load(layout, row, col).to(F32) * qFactor;
      Val key = keyRows(k, head).load(layout, row, col).to(F32) * kFactor;
      Val fade = decay.flushingExp2();
      leave(head, row, query * (p.l2norm ? fade : fade * qLength),
            col + queries);
      leave(head, row, key * fade, col + keys);
      sharedLate.store(key * (total - decay).flushingExp2(), 0, col, inside);
      fadesOf(head, row / length).store(total.flushingExp2(), 0, col, inside);
      return addByLevels(query, key, decay, sums);
    };
    Vals sums = loop(0, depth, slice, {zeros(square), zeros(square)}, addSlice);
    return {sums[0], sums[1],
            p.l2norm ? Val() : qLength.convert(square.collapsed(Col))};
  }

  Val factorOf(Memory rows, const Layout &layout, Val row) {
    Val squares = zeros(layout);
    for (int64_t col = 0; col < p.keyDim; col += slice) {
      Val x = rows.load(layout, row, col).to(F32);
      squares = fma(x, x, squares);
    }
    return (squares.sum(Col) + l2normEps).rsqrt();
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
    Memory decays = shared({length, slice}, F32),
           sharedQ = shared({length, slice}, p.type),
           sharedK = shared({length, slice}, p.type);
    Layout layout = decay.layout();
    decays.store(decay, 0, 0, inside);
    barrier();
    Val token = indices(layout, Row);
    auto addLevel = [&](Val level, Vals totals) {
      Val span = 1 << level, middle = (token | (span - 1)) - span / 2;
      Val change = decays.load(layout, 0, 0, inside) -
                   decays.load(layout, middle, 0, inside);
      Val fade = select(token > middle, change, change * -1.0).flushingExp2();
      barrier();
      sharedQ.store(query * fade, 0, 0, inside);
      sharedK.store(key * fade, 0, 0, inside);
      barrier();
      for (auto [total, left] : llvm::zip(totals, std::array{sharedQ, sharedK}))
        total = total + select(straddles(span),
                               multiply(left, sharedK, zeros(square)), 0.0);
      return totals;
    };
    return loop(0, log2Of(length) + 1, 1, sums, addLevel);
  }

  bool multipliesTransposes() const {
    return target().arch().atoms.front().isWarpgroup();
  }

  /// (I + A)^-T from -A, by doubling the blocks on its diagonal: the corner
  /// between the inverses X and Y of two is -Y A X. Unlike a series in A, this
  /// makes no term greater than the result's. Those are near 1, so fp16's bits
  /// serve best.
  Memory invert(Val minusA) {
    Memory sharedA = shared({length, length}, F16),
           inverse = shared({length, length}, F16);
    // A thread stores its neighbours together, if products can turn the tile.
    bool turnsLate = multipliesTransposes();
    auto keep = [&](Memory tile, Val value) {
      tile.store(turnsLate ? value : value.transpose(), 0, 0, inside);
    };
    auto turned = [&](Memory tile) {
      return turnsLate ? tile.transpose() : tile;
    };
    auto addLevel = [&](Val level, const Vals &before) -> Vals {
      Val left = multiply(before[0], turned(sharedA), zeros(square));
      Val corners = multiply(left.to(F16), turned(inverse), zeros(square));
      Val blocks = select(straddles(1 << level), corners.to(F16), before[0]);
      barrier();
      keep(inverse, blocks);
      barrier();
      return {blocks};
    };
    Val pairs = select(later.broadcast(square) == earlier, 1.0,
                       select(straddles(constant(I32, 2)), minusA, 0.0))
                    .to(F16);
    keep(sharedA, minusA);
    keep(inverse, pairs);
    barrier();
    loop(2, log2Of(length) + 1, 1, {pairs}, addLevel);
    return turned(inverse);
  }

  /// The columns of q and k that it holds at once, where each has its decay.
  static constexpr int64_t slice = 32;
  Layout square;
  Gates gates;
  Memory sharedLate;
  /// The two tokens of each element of a square.
  Val later, earlier;
};

} // namespace

void buildChunks(const Site &site, const DeltaProblem &problem,
                 int64_t length) {
  ChunkBuilder(site, problem, length);
}

} // namespace kernelgen
