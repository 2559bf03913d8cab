//===- Kernel.cpp - Softmax along each row --------------------------------===//

#include "Operation.h"

#include "kernelgen/Kit/Rows.h"

#include <cfloat>
#include <numbers>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;

/// e^(x - peak). Subtracting first is exact even for masks near the least f32.
Val weightOf(Val x, Val peak) {
  return ((x - peak) * std::numbers::log2e).flushingExp2();
}

/// A row of only -inf has no weight, and gives zeros.
Val inverseOf(Val sums) {
  Val sum = sums.sum(Col);
  return select(sum == 0.0, 0.0, sum.reciprocal());
}

/// Each number's exponential is taken once.
void softmaxOfHeld(Sweep &sweep, Memory out) {
  auto raise = [](const Vals &x, const Vals &peak) -> Vals {
    return {max(x[0].reduceInThread(Combiner::Max, Col), peak[0])};
  };
  Val peak = sweep.fold({-FLT_MAX}, raise)[0].reduce(Combiner::Max, Col);
  sweep.replace([&](Vals &x) { x[0] = weightOf(x[0], peak); });
  auto add = [](const Vals &weights, const Vals &sum) -> Vals {
    return {weights[0].reduceInThread(Combiner::Add, Col) + sum[0]};
  };
  Val factor = inverseOf(sweep.fold({-0.0}, add)[0]);
  sweep.forEach([&](const Vals &weights, const Chunk &chunk) {
    chunk.store(out, weights[0] * factor, /*nontemporal=*/true);
  });
}

/// Each thread keeps a peak and a sum of its own, so the loop has no barrier.
void softmaxInTwoPasses(Sweep &sweep, Memory out) {
  auto absorb = [](const Vals &x, const Vals &state) -> Vals {
    Val peak = max(x[0].reduceInThread(Combiner::Max, Col), state[0]);
    return {peak, fma(state[1], weightOf(state[0], peak),
                      weightOf(x[0], peak).reduceInThread(Combiner::Add, Col))};
  };
  Vals state = sweep.fold(
      {sweep.partials(F32, -FLT_MAX), sweep.partials(F32, 0)}, absorb);
  Val peak = state[0].reduce(Combiner::Max, Col);
  Val factor = inverseOf(state[1] * weightOf(state[0], peak));
  sweep.forEach([&](const Vals &x, const Chunk &chunk) {
    chunk.store(out, weightOf(x[0], peak) * factor, /*nontemporal=*/true);
  });
}

} // namespace

void planSoftmax(Planner &planner) {
  const auto &p = planner.problem<SoftmaxProblem>();
  auto build = [&](const Site &site, int64_t alignment) {
    RowBuilder k(site, Expr::named("rows"),
                 RowCover::of(p.cols, p.type, alignment));
    if (p.exp2 != "auto")
      k.op().setExp2(p.exp2);
    Memory x = k.rowsOf(k.tensor("x", alignment));
    Memory out = k.rowsOf(k.tensor("out", alignment));
    Sweep sweep(k, k.cover, [&](const Chunk &chunk) -> Vals {
      Val tile = chunk.load(x).to(F32);
      if (chunk.isWhole)
        return {tile};
      return {select(k.indices(chunk.layout, Col) + chunk.col < p.cols, tile,
                     -INFINITY)};
    });
    k.cover.isHeld ? softmaxOfHeld(sweep, out) : softmaxInTwoPasses(sweep, out);
  };
  addRowPlans(planner, "softmax", p.type, p.cols, build);
}

} // namespace kernelgen
