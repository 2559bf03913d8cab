//===- Stages.cpp - The two products of an expert's MLP -------------------===//
//
// Align has sorted the picks by expert and padded each expert's to whole row
// tiles, so a row tile belongs to one expert. Stage 1 gathers its tokens and
// writes in sorted order. Stage 2 then reads dense tiles, and only its output
// scatters. Padding holds the pick count, which is out of bounds wherever it is
// used as an index.
//
// A few tokens are not sorted; see Unsorted.h. The layer is then these two
// launches: stage 1 routes, and stage 2 combines.
//
// A cluster's workgroups share a block of one expert's rows, and take its
// stripes of 64 in turn: a block that is half padding then costs each of them
// half.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "Unsorted.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Kit/Activation.h"
#include "kernelgen/Kit/Epilogue.h"
#include "kernelgen/Kit/Formula.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

/// The rows of a product that four waves compute together.
constexpr int64_t stripeRows = 64;

/// The arguments and the grid that both stages have.
struct Stage {
  /// Unless the kernel has found the experts `inUse`, it reads align's tables.
  Stage(ProductBuilder &k, const MoeVariant &variant,
        const std::optional<ExpertsInUse> &inUse = {})
      : k(k), inUse(inUse), height(variant.schedule.tile.m),
        block(variant.schedule.blockRows()),
        readOnce(variant.schedule.band == 1), tokens(Expr::named("tokens")),
        picks(tokens * variant.problem.picksPerToken()),
        maxRowTiles(variant.maxRowTiles()),
        sorted(k, {variant.problem.heldExperts(), block}, picks),
        rows(inUse ? inUse->count() * block
                   : sorted.total.array(1).loadNumber(0, 0, inside)),
        column(k.tileLayout().collapsed(Col)),
        line(k.tileLayout().collapsed(Row)) {}

  /// Of the block that holds that row, in i64.
  Val expertAt(Val row) const {
    return (inUse ? inUse->at(row / block)
                  : sorted.experts.array(rows / block)
                        .loadNumber(0, row / block, inside))
        .to(DataType::I64);
  }

  /// Where a row of the tile that starts at `row` lies in the sorted picks.
  Val positionOf(Val row, Val within) const {
    if (block == height || height <= stripeRows)
      return row + within;
    Val stripe = within / stripeRows * (block / height) + row % block / height;
    return row / block * block + stripe * stripeRows + within % stripeRows;
  }

  /// The picks of that tile, as a column of that layout.
  Val picksAt(Val row, const Layout &layout) const {
    Memory all = sorted.picks.array(rows);
    if (block == height)
      return all.load(layout.transposed(), 0, row, inside).reshape(1);
    return all.load(layout, k.constant(DataType::I32, 0).broadcast(layout),
                    positionOf(row, k.indices(layout, Row)), inside);
  }

  /// The rows of that tile's stripes that hold a pick, where a product can
  /// leave out the others. Plain tiles that share weights do not: they would
  /// fall out of step, and each read them from memory.
  std::optional<Val> rowsInUse(Val row) const {
    bool unpacks = k.arithmetic.unpacks();
    int64_t stripe = unpacks ? kg::turnedRowGranule : stripeRows;
    if ((!readOnce && !unpacks) || height <= stripe || k.arithmetic.sumsTwice ||
        !k.target().arch().atoms.front().isWarpgroup())
      return std::nullopt;
    Val count = k.constant(DataType::I32, 0), padding = k.size(picks);
    for (int64_t first = 0; first < height; first += stripe) {
      Val at = positionOf(row, k.constant(DataType::I32, first));
      count =
          select(sorted.picks.array(rows).loadNumber(0, at, inside) < padding,
                 first + stripe, count);
    }
    return count;
  }

  ProductBuilder &k;
  std::optional<ExpertsInUse> inUse;
  int64_t height, block;
  /// A schedule has bands only where an expert has several row tiles.
  bool readOnce;
  Expr tokens, picks, maxRowTiles;
  SortedPicks sorted;
  /// The sorted picks, with their padding.
  Val rows;
  /// The layouts of one column and of one row of a tile of the output.
  Layout column, line;
};

/// Applies the scales that a product leaves, and the bias.
Epilogue dequantise(Val rowScales, const QuantisedMatrix &weights,
                    llvm::ArrayRef<QuantisedMatrix::Part> parts,
                    std::optional<Val> takesBias = {}) {
  using Piece = Epilogue::Piece;
  return Epilogue()
      .scale(rowScales)
      .scale([&weights, parts](const Piece &at) {
        return weights.colScales(parts[at.matrix]);
      })
      .add([&weights, parts, takesBias](const Piece &at) {
        Val bias = weights.bias(parts[at.matrix]);
        return takesBias ? select(*takesBias, bias, 0.0) : bias;
      });
}

