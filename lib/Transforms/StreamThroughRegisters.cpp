//===- StreamThroughRegisters.cpp - Lanes carry the tiles -----------------===//
//
// Each trip loads the next step's tiles to registers, computes this step from
// shared memory, and stores the registers. The stores come right after the
// last read, so that the products that remain hide them. With two slots they go
// to the other one; with one slot they need a second barrier.
//
//===----------------------------------------------------------------------===//

#include "StreamExpander.h"

#include "kernelgen/Dialect/Facts.h"

using namespace mlir;

namespace kernelgen {

SmallVector<Val> StreamExpander::loadTiles(ArrayRef<Fetch> fetches) {
  SmallVector<Val> tiles;
  for (const Fetch &fetch : fetches) {
    const kg::Place &place = fetch.place;
    Layout layout = kg::fetchLayout(arch, waves, fetch.tile,
                                    /*inStripes=*/bool(kg::pagedViewOf(place)));
    if (fetch.ring.isTurned)
      layout = Layout::blocked(layout.shape(), layout.vectorWidth(Col),
                               arch.waveSize, waves);
    tiles.push_back(
        Memory(builder, place.memory)
            .load(layout, rowsOf(fetch, layout), wrap(place.coordinates[Col]),
                  {place.inside[Row], place.inside[Col], place.nontemporal}));
  }
  return tiles;
}

void StreamExpander::storeTiles(ArrayRef<Val> tiles, Val slot) {
  for (auto [tile, ring] : llvm::zip(tiles, rings))
    slotOf(ring, {slot})
        .store(ring.isTurned ? tile.transpose() : tile, 0, 0, inside);
}

Values StreamExpander::expandThroughRegisters() {
  return when(wrap(steps()) > 0, stream.getInits(), [&] {
    storeTiles(loadTiles(fetchesOf(0, /*isFirst=*/true)), 0);
    Val last = wrap(steps()) - 1;
    Values carried =
        loop(last, stream.getInits(), [&](Val step, ValueRange values) {
          SmallVector<Val> next = loadTiles(fetchesOf(step + 1, false));
          barrier();
          Values results = compute(step, {step % slots}, values, [&] {
            if (slots == 1)
              barrier();
            storeTiles(next, (step + 1) % slots);
          });
          kg::PhaseOp::create(builder);
          return results;
        });
    barrier();
    Values results = compute(last, {last % slots}, carried);
    // What follows would be scheduled into the products, where it cannot have
    // registers.
    kg::PhaseOp::create(builder);
    return results;
  });
}

} // namespace kernelgen
