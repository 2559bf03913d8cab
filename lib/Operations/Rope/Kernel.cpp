//===- Kernel.cpp - Rotary positions, and writes to a cache ---------------===//
//
// A workgroup takes a few heads of one tensor, of one token. So its path is one
// read and one write, however many tensors the call has.
//
//===----------------------------------------------------------------------===//

#include "Operation.h"

#include "kernelgen/Kit/Quantise.h"
#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

using enum DataType;

constexpr int64_t threadCount = 64;

/// Some columns of a workgroup's heads, in f32.
struct Piece {
  int64_t col, cols;
  Val tile;
};
using Pieces = llvm::SmallVector<Piece, 4>;

/// Two such pieces cover a head, so that a thread holds both numbers of a pair.
Point pieceShape(const HeadSteps &steps) {
  constexpr int64_t vector = maxAlignment / 2;
  int64_t cols = std::bit_ceil<uint64_t>(steps.width) / 2;
  return {threadCount * std::min(vector, cols) / cols, cols};
}

int64_t tilesOf(const HeadSteps &steps) {
  return divideUp(steps.heads, pieceShape(steps)[Row]);
}

/// Every other column, from the first or the second.
Val alternate(Val tile, int64_t first) {
  Val pairs = tile.reshape(2);
  return pairs.extract({0, first}, {pairs.layout().shape()[Row], 1})
      .reshape(tile.layout().shape()[Col] / 2);
}

class RopeBuilder : KernelBuilder {
public:
  RopeBuilder(const Site &site, const RopeFields &p,
              const std::vector<HeadSteps> &all)
      : KernelBuilder(site, site.wavesOf(threadCount)), p(p),
        token(blockId(0)) {
    for (const TensorSpec &spec : site.tensors)
      tensors.emplace(spec.name, tensor(spec.name));
    if (has("cos_sin"))
      positionCount = size(Expr::named("max_positions"));
    if (p.pageSize != 0)
      pageCount = size(Expr::named("pages"));
    if (p.norm)
      eps = scalar("eps");

    int64_t tiles = 0;
    for (const HeadSteps &steps : all) {
      Val tile = blockId(1) - tiles;
      when(inRange(tile, tilesOf(steps)), [&] { addHeads(steps, tile); });
      tiles += tilesOf(steps);
    }
    setGrid({Expr::named("tokens"), tiles});
  }

private:
  Val ownEntry(const std::string &name) const {
    return tensors.at(name).view(token, 1, 1, 0).loadNumber(0, 0, inside);
  }

  /// A piece's columns of the workgroup's heads. The indices choose along the
  /// axes before the heads', which a tensor of one head may lack.
  Memory viewOf(const std::string &name, llvm::ArrayRef<Val> indices,
                int64_t col, int64_t cols) const {
    const Tensor &whole = tensors.at(name);
    Val stride =
        indices.size() < whole.strides.size() ? whole.strides.back() : Val(0);
    Val offset = firstHead.to(I64) * stride + col;
    for (auto [index, step] : llvm::zip(indices, whole.strides))
      offset = offset + index.to(I64) * step;
    return whole.view(offset, headCount, cols, stride);
  }

  Pieces read(const HeadSteps &steps, const Layout &layout) const {
    int64_t width = layout.shape()[Col];
    int64_t half = p.interleaved ? 0 : steps.rotary / 2;
    int64_t end = steps.weight.empty() && steps.cache.empty() ? steps.rotary
                                                              : steps.width;
    Pieces pieces;
    int64_t col = 0;
    for (int64_t stop : {half, steps.rotary, end})
      for (; col < stop; col += pieces.back().cols) {
        int64_t cols = std::min(width, stop - col);
        Memory view = viewOf(steps.tensor, token, col, cols);
        pieces.push_back({col, cols, view.load(layout, 0, 0).to(F32)});
      }
    return pieces;
  }

  /// A piece's part of a row that serves all heads.
  Val loadCommon(const std::string &name, Val offset, Val rows, int64_t cols,
                 const Layout &layout) const {
    return tensors.at(name)
        .view(offset, rows, cols, 0)
        .load(layout.collapsed(Row), 0, 0)
        .to(F32);
  }

