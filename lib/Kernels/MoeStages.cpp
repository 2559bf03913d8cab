//===- MoeStages.cpp - The two products of an expert's MLP ----------------===//
//
// Align has sorted the slots by expert and padded each expert's to whole row
// tiles, so a row tile belongs to one expert. Stage 1 gathers its tokens and
// writes in sorted order. Stage 2 then reads dense tiles, and only its output
// scatters. Padding holds the slot count, which is out of bounds wherever it is
// used as an index.
//
// A cluster's workgroups share a block of one expert's rows, and take its bands
// of 64 in turn: a block that is half padding then costs each of them half.
//
//===----------------------------------------------------------------------===//

#include "Activation.h"
#include "Activations.h"
#include "ExpertWeights.h"
#include "Kernels.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

/// The rows of a product that four waves compute together.
constexpr int64_t bandRows = 64;

/// The arguments and the grid that both stages have.
struct Stage {
  Stage(ProductBuilder &k, const MoeVariant &variant)
      : k(k), height(variant.schedule.tile.m),
        block(variant.schedule.blockRows()),
        readOnce(variant.schedule.band == 1), tokens(Expr::named("tokens")),
        slots(tokens * variant.problem.slotsPerToken()),
        maxRowTiles(variant.maxRowTiles()),
        sorted(k, {variant.problem.heldExperts(), block}, slots),
        rows(sorted.total.array(1).loadNumber(0, 0, inside)),
        column(k.tileLayout().collapsed(Col)) {}

  /// Calls `body` with the tile's first row and column, and its expert.
  void forEachTile(int64_t cols,
                   llvm::function_ref<void(Val, Val, Val)> body) const {
    k.forEachTile(maxRowTiles, rows / block, cols, [&](Val row, Val col) {
      Val expert =
          sorted.experts.array(rows / block).loadNumber(0, row / block, inside);
      body(row, col, expert.to(DataType::I64));
    });
  }

  /// Where a row of the tile that starts at `row` lies in the sorted slots.
  Val positionOf(Val row, Val within) const {
    if (block == height || height <= bandRows)
      return row + within;
    Val band = within / bandRows * (block / height) + row % block / height;
    return row / block * block + band * bandRows + within % bandRows;
  }

  /// The slots of that tile, as a column of that layout.
  Val slotsAt(Val row, const Layout &layout) const {
    Memory all = sorted.slots.array(rows);
    if (block == height)
      return all.load(layout.transposed(), 0, row, inside).reshape(1);
    return all.load(layout, k.constant(DataType::I32, 0).broadcast(layout),
                    positionOf(row, k.indices(layout, Row)), inside);
  }

  /// The rows of that tile's bands that hold a slot, where waves can rest.
  /// Tiles that share weights do not: they would fall out of step, and each
  /// read them from memory.
  std::optional<Val> rowsInUse(Val row) const {
    if (!readOnce || height <= bandRows || k.arithmetic.unpacks() ||
        k.arithmetic.sumsTwice ||
        !k.target().arch().atoms.front().isWarpgroup())
      return std::nullopt;
    Val count = k.constant(DataType::I32, 0), padding = k.size(slots);
    for (int64_t first = 0; first < height; first += bandRows) {
      Val at = positionOf(row, k.constant(DataType::I32, first));
      count =
          select(sorted.slots.array(rows).loadNumber(0, at, inside) < padding,
                 first + bandRows, count);
    }
    return count;
  }

  ProductBuilder &k;
  int64_t height, block;
  /// A schedule has bands only where an expert has several row tiles.
  bool readOnce;
  Expr tokens, slots, maxRowTiles;
  SortedSlots sorted;
  /// The sorted slots, with their padding.
  Val rows;
  /// The layout of one column of a tile of the output.
  Layout column;
};

} // namespace

Expr MoeVariant::maxRowTiles() const {
  Expr slots = Expr::named("tokens") * problem.slotsPerToken();
  int64_t block = schedule.blockRows();
  return (slots + min(slots, problem.heldExperts()) * (block - 1)) / block;
}

bool MoeVariant::requantisesInStage1() const {
  const OperandFormat &format = specOf(problem.format).activations;
  int64_t reach = format.reach ? format.reach : problem.inter;
  // The tallest tiles leave no shared memory for waves to share a row's peak.
  return format.isQuantised() && reach <= schedule.tile.n / 2 &&
         (format.reach || schedule.tile.m <= 128);
}

