//===- MoeStages.cpp - The two products of an expert's MLP ----------------===//
//
// Align has sorted the slots (token * topK + choice) by expert and padded each
// expert's to whole row tiles, so a row tile belongs to one expert. Stage 1
// gathers its tokens and writes in sorted order. Stage 2 then reads dense
// tiles, and only its output scatters. Padding holds the slot count, which is
// out of bounds wherever it is used as an index.
//
//===----------------------------------------------------------------------===//

#include "Activation.h"
#include "Kernels.h"
#include "Product.h"

namespace kernelgen {
namespace {

/// The arguments and the grid that both stages have.
struct Stage {
  Stage(ProductBuilder &k, const MoeVariant &variant)
      : k(k), block(variant.schedule.tile.m),
        readOnce(variant.schedule.band == 1), tokens(Expr::named("tokens")),
        slots(tokens * variant.problem.topK),
        maxRowTiles(
            (slots + min(slots, variant.problem.experts) * (block - 1)) /
            block),
        sorted(k, {variant.problem.experts, block}, slots),
        hidden(k.tensor("hidden", variant.problem.type,
                        {maxRowTiles * block, variant.problem.inter})),
        rows(sorted.total.array(1).loadNumber(0, 0, inside)) {}

  /// Calls `body` with the tile's first row and column, and its expert.
  void forEachTile(int64_t cols,
                   llvm::function_ref<void(Val, Val, Val)> body) const {
    k.forEachTile(maxRowTiles, rows / block, cols, [&](Val row, Val col) {
      Val expert =
          sorted.experts.array(rows / block).loadNumber(0, row / block, inside);
      body(row, col, expert.to(DataType::I64));
    });
  }

  ProductBuilder &k;
  int64_t block;
  /// A schedule has bands only where an expert has several row tiles.
  bool readOnce;
  Expr tokens, slots, maxRowTiles;
  SortedSlots sorted;
  Tensor hidden;
  /// The sorted slots, with their padding.
  Val rows;
};

} // namespace

/// hidden = act(x * gate^T) * (x * up^T)
void buildMoeStage1(mlir::ModuleOp module, llvm::StringRef name,
                    const MoeVariant &variant) {
  const MoeProblem &p = variant.problem;
  ProductBuilder k(module, name, variant.schedule, {p.type, /*matrices=*/2});
  Stage stage(k, variant);
  Tensor x = k.tensor("x", p.type, {stage.tokens, p.hidden});
  Tensor w1 = k.tensor("w1", p.type, {p.experts, 2 * p.inter, p.hidden});
  Val tokens = k.size(stage.tokens, variant.maxTokens);
  bool wholeCols = p.inter % k.tileShape()[Col] == 0;

  stage.forEachTile(p.inter, [&](Val row, Val col, Val expert) {
    Val slots = k.loadRowsToFetch(stage.sorted.slots.array(stage.rows), row,
                                  stage.block, variant.schedule.tile.k, p.type);
    auto weights = [&](int64_t half) -> ProductBuilder::Rows {
      Val offset = (expert * 2 + half) * (p.inter * p.hidden);
      return {w1.view(offset, p.inter, p.hidden, p.hidden), col, wholeCols,
              stage.readOnce};
    };
    Vals sums = k.product({x.matrix(tokens, p.hidden), slots / p.topK},
                          {weights(0), weights(1)}, p.hidden);
    stage.hidden.matrix(stage.rows, p.inter)
        .store(activate(p.activation, sums[0], sums[1]), row, col,
               {.rowsInside = true, .colsInside = wholeCols});
  });
}

/// Each slot's result is weight * (hidden * w2^T).
void buildMoeStage2(mlir::ModuleOp module, llvm::StringRef name,
                    const MoeVariant &variant) {
  const MoeProblem &p = variant.problem;
  bool isAtomic = p.combine == Combine::Atomic;
  ProductBuilder k(module, name, variant.schedule, {p.type});
  Stage stage(k, variant);
  Tensor w2 = k.tensor("w2", p.type, {p.experts, p.hidden, p.inter});
  Tensor routing = slotWeights(k, p);
  Tensor out = isAtomic ? k.tensor("out", p.type, {stage.tokens, p.hidden})
                        : k.tensor("slot_out", p.type, {stage.slots, p.hidden});
  Val tokens = k.size(stage.tokens, variant.maxTokens);
  Val slotCount = k.size(stage.slots, variant.maxTokens * p.topK);
  bool wholeCols = p.hidden % k.tileShape()[Col] == 0;

  stage.forEachTile(p.hidden, [&](Val row, Val col, Val expert) {
    Layout column = k.tileLayout().collapsed(Col);
    Val slots, weights;
    auto loadRouting = [&] {
      slots = stage.sorted.slots.array(stage.rows)
                  .load(column.transposed(), 0, row, inside)
                  .reshape(1);
      weights = routing.array(slotCount).gather(slots);
    };
    // The product hides these two dependent loads, if it can spare registers.
    bool loadsEarly = column.registerCount() <= 2;
    if (loadsEarly)
      loadRouting();
    Memory matrix =
        w2.view(expert * (p.hidden * p.inter), p.hidden, p.inter, p.inter);
    Val sum = k.product({stage.hidden.matrix(stage.rows, p.inter), row, true},
                        {{matrix, col, wholeCols, stage.readOnce}}, p.inter)[0];
    if (!loadsEarly)
      loadRouting();

    Hints hints{.colsInside = wholeCols};
    if (isAtomic)
      out.matrix(tokens, p.hidden)
          .addAtomically(sum * weights, slots / p.topK, col, hints);
    else
      out.matrix(slotCount, p.hidden).store(sum * weights, slots, col, hints);
  });
}

} // namespace kernelgen