/// Stage 1's left operand.
struct Input {
  /// Where a workgroup quantises for itself, it has rows of its own.
  Input(ProductBuilder &k, const MoeVariant &variant)
      : x(inputOf(k, k.arithmetic, w1Of(variant.problem), "x",
                  Expr::named("tokens") *
                      (variant.quantisesInStage1()
                           ? Expr::named("units") * variant.schedule.persistent
                           : 1))),
        first(k.constant(DataType::I32, 0)),
        end(k.size(Expr::named("tokens"), variant.maxTokens)) {
    if (!variant.quantisesInStage1())
      return;
    first = k.blockId(0) * end;
    x.fillFew(k.tensor("x").matrix(end, variant.problem.hidden), fewestTokens,
              end, first);
    end = first + end;
  }

  QuantisedRows x;
  Val first, end;
};

} // namespace

Expr MoeVariant::maxRowTiles() const {
  Expr picks = Expr::named("tokens") * problem.picksPerToken();
  if (schedule.unsorted)
    return min(picks, problem.heldExperts());
  int64_t block = schedule.blockRows();
  return (picks + min(picks, problem.heldExperts()) * (block - 1)) / block;
}

bool MoeVariant::quantisesInStage1() const {
  return specOf(problem.format).activations.isQuantised() &&
         schedule.persistent && schedule.unsorted &&
         schedule.unsorted <= fewestTokens;
}

bool MoeVariant::requantisesInStage1() const {
  const OperandFormat &format = specOf(problem.format).activations;
  if (format.scaling == Scaling::Static)
    return true;
  int64_t reach = format.reach ? format.reach : problem.inter;
  // The tallest tiles leave no shared memory for waves to share a row's peak.
  return format.isQuantised() && reach <= schedule.tile.n / 2 &&
         (format.reach || schedule.tile.m <= 128);
}

/// hidden = act(x * gate^T) * (x * up^T). Without an up, a tile's two parts are
/// neighbours.
void buildMoeStage1(const Site &site, const MoeVariant &variant) {
  const MoeProblem &p = variant.problem;
  ProductBuilder k(site, variant.schedule, variant.kind(2));
  Input input(k, variant);
  std::optional<ExpertsInUse> inUse;
  if (variant.schedule.unsorted) {
    inUse.emplace(k, variant);
    k.publish(/*isGlobal=*/variant.quantisesInStage1());
  }
  Stage stage(k, variant, inUse);
  if (inUse)
    k.when(k.blockId(0) == 0, [&] { inUse->writeTables(stage.sorted); });
  // Where a scale reaches past the tile, a later kernel quantises.
  Arithmetic plain({p.type}, k.target().arch());
  QuantisedRows hidden =
      inputOf(k, variant.requantisesInStage1() ? k.arithmetic : plain, w2Of(p),
              "hidden", stage.maxRowTiles * stage.block);
  QuantisedMatrix w1(k, variant.kind(), w1Of(p));
  std::optional<Tensor> routing;
  if (p.weightOnInput)
    routing = pickWeights(k, p);
  std::optional<Val> limit;
  if (p.swigluLimit != 0)
    limit = k.scalar("swiglu_limit");
  GateScalars bounds(k, p.activation, p.bounds);
  int64_t width = k.tileShape()[Col], span = 2 * width / p.matrices();
  int64_t cols = hidden.form.paddedCols;
  bool wholeCols = p.inter % span == 0 && cols == p.inter;

  auto addTile = [&](Val row, Val col) {
    Val expert = stage.expertAt(row);
    auto tokensIn = [&](const Layout &layout) {
      return stage.picksAt(row, layout) / p.picksPerToken();
    };
    std::array<QuantisedMatrix::Part, 2> parts{
        {{expert, 0, col, wholeCols, stage.line},
         {expert, 1, col, wholeCols, stage.line}}};
    if (p.ungated)
      for (auto [i, part] : llvm::enumerate(parts))
        part = {expert, 0, col * 2 + i * width, wholeCols, stage.line};
    std::optional<Val> used = stage.rowsInUse(row);
    auto finish = [&](const Vals &sums) {
      Val scales = input.x.rowScales(
          input.end, inUse ? input.first : tokensIn(stage.column),
          stage.column);
      if (routing)
        scales = routing->array(input.end * p.picksPerToken())
                     .gather(stage.picksAt(row, stage.column)) *
                 scales;
      auto gated = [&](Val gate, Val up) {
        if (!p.actFn.empty())
          return apply(k, p.actFn, {gate, up}, gate.layout());
        return limit ? clampedSwiglu(*limit, gate, up)
                     : activate(p.activation, gate, up, bounds);
      };
      auto write = [&](Val result, const Epilogue::Piece &at) {
        if (p.ungated)
          result = p.actFn.empty() ? activate(p.activation, result, 1.0)
                                   : apply(k, p.actFn, {result}, at.layout);
        // Padding must stay 0, which a user's function need not leave it.
        if (!p.actFn.empty() && !wholeCols)
          result =
              select(k.indices(at.layout, Col) + parts[at.matrix].col < p.inter,
                     result, 0.0);
        hidden.store(result.to(p.type), used ? row + *used : stage.rows, row,
                     parts[at.matrix].col,
                     {.rowsInside = !used, .colsInside = wholeCols});
      };
      Epilogue epilogue = dequantise(scales, w1, parts);
      (p.ungated ? epilogue : epilogue.gate(gated)).run(sums, write);
    };
    ProductBuilder::Rows left = inUse ? input.x.from(input.end, input.first)
                                      : input.x.gathered(input.end, tokensIn);
    left.inside = false;
    left.wanted = used;
    k.product(left,
              {w1.rowsOf(parts[0], stage.readOnce),
               w1.rowsOf(parts[1], stage.readOnce)},
              p.hidden, finish);
  };
  k.forEachTile(stage.maxRowTiles, stage.rows / stage.block,
                divideUp(cols, span) * width, addTile);
}

