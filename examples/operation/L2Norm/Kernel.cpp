//===- Kernel.cpp - Rows of a given length --------------------------------===//

#include "Operation.h"

#include "kernelgen/Kit/Rows.h"

namespace kernelgen {
namespace {

using enum DataType;

void build(const Site &site, const L2NormProblem &p, int64_t alignment) {
  RowBuilder k(site, Expr::named("rows"),
               RowCover::of(p.cols, p.type, alignment));
  Memory x = k.rowsOf(k.tensor("x", alignment));
  Memory out = k.rowsOf(k.tensor("out", alignment));

  Sweep sweep(k, k.cover, [&](const Chunk &chunk) -> Vals {
    return {chunk.load(x).to(F32)};
  });
  auto addSquares = [](const Vals &row, const Vals &sum) -> Vals {
    return {sum[0] + (row[0] * row[0]).reduceInThread(kg::Combiner::Add, Col)};
  };
  Val squares = sweep.fold({sweep.partials(F32, 0)}, addSquares)[0].sum(Col);
  Val factor =
      select(squares == 0.0, 0.0, squares.rsqrt() * k.scalar("length"));
  sweep.forEach([&](const Vals &row, const Chunk &chunk) {
    chunk.store(out, row[0] * factor);
  });
}

} // namespace

void planL2Norm(Planner &planner) {
  const auto &p = planner.problem<L2NormProblem>();
  addRowPlans(
      planner, "l2_norm", p.type, p.cols,
      [&](const Site &site, int64_t alignment) { build(site, p, alignment); });
}

} // namespace kernelgen