/// hidden = act(x * gate^T) * (x * up^T)
void buildMoeStage1(mlir::ModuleOp module, llvm::StringRef name,
                    const MoeVariant &variant, Share share) {
  const MoeProblem &p = variant.problem;
  ProductBuilder k(module, name, variant.schedule, variant.kind(2), share);
  Stage stage(k, variant);
  // Where a scale reaches past the tile, a later kernel quantises.
  Arithmetic plain({p.type}, k.target().arch());
  Activations hidden(k, variant.requantisesInStage1() ? k.arithmetic : plain,
                     "hidden", stage.maxRowTiles * stage.block, p.inter);
  Activations x(k, k.arithmetic, "x", stage.tokens, p.hidden);
  ExpertWeights w1(k, p, WeightShape::ofStage1(p), variant.packed);
  std::optional<Tensor> routing;
  if (p.weightOnInput)
    routing = slotWeights(k, p);
  Val tokens = k.size(stage.tokens, variant.maxTokens);
  bool wholeCols =
      p.inter % k.tileShape()[Col] == 0 && hidden.paddedCols() == p.inter;

  stage.forEachTile(hidden.paddedCols(), [&](Val row, Val col, Val expert) {
    auto tokensIn = [&](const Layout &layout) {
      return stage.slotsAt(row, layout) / p.slotsPerToken();
    };
    std::array<ExpertWeights::Part, 2> parts{
        {{expert, 0, col, wholeCols}, {expert, 1, col, wholeCols}}};
    std::optional<Val> used = stage.rowsInUse(row);
    auto finish = [&](Vals sums) {
      Val scales = x.rowScales(tokens, tokensIn(stage.column), stage.column);
      if (routing)
        scales = routing->array(tokens * p.slotsPerToken())
                     .gather(stage.slotsAt(row, stage.column)) *
                 scales;
      for (auto [sum, part] : llvm::zip(sums, parts))
        sum = w1.addBias(sum * scales * w1.colScales(part), part);
      Val result = p.swigluLimit
                       ? clampedSwiglu(p.swigluLimit, sums[0], sums[1])
                       : activate(p.activation, sums[0], sums[1]);
      hidden.store(result.to(p.type), used ? row + *used : stage.rows, row, col,
                   {.rowsInside = !used, .colsInside = wholeCols});
    };
    ProductBuilder::Rows left = x.gathered(tokens, tokensIn);
    left.wanted = used;
    k.product(left,
              {w1.rowsOf(parts[0], stage.readOnce),
               w1.rowsOf(parts[1], stage.readOnce)},
              p.hidden, finish);
  });
}

/// Each slot's result is weight * (hidden * w2^T).
void buildMoeStage2(mlir::ModuleOp module, llvm::StringRef name,
                    const MoeVariant &variant) {
  const MoeProblem &p = variant.problem;
  bool isAtomic = p.combine == Combine::Atomic;
  // A block's weights share a scale, and second sums take turns.
  Arithmetic arithmetic(variant.kind(), kg::targetOf(module).arch());
  int64_t partCount =
      arithmetic.sumsTwice && variant.schedule.tile.n > 128 ? 2 : 1;
  ProductBuilder k(module, name, variant.schedule, variant.kind(partCount));
  Stage stage(k, variant);
  Activations hidden(k, k.arithmetic, "hidden", stage.maxRowTiles * stage.block,
                     p.inter);
  ExpertWeights w2(k, p, WeightShape::ofStage2(p), variant.packed);
  Tensor routing = slotWeights(k, p);
  Tensor out = isAtomic ? k.tensor("out", p.type, {stage.tokens, p.hidden})
                        : k.tensor("slot_out", p.type, {stage.slots, p.hidden});
  Val tokens = k.size(stage.tokens, variant.maxTokens);
  Val slotCount = k.size(stage.slots, variant.maxTokens * p.slotsPerToken());
  bool wholeCols = p.hidden % variant.schedule.tile.n == 0;
  int64_t width = k.tileShape()[Col];

  int64_t cols = divideUp(p.hidden, width * partCount) * width;
  stage.forEachTile(cols, [&](Val row, Val col, Val expert) {
    Val slots, weights = 1.0, scales;
    auto loadByRow = [&] {
      slots = stage.slotsAt(row, stage.column);
      if (!p.weightOnInput)
        weights = routing.array(slotCount).gather(slots);
      scales = hidden.rowScales(stage.rows, row, stage.column);
    };
    // The product hides these dependent loads, if it can spare registers.
    bool loadsEarly = stage.column.registerCount() <= 2;
    if (loadsEarly)
      loadByRow();

    llvm::SmallVector<ExpertWeights::Part> parts;
    llvm::SmallVector<ProductBuilder::Rows> rows;
    for (int64_t i = 0; i < partCount; ++i) {
      parts.push_back({expert, 0, col * partCount + i * width, wholeCols});
      rows.push_back(w2.rowsOf(parts.back(), stage.readOnce));
    }
    std::optional<Val> used = stage.rowsInUse(row);
    ProductBuilder::Rows left =
        hidden.from(used ? row + *used : stage.rows, row);
    left.inside = !used;
    left.wanted = used;
    k.product(left, rows, p.inter, [&](Vals sums) {
      if (!loadsEarly)
        loadByRow();
      Hints hints{.colsInside = wholeCols};
      for (auto [sum, part] : llvm::zip(sums, parts)) {
        Val result =
            w2.addBias(sum * scales * w2.colScales(part), part) * weights;
        if (isAtomic)
          out.matrix(tokens, p.hidden)
              .addAtomically(result, slots / p.slotsPerToken(), part.col,
                             hints);
        else
          out.matrix(slotCount, p.hidden).store(result, slots, part.col, hints);
      }
    });
  });
}

} // namespace kernelgen
