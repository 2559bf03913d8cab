//===- Kernel.cpp - A dense matrix product, and its plans -----------------===//

#include "Kernel.h"

#include "kernelgen/Kit/Activation.h"
#include "kernelgen/Kit/Epilogue.h"
#include "kernelgen/Kit/Formula.h"
#include "kernelgen/Kit/ProductPlans.h"
#include "kernelgen/Kit/QuantisedMatrix.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum DataType;
using Piece = Epilogue::Piece;

constexpr int64_t maxGemmRows = int64_t{1} << 30;

WeightShape weightsOf(const GemmProblem &p) {
  return {"b", 1, p.matrices(), p.outCols(), p.k};
}

/// A tile is a gate's part and up's, or else may be cut into two neighbours.
ProductKind inParts(ProductKind kind, const Schedule &schedule,
                    const Architecture &arch) {
  kind.matrices =
      std::max(kind.matrices, ProductBuilder::partsOf(schedule, {kind, arch}));
  return kind;
}

class GemmBuilder : public ProductBuilder {
public:
  GemmBuilder(const Site &site, const GemmProblem &p, ProductKind kind,
              const Schedule &schedule)
      : ProductBuilder(site, schedule, kind), p(p), partCount(kind.matrices),
        readOnce(schedule.isDecode()) {
    Expr m = Expr::named("m"), maxRowTiles = ceilDiv(m, schedule.blockRows());
    if (p.isInteger())
      integers = tensor("a", I8, {m, p.k});
    else
      a.emplace(rowsFor(*this, p, RowForm::of(arithmetic, p.k)));
    b.emplace(*this, kind, weightsOf(p));
    if (p.isInteger())
      integerScales = tensor("a_scale", F32, {m});
    bias = tensor("bias");
    out = tensor("out");
    if (p.residual)
      residual = tensor("residual");
    rows = size(m);
    Val rowTiles = size(maxRowTiles);
    hasBias = size(Expr::named("has_bias"));
    if (p.gated && p.outActivation)
      bounds = {*this, *p.outActivation, p.bounds};

    int64_t span = schedule.tile.n / p.matrices();
    wholeCols = p.outCols() % span == 0;
    forEachTile(maxRowTiles, rowTiles,
                divideUp(p.outCols(), span) * tileShape()[Col],
                [&](Val row, Val col) { addTile(row, col); });
  }

private:
  QuantisedMatrix::Part partOf(Val col, const Piece &piece) {
    int64_t index = piece.matrix;
    if (!p.gated)
      col = col * partCount + index * tileShape()[Col];
    return {constant(I64, 0), p.gated ? index : 0, col + piece.first, wholeCols,
            piece.layout.collapsed(Row)};
  }

  /// Whether a bias is all that can follow the sums.
  bool isBare() const {
    return p.format() == Format::Plain && !p.outActivation &&
           p.epilogue.empty() && !residual;
  }

  /// Unless a bias `isThere`, a call without one reads zeros.
  Val biasOf(const QuantisedMatrix::Part &part, bool isThere) const {
    return bias
        ->view(part.matrix * p.outCols(), isThere ? 1 : hasBias, p.outCols(), 0)
        .load(part.layout, 0, part.col, {isThere, wholeCols})
        .to(F32);
  }

  /// Applies any scales that the product has left, and the bias. Only a bare
  /// product has the registers to branch around that.
  Epilogue dequantise(Val col) {
    if (isBare())
      return Epilogue().then([=, this](Val sum, const Piece &piece) {
        return when(hasBias > 0, sum, [&] {
          return sum + biasOf(partOf(col, piece), /*isThere=*/true);
        });
      });
    auto scales = [=, this](const Piece &piece) {
      return p.singleScale ? b->onlyScale() : b->colScales(partOf(col, piece));
    };
    auto offsets = [=, this](const Piece &piece) {
      return biasOf(partOf(col, piece), /*isThere=*/false);
    };
    return Epilogue().scaleAndAdd(scales, offsets);
  }

  void finish(Vals sums, Val row, Val col) {
    Layout column = tileLayout().collapsed(Col);
    Val scales = a ? a->rowScales(rows, row, column)
                   : integerScales->view(0, rows, 1, 1).load(column, row, 0);
    if (scales.value())
      for (Val &sum : sums)
        sum = sum * scales;
    Epilogue epilogue = dequantise(col);
    if (p.gated)
      epilogue.gate([&](Val gate, Val up) {
        return p.outActivation
                   ? activate(*p.outActivation, gate, up, bounds)
                   : apply(*this, p.epilogue, {gate, up}, gate.layout());
      });
    auto write = [&](Val result, const Piece &piece) {
      Val first = partOf(col, piece).col;
      Hints hints{.colsInside = wholeCols};
      if (p.outActivation && !p.gated)
        result = activate(*p.outActivation, result, 1.0);
      if (!p.epilogue.empty() && !p.gated)
        result = apply(*this, p.epilogue, {result}, piece.layout);
      if (residual)
        result = result + residual->matrix(rows, p.outCols())
                              .load(piece.layout, row, first, hints)
                              .to(F32);
      out->matrix(rows, p.outCols()).store(result, row, first, hints);
    };
    // A thread has no room for the other terms of many columns at once.
    epilogue.run(sums, write, isBare() ? UINT_MAX : 32 / partCount);
  }

  void addTile(Val row, Val col) {
    Rows left = a ? a->from(rows, row)
                  : Rows{.view = integers->matrix(rows, p.k), .first = row};
    left.inside = false;
    llvm::SmallVector<Rows> weights;
    for (int64_t i = 0; i < partCount; ++i)
      weights.push_back(
          b->rowsOf(partOf(col, {size_t(i), 0, tileLayout()}), readOnce));
    product(left, weights, p.k,
            [&](const Vals &sums) { finish(sums, row, col); });
  }

