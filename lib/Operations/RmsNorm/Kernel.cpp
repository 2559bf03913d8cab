//===- Kernel.cpp - Root-mean-square normalisation ------------------------===//

#include "Operation.h"

#include "kernelgen/Kit/QuantisedRows.h"

namespace kernelgen {
namespace {

using enum DataType;

/// More would leave a thread too few registers to hold its weights too.
constexpr int64_t mostThreads = 512;

void build(const Site &site, const RmsNormProblem &p, int64_t alignment,
           int64_t inFlight) {
  // With whole vectors, a chunk holds all that share a scale of its codes.
  RowBuilder k(site, Expr::named("rows"),
               RowCover::of(p.cols, p.type,
                            p.quantises() ? maxAlignment : alignment,
                            mostThreads, inFlight));
  Memory x = k.rowsOf(k.tensor("x", alignment));
  Memory weight = k.tensor("weight").array(p.cols);
  std::optional<Memory> out;
  std::optional<QuantisedRows> codes;
  if (p.quantises())
    codes.emplace(k, RowForm::stored(p.quantise, p.cols), "out",
                  Expr::named("rows"), "input_scale");
  else
    out = k.rowsOf(k.tensor("out", alignment));
  std::optional<Memory> residual;
  if (p.residual)
    residual = k.rowsOf(k.tensor("residual", alignment));
  Val eps = k.scalar("eps");

  // The weights are read with the row, so that nothing waits for them later.
  Sweep sweep(k, k.cover, [&](const Chunk &chunk) -> Vals {
    Val row = chunk.load(x);
    if (residual)
      row = (row.to(F32) + chunk.load(*residual).to(F32)).to(p.type);
    return {row, chunk.loadCommon(weight)};
  });
  auto addSquares = [](const Vals &tiles, const Vals &sum) -> Vals {
    Val row = tiles[0].to(F32);
    return {sum[0] + (row * row).reduceInThread(kg::Combiner::Add, Col)};
  };
  Val squares = sweep.fold({sweep.partials(F32, 0)}, addSquares)[0].sum(Col);
  Val factor = fma(squares, 1.0 / p.cols, eps).rsqrt();
  auto normalised = [&](const Vals &tiles) {
    Val gain = tiles[1].to(F32);
    return (tiles[0].to(F32) * factor * (p.unitOffset ? gain + 1.0 : gain))
        .to(p.type);
  };

  std::optional<Scale> scale;
  if (const OperandFormat &format = specOf(p.quantise).activations;
      format.scaling == Scaling::Row)
    scale = scaleOfRows(sweep, format, normalised);
  Val rows = codes ? k.size(Expr::named("rows")) : Val();
  sweep.forEach([&](const Vals &tiles, const Chunk &chunk) {
    if (residual)
      chunk.store(*residual, tiles[0]);
    Val result = normalised(tiles);
    Hints hints{.colsInside = chunk.isWhole};
    if (out)
      chunk.store(*out, result);
    else if (scale)
      codes->store(result, *scale, rows, k.firstRow(), chunk.col, hints);
    else
      codes->store(result, rows, k.firstRow(), chunk.col, hints);
  });
}

} // namespace

void planRmsNorm(Planner &planner) {
  const auto &p = planner.problem<RmsNormProblem>();
  if (int64_t bytes = p.cols * bytesOf(p.type);
      bytes % maxAlignment == 0 && bytes > 1024)
    planner.plan("few_rows",
                 Expr::named("rows") <= Expr::named("units") &&
                     rowsAreAligned(planner),
                 planner.kernel("rms_norm_few_rows", build, p, maxAlignment, 1),
                 "units are idle, so the most threads make the shortest path");
  addRowPlans(planner, "rms_norm", p.type, p.cols,
              [&](const Site &site, int64_t alignment) {
                build(site, p, alignment, 4);
              });
}

} // namespace kernelgen
