//===- Product.cpp - The main loop of GEMM and both MoE stages ------------===//

#include "kernelgen/Kit/Product.h"

#include "kernelgen/Kit/WorkItems.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {

ProductBuilder::ProductBuilder(const Site &site, const Schedule &schedule,
                               ProductKind kind)
    : KernelBuilder(site, schedule.waveCount()),
      arithmetic(kind, target().arch()), schedule(schedule),
      matrices(kind.matrices),
      layout(
          target()
              .arch()
              .findAtom(arithmetic.factors, schedule.atom)
              ->accumulatorLayout({schedule.tile.m, schedule.tile.n / matrices},
                                  schedule.waves)) {
  op().setTile(schedule.tile.str());
  op().setSchedule(schedule.str());
  op().setPaired(schedule.cluster > 1);
  reserveForPersistent(*this, schedule);
}

void ProductBuilder::forEachTile(const Expr &maxRowTiles, Val rowTiles,
                                 int64_t cols,
                                 llvm::function_ref<void(Val, Val)> body) {
  auto [height, width] = tileShape();
  int64_t colTiles = divideUp(cols, width);
  int64_t parts = schedule.split;
  if (parts > 1) {
    partials = tensor(
        "partial_sums", arithmetic.factors.sumType(),
        {maxRowTiles * (colTiles * parts), schedule.tile.m, schedule.tile.n});
    arrivals = tensor("arrivals", DataType::I64, {maxRowTiles * colTiles});
  }
  Val tiles = rowTiles * colTiles;
  forEachItem(*this, schedule, maxRowTiles * (colTiles * parts), tiles * parts,
              [&](Val item) {
                tile = item / parts;
                part = item % parts;
                if (schedule.band > 1 && parts == 1)
                  tile = groupByDie(*this, tile, tiles);
                auto [row, col] = walkInBands(tile, rowTiles,
                                              constant(DataType::I32, colTiles),
                                              schedule.band);
                if (int64_t cluster = schedule.cluster; cluster > 1)
                  row = row * cluster + blockId(0) % cluster;
                body(row * height, col * width);
              });
}

void ProductBuilder::forEachTileOfColumn(
    const Expr &maxRowTiles, Val rowTiles, int64_t cols,
    llvm::function_ref<void(Val, Val)> body,
    llvm::function_ref<void(Val)> finishColumn) {
  auto [height, width] = tileShape();
  int64_t colTiles = divideUp(cols, width), parts = schedule.split;
  // A team has a workgroup for each part of each column.
  Expr teams = maxRowTiles;
  if (schedule.persistent)
    teams = min(teams, max(Expr::named("units") * schedule.persistent /
                               (colTiles * parts),
                           1));
  setGrid({teams * (colTiles * parts)});
  Tensor counters = tensor("column_arrivals", DataType::I64, {Expr(colTiles)});
  Val teamCount = size(teams), column = blockId(0) % colTiles;
  Val team = blockId(0) / colTiles / parts;
  part = blockId(0) / colTiles % parts;
  auto addTile = [&](Val row) { body(row * height, column * width); };
  if (schedule.persistent)
    loop(team, rowTiles, teamCount, addTile);
  else
    when(team < rowTiles, [&] { addTile(team); });
  when(counters.array(colTiles).arrive(teamCount * parts, column),
       [&] { finishColumn(column * width); });
}

Memory ProductBuilder::partialSums(Val part, size_t matrix) const {
  auto [height, width] = tileShape();
  Val index =
      (tile.to(DataType::I64) * schedule.split + part.to(DataType::I64)) *
          matrices +
      matrix;
  return partials->view(index * (height * width), height, width, width);
}

void ProductBuilder::product(const Rows &a, llvm::ArrayRef<Rows> weights,
                             int64_t depth,
                             llvm::function_ref<void(Vals)> finish) {
  auto finishInF32 = [&](Vals sums) {
    for (Val &sum : sums)
      sum = sum.to(DataType::F32);
    finish(sums);
  };
  Vals sums = sumOverDepth(a, weights, depth);
  if (!partials)
    return finishInF32(sums);
  for (auto [matrix, sum] : llvm::enumerate(sums))
    partialSums(part, matrix).store(sum, 0, 0, inside);
  when(arrivals->view(tile, 1, 1, 0).arrive(schedule.split, 0),
       [&] { finishInF32(addParts(sums.size())); });
}

Vals ProductBuilder::addParts(size_t count) {
  auto add = [&](Val part, Vals sums) {
    for (auto [matrix, sum] : llvm::enumerate(sums))
      sum = sum + partialSums(part, matrix).load(layout, 0, 0, inside);
    return sums;
  };
  Vals sums(count, constant(arithmetic.factors.sumType(), 0).broadcast(layout));
  // Without a loop, all parts are loaded at once.
  constexpr size_t mostRegisters = 128;
  if (count * layout.registerCount() * schedule.split > mostRegisters)
    return loop(0, schedule.split, 1, sums, add);
  for (int64_t i = 0; i < schedule.split; ++i)
    sums = add(constant(DataType::I32, i), sums);
  return sums;
}

