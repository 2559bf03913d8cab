//===- Kernel.cpp - Root-mean-square normalisation ------------------------===//

#include "Operation.h"

#include "kernelgen/Kit/Rows.h"

namespace kernelgen {
namespace {

using enum DataType;

/// More would leave a thread too few registers to hold its weights too.
constexpr int64_t mostThreads = 512;

void build(const Site &site, const RmsNormProblem &p, int64_t alignment,
           int64_t inFlight) {
  RowBuilder k(site, Expr::named("rows"),
               RowCover::of(p.cols, p.type, alignment, mostThreads, inFlight));
  Memory x = k.rowsOf(k.tensor("x", alignment));
  Memory weight = k.tensor("weight").array(p.cols);
  Memory out = k.rowsOf(k.tensor("out", alignment));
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
  sweep.forEach([&](const Vals &tiles, const Chunk &chunk) {
    if (residual)
      chunk.store(*residual, tiles[0]);
    Val gain = tiles[1].to(F32);
    chunk.store(out,
                tiles[0].to(F32) * factor * (p.unitOffset ? gain + 1.0 : gain));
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
