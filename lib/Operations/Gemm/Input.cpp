//===- Input.cpp - Making a product's left operand ------------------------===//
//
// An int8 layer activates, rotates and quantises each row. One that fits in
// registers is read once. A longer one is made twice: first for its peak, then
// for its codes.
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "kernelgen/Kit/Activation.h"
#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

using enum DataType;

/// A thread's neighbouring columns, whose codes are one store.
constexpr int64_t vector = 16;
/// With more of either, the registers run out on some target.
constexpr int64_t mostVectors = 4, mostThreads = 512;
constexpr int64_t leastThreads = 128;

RowCover coverOf(int64_t cols) {
  int64_t vectors = std::bit_ceil<uint64_t>(divideUp(cols, vector));
  int64_t lanes = std::clamp(vectors / mostVectors,
                             std::min(vectors, leastThreads / 2), mostThreads);
  return {cols,
          vector,
          {divideUp(leastThreads, lanes), lanes * vector},
          cols <= mostVectors * lanes * vector};
}

/// Gives each element the value in the column that differs from its own in the
/// bit `distance`. That bit is first turned into the only one of an axis. In
/// integers, the pair's sum less one of them is then just a move.
Val neighbours(Val tile, int64_t distance) {
  auto [rows, cols] = tile.layout().shape();
  Val pairs = tile.bitsAs(I32).reshape(distance).transpose().reshape(2);
  return (pairs.sum(Col) - pairs)
      .reshape(rows * cols / distance)
      .transpose()
      .reshape(cols)
      .bitsAs(F32);
}

/// Each Kronecker factor mixes four columns: y0 = (x0 + x1) + (x2 - x3), and so
/// on. No sum depends on the layout, so every target gives the same bits.
Val rotate(Val tile, int64_t run) {
  tile = tile * (1 / std::sqrt(static_cast<double>(run)));
  for (int64_t distance = 1; distance < run; distance *= 4) {
    Val other = neighbours(tile, distance);
    tile = (tile + other) + neighbours(tile - other, 2 * distance);
  }
  return tile;
}

} // namespace

void buildLinearInput(const Site &site, const GemmProblem &p) {
  Expr m = Expr::named("m");
  RowBuilder k(site, m, coverOf(p.k));
  Tensor source = k.tensor("x");
  Memory x = k.rowsOf(source, p.k, p.inputCols());
  Memory codes = k.rowsOf(k.tensor("a", I8, {m, p.k}));
  Memory scales = k.rowsOf(k.tensor("a_scale", F32, {m}), 1, 1);

  // Past the row's end there are zeros, which stay zeros.
  Sweep sweep(k, k.cover, [&](Chunk chunk) -> Vals {
    // A thread's vector takes several loads, which share lines of the cache.
    chunk.isLast = false;
    Val tile = chunk.load(x).to(F32);
    if (p.activation == InputActivation::Swiglu)
      tile = activate(
          Activation::Silu, tile,
          chunk.load(k.rowsOf(source, p.k, p.inputCols(), p.k)).to(F32));
    if (p.activation == InputActivation::GeluTanh)
      tile = activate(Activation::GeluTanh, tile, 1.0);
    return {p.rotation ? rotate(tile, p.rotation) : tile};
  });
  Scale scale = scaleOfRows(sweep, specOf(Format::Int8).activations);
  scales.store(scale.stored, 0, 0);
  sweep.forEach([&](const Vals &tiles, const Chunk &chunk) {
    chunk.store(codes, encode(tiles[0] * scale.inverse, Coding::I8));
  });
}

bool needsRows(const GemmProblem &p, const RowForm &form) {
  if (p.quantised)
    return form != RowForm::stored(p.weights, p.k);
  return p.permuted || specOf(p.weights).activations.isQuantised();
}

QuantisedRows rowsFor(KernelBuilder &k, const GemmProblem &p,
                      const RowForm &form) {
  return {k, form, needsRows(p, form) ? "rows" : "a", Expr::named("m"),
          "b_input_scale"};
}

void buildRows(const Site &site, const GemmProblem &p, const RowForm &form) {
  KernelBuilder k(site, site.wavesOf(QuantisedRows::fillThreads));
  QuantisedRows rows = rowsFor(k, p, form);
  Val count = k.size(Expr::named("m"));
  if (p.quantised)
    return rows.fill(rowsFor(k, p, RowForm::stored(p.weights, p.k)), count);
  Memory a = k.tensor("a").matrix(count, p.k);
  if (!p.permuted)
    return rows.fill(a, count);

  Layout layout = k.coalesced({1, k.threads()}, 1);
  k.setGrid({Expr::named("m"), divideUp(p.k, k.threads())});
  Val row = k.blockId(0), col = k.blockId(1) * k.threads();
  Val order = k.tensor("b_order").array(p.k).load(layout, 0, col);
  rows.store(a.load(layout, row, order), count, row, col, {});
}

} // namespace kernelgen