/// Each pick's result is weight * (hidden * w2^T).
void buildMoeStage2(const Site &site, const MoeVariant &variant) {
  const MoeProblem &p = variant.problem;
  bool isUnsorted = variant.schedule.unsorted;
  bool isAtomic = p.combine == Combine::Atomic && !isUnsorted;
  int64_t split = variant.schedule.split;
  int64_t partCount =
      ProductBuilder::partsOf(variant.schedule, {variant.kind(), site.arch()});
  ProductBuilder k(site, variant.schedule, variant.kind(partCount));
  Stage stage(k, variant);
  QuantisedRows hidden = inputOf(k, k.arithmetic, w2Of(p), "hidden",
                                 stage.maxRowTiles * stage.block);
  QuantisedMatrix w2(k, variant.kind(), w2Of(p));
  Tensor routing = pickWeights(k, p, isUnsorted);
  Tensor out =
      isAtomic ? k.tensor("out")
               : k.tensor("pick_out", p.type, {stage.picks * split, p.hidden});
  Val tokens = k.size(stage.tokens, variant.maxTokens);
  Val pickCount = k.size(stage.picks, variant.maxTokens * p.picksPerToken());
  bool wholeCols = p.hidden % variant.schedule.tile.n == 0;
  int64_t width = k.tileShape()[Col];

  int64_t cols = divideUp(p.hidden, width * partCount) * width;
  auto addTile = [&](Val row, Val col) {
    Val expert = stage.expertAt(row);
    Val picks, weights = 1.0, scales;
    auto loadByRow = [&] {
      picks = stage.picksAt(row, stage.column);
      if (!p.weightOnInput)
        weights = routing.array(pickCount).gather(picks);
      scales = hidden.rowScales(stage.rows, row, stage.column);
    };
    // The product hides these dependent loads, if it can spare registers.
    bool loadsEarly = stage.column.registerCount() <= 2;
    if (loadsEarly)
      loadByRow();

    llvm::SmallVector<QuantisedMatrix::Part> parts;
    llvm::SmallVector<ProductBuilder::Rows> rows;
    for (int64_t i = 0; i < partCount; ++i) {
      parts.push_back(
          {expert, 0, col * partCount + i * width, wholeCols, stage.line});
      rows.push_back(w2.rowsOf(parts.back(), stage.readOnce));
    }
    std::optional<Val> used = stage.rowsInUse(row);
    ProductBuilder::Rows left =
        hidden.from(used ? row + *used : stage.rows, row);
    left.inside = !used;
    left.wanted = used;
    k.product(left, rows, p.inter, [&](const Vals &sums) {
      if (!loadsEarly)
        loadByRow();
      Hints hints{.colsInside = wholeCols};
      auto write = [&](Val result, const Epilogue::Piece &at) {
        Val first = parts[at.matrix].col;
        if (isAtomic)
          out.matrix(tokens, p.hidden)
              .addAtomically(result, picks / p.picksPerToken(), first, hints);
        else
          out.matrix(pickCount * split, p.hidden)
              .store(result,
                     split > 1 ? picks * split + k.partOfDepth() : picks, first,
                     hints);
      };
      std::optional<Val> takesBias;
      if (split > 1 && p.biases)
        takesBias = k.partOfDepth() == 0;
      dequantise(scales, w2, parts, takesBias).scale(weights).run(sums, write);
    });
  };
  Val rowTiles = stage.rows / stage.block;
  if (!isUnsorted)
    return k.forEachTile(stage.maxRowTiles, rowTiles, cols, addTile);
  k.forEachTileOfColumn(
      stage.maxRowTiles, rowTiles, cols, addTile, [&](Val col) {
        combineColumns(k, p, out, split, col * partCount, width * partCount);
      });
}

} // namespace kernelgen