  const GemmProblem &p;
  int64_t partCount;
  bool readOnce, wholeCols;
  /// An int8 layer has its left operand as `integers` instead.
  std::optional<QuantisedRows> a;
  std::optional<QuantisedMatrix> b;
  std::optional<Tensor> integers, integerScales, bias, residual, out;
  Val rows, hasBias;
  GateScalars bounds;
};

void buildGemm(const Site &site, const GemmProblem &p, ProductKind kind,
               const Schedule &schedule) {
  GemmBuilder(site, p, inParts(kind, schedule, site.arch()), schedule);
}

std::vector<Selection> gemmChoices(const Planner &planner,
                                   const GemmProblem &problem, ProductKind kind,
                                   int64_t mostRows) {
  const Target &target = planner.target();
  ProductShape shape{kind, problem.n, problem.k, "m", mostRows};
  shape.singleScale = problem.singleScale;
  shape.avoided = planner.avoidedTiles();
  if (!problem.schedule.empty()) {
    shape.kind = inParts(kind, parseSchedule(problem.schedule, target, kind),
                         target.arch());
    return {givenSchedule(target, shape, problem.schedule)};
  }
  std::vector<Selection> choices = selectSchedules(target, shape);
  for (Selection &choice : choices)
    choice.schedule =
        fitToDepth(choice.schedule, problem.k, target.arch(), kind);
  int64_t m = problem.rows;
  if (!m)
    return choices;
  const Selection &best =
      selectionAt(choices, shape, m, target.chip().computeUnits);
  shape.maxSize = maxGemmRows;
  return {forAllSizes(shape, best.schedule,
                      strCat("at m = ", m, ", ", best.reason), best.suffix)};
}

/// From how many rows on it pays to unpack all weights once, into the
/// workspace, and then multiply as if they were plain. That takes as long as a
/// few hundred rows do. In registers each row tile unpacks them again, and
/// Hopper's tiles for that are the lowest.
std::optional<int64_t> rowsToWiden(const GemmProblem &p,
                                   const Architecture &arch) {
  constexpr int64_t mostBytes = int64_t{1} << 29;
  const FormatSpec &format = specOf(p.weights);
  if (!format.weights.isQuantised() || format.activations.isQuantised() ||
      format.weights.scaling == Scaling::Block || !p.schedule.empty() ||
      p.n * p.k * bytesOf(p.type) > mostBytes)
    return std::nullopt;
  return arch.atoms.front().isWarpgroup() ? 512 : 1024;
}

/// `stored` is the kind of the caller's weights.
void addPlans(Planner &planner, const GemmProblem &problem, ProductKind stored,
              ProductKind kind, llvm::ArrayRef<Selection> choices) {
  RowForm form = RowForm::of({kind, planner.target().arch()}, problem.k);
  auto packedIn = [](ProductKind kind) { return kind.packed ? "_packed" : ""; };
  auto launchesOf = [&](const Selection &choice) {
    Launches launches;
    if (kind.widened)
      launches.push_back(planner.kernel(strCat("gemm_widen", packedIn(stored)),
                                        buildWidening, stored,
                                        weightsOf(problem)));
    if (problem.input)
      launches.push_back(
          planner.kernel("gemm_input", buildLinearInput, problem));
    if (needsRows(problem, form))
      launches.push_back(planner.kernel(strCat("gemm_input_", form.name()),
                                        buildRows, problem, form));
    launches.push_back(planner.kernel(
        strCat("gemm_", nameOf(choice.schedule), choice.suffix, packedIn(kind)),
        buildGemm, problem, kind, choice.schedule));
    return launches;
  };
  ProductKind shown = kind;
  shown.packed = stored.packed;
  addProductPlans(planner, choices, shown, launchesOf);
}

void addPlans(Planner &planner, const GemmProblem &problem, bool packed) {
  ProductKind kind{problem.type, problem.matrices(), problem.weights, packed};
  std::optional<int64_t> least = rowsToWiden(problem, planner.target().arch());
  if (least && (!problem.rows || problem.rows >= *least)) {
    ProductKind plain{kind.type, kind.matrices, kind.format, false, true};
    std::vector<Selection> choices =
        gemmChoices(planner, problem, plain, maxGemmRows);
    std::erase_if(choices,
                  [&](const Selection &each) { return each.upTo < *least; });
    for (Selection &choice : choices) {
      choice.suffix += "_widened";
      if (!problem.rows)
        choice.when = Expr::named("m") >= *least && choice.when;
    }
    addPlans(planner, problem, kind, plain, choices);
    if (problem.rows)
      return;
  }
  addPlans(
      planner, problem, kind, kind,
      gemmChoices(planner, problem, kind, least ? *least - 1 : maxGemmRows));
}

} // namespace

void planGemm(Planner &planner) {
  const auto &problem = planner.problem<GemmProblem>();
  std::vector<WeightPacking> packings;
  if (problem.weights != Format::Plain)
    packings = packingsOf({problem.type, 1, problem.weights},
                          weightsOf(problem), planner.target().arch());
  // Panels alone make a dense layer no quicker.
  if (!packings.empty() && packings.front().tag == "in_panels")
    packings.clear();
  for (const WeightPacking &packing : packings)
    planner.kernel("gemm_pack_" + packing.tensor, buildPacking, packing, 1);
  if (!packings.empty())
    addPlans(planner, problem, /*packed=*/true);
  addPlans(planner, problem, /*packed=*/false);
  planner.limit("m", maxGemmRows);
}

} // namespace kernelgen
