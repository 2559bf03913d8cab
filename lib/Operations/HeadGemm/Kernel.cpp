//===- Kernel.cpp - A product for each head, and its plans ----------------===//

#include "Operation.h"

#include "kernelgen/Kit/ProductPlans.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

constexpr int64_t maxRows = int64_t{1} << 20;

/// The heads' tiles lie side by side, as those of one wide matrix would.
void build(const Site &site, const HeadGemmProblem &p,
           const Schedule &schedule) {
  ProductBuilder k(site, schedule, {p.type});
  Tensor a = k.tensor("a"), b = k.tensor("b"), out = k.tensor("out");
  Expr m = Expr::named("m"), rowTiles = ceilDiv(m, schedule.blockRows());
  Val rows = k.size(m);
  int64_t span = roundUp(p.n, schedule.tile.n);
  bool wholeCols = span == p.n;

  k.forEachTile(rowTiles, k.size(rowTiles), p.heads * span,
                [&](Val row, Val at) {
                  Val head = (at / span).to(DataType::I64), col = at % span;
                  auto headOf = [&](const Tensor &tensor, int64_t cols) {
                    return tensor.view(head * tensor.strides[1], rows, cols,
                                       tensor.strides[0]);
                  };
                  ProductBuilder::Rows weights{
                      .view = b.view(head * (p.n * p.k), p.n, p.k, p.k),
                      .first = col,
                      .inside = wholeCols,
                      .readOnce = schedule.isDecode()};
                  k.product({.view = headOf(a, p.k), .first = row}, weights,
                            p.k, [&](const Vals &sums) {
                              headOf(out, p.n).store(sums[0], row, col,
                                                     {.colsInside = wholeCols});
                            });
                });
}

} // namespace

void planHeadGemm(Planner &planner) {
  const auto &p = planner.problem<HeadGemmProblem>();
  const Target &target = planner.target();
  ProductShape shape{{p.type}, p.heads * p.n, p.k, "m", maxRows};
  shape.avoided = planner.avoidedTiles();
  std::vector<Selection> choices;
  if (p.schedule.empty()) {
    choices = selectSchedules(target, shape);
    for (Selection &choice : choices)
      choice.schedule =
          fitToDepth(choice.schedule, p.k, target.arch(), shape.kind);
  } else {
    choices = {givenSchedule(target, shape, p.schedule)};
  }
  addProductPlans(planner, choices, shape.kind, [&](const Selection &choice) {
    return Launches{planner.kernel(
        strCat("head_gemm_", nameOf(choice.schedule), choice.suffix), build, p,
        choice.schedule)};
  });
  planner.limit("m", maxRows);
}

} // namespace kernelgen