  void normalise(const HeadSteps &steps, Pieces &pieces) {
    Val squares = 0.0;
    for (const Piece &piece : pieces)
      squares = fma(piece.tile, piece.tile, squares);
    Val factor = fma(squares.sum(Col), 1.0 / steps.width, eps).rsqrt();
    for (auto &[col, cols, tile] : pieces) {
      Val gain = loadCommon(steps.weight, col, 1, cols, tile.layout());
      tile = tile * factor * (p.unitOffset ? gain + 1.0 : gain);
    }
  }

  /// `a` and `b` hold that many pairs, from the pair `first` on.
  void turn(Val &a, Val &b, Val position, int64_t first, int64_t count) {
    Val isKnown = inRange(position, positionCount);
    auto table = [&](int64_t col) {
      return loadCommon("cos_sin", position.to(I64) * p.rotaryDim + col,
                        select(isKnown, 1, 0), count, a.layout());
    };
    Val cos = select(isKnown, table(first), 1.0);
    Val sin = table(p.rotaryDim / 2 + first);
    Val turned = a * cos - b * sin;
    b = fma(b, cos, a * sin);
    a = turned;
  }

  void rotate(const HeadSteps &steps, Val position, Pieces &pieces) {
    if (!p.interleaved)
      return turn(pieces[0].tile, pieces[1].tile, position, 0, pieces[0].cols);
    for (auto &[col, cols, tile] : pieces) {
      if (col >= steps.rotary)
        break;
      Val a = alternate(tile, 0), b = alternate(tile, 1);
      turn(a, b, position, col / 2, cols / 2);
      Layout pairs = tile.layout().reshaped(2);
      tile = select(indices(pairs, Col) == 0, a.reshape(1).broadcast(pairs),
                    b.reshape(1))
                 .reshape(tile.layout().shape()[Col]);
    }
  }

  void addHeads(const HeadSteps &steps, Val tile) {
    Point shape = pieceShape(steps);
    firstHead = tile * shape[Row];
    headCount = steps.heads - firstHead;
    // All reads come before the first write, so that they overlap.
    Val position = steps.rotary ? ownEntry("positions") : Val();
    Val slot = steps.cache.empty() ? Val() : ownEntry("slot_mapping");
    Val scale = steps.scale.empty()
                    ? Val()
                    : tensors.at(steps.scale).array(1).loadNumber(0, 0, inside);
    Pieces pieces = read(steps, coalesced(shape, maxAlignment / 2));
    if (!steps.weight.empty())
      normalise(steps, pieces);
    if (steps.rotary)
      rotate(steps, position, pieces);
    for (auto &[col, cols, numbers] : pieces) {
      numbers = numbers.to(p.type);
      if (!steps.weight.empty() || col < steps.rotary)
        viewOf(steps.tensor, token, col, cols).store(numbers, 0, 0);
    }
    if (!steps.cache.empty())
      writeCache(steps, pieces, slot, scale);
  }

  void writeCache(const HeadSteps &steps, const Pieces &pieces, Val slot,
                  Val scale) {
    Coding coding = p.cacheType == F8E4M3 ? Coding::E4M3 : Coding::E4M3Fnuz;
    Val page = slot / p.pageSize;
    when((slot >= 0) & (page < pageCount), [&] {
      for (const auto &[col, cols, tile] : pieces)
        viewOf(steps.cache, {page, slot % p.pageSize}, steps.cacheCol + col,
               cols)
            .store(steps.scale.empty()
                       ? tile
                       : encodeClamped(tile.to(F32) / scale, coding),
                   0, 0);
    });
  }

  const RopeFields &p;
  std::map<std::string, Tensor> tensors;
  Val token, positionCount, pageCount, eps;
  /// The workgroup's first head, and how many exist from there on.
  Val firstHead, headCount;
};

template <typename Fields>
void plan(Planner &planner) {
  const auto &p = planner.problem<Fields>();
  auto build = [&](const Site &site) { RopeBuilder(site, p, p.steps()); };
  planner.plan("heads", 1,
               planner.kernel(Fields::declaration().mnemonic, build),
               "a workgroup for each few heads of a token");
}

} // namespace

void planRope(Planner &planner) { plan<RopeProblem>(planner); }

void planCacheWrite(Planner &planner) { plan<CacheWriteProblem>(planner); }

void planMlaRope(Planner &planner) { plan<MlaRopeProblem>(planner); }

} // namespace kernelgen
