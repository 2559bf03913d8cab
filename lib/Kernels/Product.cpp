//===- Product.cpp - The main loop of GEMM and both MoE stages ------------===//

#include "Product.h"

#include "WorkItems.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {

ProductBuilder::ProductBuilder(mlir::ModuleOp module, llvm::StringRef name,
                               const Schedule &schedule, ProductKind kind)
    : KernelBuilder(module, name, schedule.waveCount()), schedule(schedule),
      layout(target()
                 .arch()
                 .findAtom(kind.type, schedule.atom)
                 ->accumulatorLayout(
                     {schedule.tile.m, schedule.tile.n / kind.matrices},
                     schedule.waves)) {
  op().setTile(schedule.tile.str());
  op().setSchedule(schedule.str());
}

void ProductBuilder::forEachTile(const Expr &maxRowTiles, Val rowTiles,
                                 int64_t cols,
                                 llvm::function_ref<void(Val, Val)> body) {
  auto [height, width] = tileShape();
  int64_t colTiles = divideUp(cols, width);
  Val tiles = rowTiles * colTiles;
  forEachItem(*this, schedule, maxRowTiles * colTiles, tiles, [&](Val item) {
    if (schedule.band > 1)
      item = groupByDie(*this, item, tiles);
    auto [row, col] = walkInBands(
        item, rowTiles, constant(DataType::I32, colTiles), schedule.band);
    body(row * height, col * width);
  });
}

Vals ProductBuilder::product(const Rows &a, llvm::ArrayRef<Rows> weights,
                             int64_t depth) {
  auto [height, width] = tileShape();
  int64_t k = schedule.tile.k, steps = divideUp(depth, k);

  // K runs backwards, so that its partial tile is the stream's ragged first
  // step and the loop itself checks no bounds.
  auto fetch = [&](Val step) {
    Val col = (steps - 1) * k - step * k;
    Memories tiles{a.view.fetch({height, k}, a.first, col, {a.inside, true})};
    for (const Rows &b : weights)
      tiles.push_back(
          b.view.fetch({width, k}, b.first, col, {b.inside, true, b.readOnce}));
    return tiles;
  };
  auto compute = [&](Val, const Memories &tiles, Vals sums) {
    for (auto [sum, b] : llvm::zip(sums, llvm::drop_begin(tiles)))
      sum = mma(tiles[0].value(), b.value(), sum, schedule.readAhead);
    return sums;
  };
  Vals zeros(weights.size(), constant(DataType::F32, 0).broadcast(layout));
  return stream(steps, schedule.slots, /*ragged=*/depth % k != 0, zeros, fetch,
                compute);
}

} // namespace kernelgen