Vals ProductBuilder::sumOverDepth(const Rows &a, llvm::ArrayRef<Rows> weights,
                                  int64_t depth) {
  auto [height, width] = tileShape();
  int64_t k = schedule.tile.k, allSteps = divideUp(depth, k);

  // K runs backwards, so that its partial tile is the stream's ragged first
  // step and the loop itself checks no bounds.
  Val last = constant(DataType::I32, allSteps - 1), steps = allSteps;
  if (schedule.split > 1) {
    int64_t each = divideUp(allSteps, schedule.split);
    last = last - part * each;
    steps = allSteps % schedule.split ? min(max(last + 1, 0), each) : each;
  }

  // A step that is deeper than a panel takes one piece from each.
  int64_t piece =
      std::min(k, arithmetic.panelDepth ? arithmetic.panelDepth : k);
  int64_t pieces = k / piece;

  // A piece's tiles: a's codes and any scales, then each b's, then their
  // scales, then their zero points.
  struct Source {
    Memory view;
    Point shape;
    Val rows;
    Hints hints;
    Panels panels;
  };
  llvm::SmallVector<Source> sources;
  auto add = [&](const Rows &side, Memory view, Point shape,
                 bool readOnce = false, Panels panels = {}) {
    Val rows = side.first;
    if (side.indices) {
      Layout column = fetchedRows(view, shape);
      bool areLoaded =
          !sources.empty() && sources.back().rows.layout() == column;
      rows = areLoaded ? sources.back().rows : side.indices(column);
    }
    bool isCommon = schedule.cluster > 1 && &side != &a;
    sources.push_back(
        {view, shape, rows, {side.inside, true, readOnce, isCommon}, panels});
  };
  const FormatSpec &format = arithmetic.format;
  add(a, a.view, {height, piece / packingOf(arithmetic.a)});
  if (arithmetic.fetchesAScales())
    add(a, *a.scales, {height, format.activations.scaleCols(piece)});
  for (const Rows &b : weights)
    add(b, b.view, {width, piece / packingOf(arithmetic.b)}, b.readOnce,
        b.panels);
  for (const Rows &b : weights)
    if (arithmetic.fetchesBScales())
      add(b, *b.scales, {width, format.weights.scaleCols(piece)}, false,
          b.scalePanels);
  for (const Rows &b : weights)
    if (arithmetic.fetchesZeros())
      add(b, *b.zeros, {width, format.weights.scaleCols(piece)}, false,
          b.scalePanels);

  auto fetchPiece = [&](Val end, Val step, Memories &tiles) {
    llvm::SmallDenseMap<int64_t, Val> cols;
    for (const auto &[view, shape, rows, hints, panels] : sources) {
      if (!cols.contains(shape[Col]))
        cols[shape[Col]] = end * shape[Col] - step * shape[Col];
      Val row = rows, col = cols[shape[Col]];
      if (panels.cols) {
        row = rows + col / panels.cols * panels.rows;
        col = (end - step) % (panels.cols / shape[Col]) * shape[Col];
      }
      tiles.push_back(view.fetch(shape, row, col, hints));
    }
  };
  auto fetch = [&](Val step) {
    Memories tiles;
    for (int64_t i = 0; i < pieces; ++i)
      fetchPiece(last * pieces + i, step * pieces, tiles);
    return tiles;
  };
  auto compute = [&](Val step, const Memories &tiles, Vals sums) {
    Vals blockScales;
    for (const Rows &b : weights)
      if (arithmetic.scalesBlocks())
        blockScales.push_back(b.scales->loadNumber(0, last - step, inside));
    for (int64_t i = 0; i < pieces; ++i)
      sums = addStep(
          llvm::ArrayRef(tiles).slice(i * sources.size(), sources.size()), sums,
          blockScales, a.wanted);
    return sums;
  };
  Vals zeros(weights.size(),
             constant(arithmetic.factors.sumType(), 0).broadcast(layout));
  return stream(steps, schedule.slots, /*ragged=*/depth % k != 0, zeros, fetch,
                compute);
}

Vals ProductBuilder::addStep(llvm::ArrayRef<Memory> tiles, Vals sums,
                             const Vals &blockScales, std::optional<Val> rows) {
  llvm::ArrayRef<Memory> bTiles =
      tiles.drop_front(arithmetic.fetchesAScales() ? 2 : 1);
  Factor a{tiles[0].value(), arithmetic.a};
  if (arithmetic.factors.isScaled)
    a.scales = tiles[1].value();
  auto multiply = [&](size_t matrix, Val sum) {
    Factor b{bTiles[matrix].value(), arithmetic.b};
    if (arithmetic.fetchesBScales())
      b.scales = bTiles[sums.size() + matrix].value();
    if (arithmetic.fetchesZeros())
      b.zeros = bTiles[2 * sums.size() + matrix].value();
    b.hasE4m3Scales =
        b.scales && arithmetic.format.weights.scaling == Scaling::Nested;
    return mma(a, b, sum, schedule.readAhead, rows);
  };
  if (!arithmetic.sumsTwice) {
    for (auto [matrix, sum] : llvm::enumerate(sums))
      sum = multiply(matrix, sum);
    return sums;
  }

  Val rowScales = 1.0;
  if (arithmetic.fetchesAScales())
    rowScales = tiles[1].load(layout.collapsed(Col), 0, 0, inside);
  Val zero = constant(DataType::F32, 0).broadcast(layout);
  // Matrices take turns if the second sums of all would not fit in registers.
  size_t together = 3 * sums.size() * layout.registerCount() <=
                            target().arch().registersPerWave
                        ? sums.size()
                        : 1;
  for (size_t first = 0; first < sums.size(); first += together) {
    Vals addends;
    for (size_t i = first; i < first + together; ++i)
      addends.push_back(multiply(i, zero));
    for (size_t i = first; i < first + together; ++i)
      sums[i] = blockScales.empty() ? sums[i] + addends[i - first]
                                    : fma(addends[i - first],
                                          rowScales * blockScales[i], sums[i]);
  }
  return sums;
}

} // namespace kernelgen
