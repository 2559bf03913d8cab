//===- Kernel.cpp - A dense matrix product, and its plans -----------------===//

#include "Kernel.h"

#include "kernelgen/Kit/Epilogue.h"
#include "kernelgen/Kit/ProductPlans.h"
#include "kernelgen/Kit/QuantisedMatrix.h"

namespace kernelgen {
namespace {

using enum DataType;
using Piece = Epilogue::Piece;

constexpr int64_t maxGemmRows = int64_t{1} << 30;

void buildGemm(const Site &site, const GemmProblem &p, const Schedule &schedule,
               Share share) {
  Expr m = Expr::named("m"), maxRowTiles = ceilDiv(m, schedule.blockRows());
  ProductBuilder k(site, schedule, {p.type}, share);
  Tensor a = k.tensor("a", p.type, {m, p.k});
  QuantisedMatrix b(k, {p.type}, {"b", 1, 1, p.n, p.k});
  std::optional<Tensor> aScale;
  if (p.isInteger())
    aScale = k.tensor("a_scale", F32, {m});
  Tensor bias = k.tensor("bias"), out = k.tensor("out");
  Val rows = k.size(m), rowTiles = k.size(maxRowTiles);
  Val hasBias = k.size(Expr::named("has_bias"));
  bool wholeCols = p.n % schedule.tile.n == 0;

  k.forEachTile(maxRowTiles, rowTiles, p.n, [&](Val row, Val col) {
    auto partOf = [&](const Piece &piece) -> QuantisedMatrix::Part {
      return {k.constant(I64, 0), 0, col + piece.first, wholeCols,
              piece.layout.collapsed(Row)};
    };
    auto biasOf = [&](const Piece &piece) {
      return bias.array(p.n)
          .load(piece.layout.collapsed(Row), 0, col + piece.first,
                {true, wholeCols})
          .to(F32);
    };
    auto write = [&](Val result, const Piece &piece) {
      out.matrix(rows, p.n).store(result, row, col + piece.first,
                                  {.colsInside = wholeCols});
    };
    auto finishFloats = [&](const Vals &sums) {
      auto addBias = [&](Val sum, const Piece &piece) {
        return k.when(hasBias > 0, sum, [&] { return sum + biasOf(piece); });
      };
      Epilogue().then(addBias).run(sums, write);
    };
    auto finishIntegers = [&](const Vals &sums) {
      auto scales = [&](const Piece &piece) {
        return p.singleScale ? b.onlyScale() : b.colScales(partOf(piece));
      };
      auto offsets = [&](const Piece &piece) {
        Val none = k.constant(F32, 0).broadcast(piece.layout.collapsed(Row));
        return k.when(hasBias > 0, none, [&] { return biasOf(piece); });
      };
      Val scaled = sums[0] * aScale->view(0, rows, 1, 1)
                                 .load(k.tileLayout().collapsed(Col), row, 0);
      // A thread has no room for the scales and biases of many columns at once.
      Epilogue()
          .scaleAndAdd(scales, offsets)
          .run({scaled}, write, /*mostCols=*/32);
    };
    k.product({.view = a.matrix(rows, p.k), .first = row},
              {b.rowsOf(partOf({0, 0, k.tileLayout()}), schedule.isDecode())},
              p.k, [&](const Vals &sums) {
                p.isInteger() ? finishIntegers(sums) : finishFloats(sums);
              });
  });
}

std::vector<Selection> gemmChoices(const Planner &planner,
                                   const GemmProblem &problem) {
  const Target &target = planner.target();
  ProductShape shape{{problem.type}, problem.n, problem.k, "m", maxGemmRows};
  shape.singleScale = problem.singleScale;
  shape.avoided = planner.avoidedTiles();
  if (!problem.schedule.empty())
    return {givenSchedule(target, shape, problem.schedule)};
  std::vector<Selection> choices = selectSchedules(target, shape);
  for (Selection &choice : choices)
    choice.schedule =
        fitToDepth(choice.schedule, problem.k, target.arch(), shape.kind);
  int64_t m = problem.rows;
  if (!m)
    return choices;
  const Selection &best =
      selectionAt(choices, shape, m, target.chip().computeUnits);
  return {forAllSizes(shape, best.schedule,
                      strCat("at m = ", m, ", ", best.reason), best.suffix)};
}

} // namespace

void planGemm(Planner &planner) {
  const auto &problem = planner.problem<GemmProblem>();
  std::vector<Selection> choices = gemmChoices(planner, problem);
  addProductPlans(
      planner, "m", choices, {problem.type}, [&](const Selection &choice) {
        const Schedule &schedule = choice.schedule;
        Launches launches;
        if (problem.input)
          launches.push_back(
              planner.kernel("gemm_input", buildLinearInput, problem));
        launchProduct(planner, launches,
                      "gemm_" + schedule.tile.str() + choice.suffix,
                      schedule.split, buildGemm, problem, schedule);
        return launches;
      });
}

} // namespace kernelgen
