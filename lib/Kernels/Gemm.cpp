//===- Gemm.cpp - out = a * b^T + bias ------------------------------------===//

#include "Kernels.h"

namespace kernelgen {

void buildGemm(mlir::ModuleOp module, llvm::StringRef name,
               const GemmProblem &p, const Schedule &schedule, Share share) {
  using enum DataType;
  Expr m = Expr::named("m"), maxRowTiles = ceilDiv(m, schedule.tile.m);

  ProductBuilder k(module, name, schedule, {p.type}, share);
  Tensor a = k.tensor("a", p.type, {m, p.k});
  Tensor b = k.tensor("b", p.type, {p.n, p.k});
  std::optional<Tensor> aScale, bScale;
  if (p.isInteger()) {
    aScale = k.tensor("a_scale", F32, {m});
    bScale = k.tensor("b_scale", F32, {Expr(p.singleScale ? 1 : p.n)});
  }
  Tensor bias = k.optionalTensor("bias", p.resultType(), {p.n});
  Tensor out = k.tensor("out", p.resultType(), {m, p.n});
  Val rows = k.size(m), rowTiles = k.size(maxRowTiles);
  Val hasBias = k.size(Expr::named("has_bias"));
  bool wholeCols = p.n % schedule.tile.n == 0;

  k.forEachTile(maxRowTiles, rowTiles, p.n, [&](Val row, Val col) {
    auto byColumn = [&](Tensor vector) {
      return vector.array(p.n).load(k.tileLayout().collapsed(Row), 0, col,
                                    {true, wholeCols});
    };
    auto addBias = [&](Val sum) {
      return k.when(hasBias > 0, sum,
                    [&] { return sum + byColumn(bias).to(F32); });
    };
    auto scaleAndAddBias = [&](Val sum) {
      Val ofRows = aScale->view(0, rows, 1, 1)
                       .load(k.tileLayout().collapsed(Col), row, 0);
      Val ofCols = p.singleScale ? bScale->array(1).loadNumber(0, 0, inside)
                                 : byColumn(*bScale);
      Val none = k.constant(F32, 0).broadcast(k.tileLayout().collapsed(Row));
      return fma(sum * ofRows, ofCols, k.when(hasBias > 0, none, [&] {
        return byColumn(bias).to(F32);
      }));
    };
    k.product({.view = a.matrix(rows, p.k), .first = row},
              {{.view = b.matrix(p.n, p.k),
                .first = col,
                .inside = wholeCols,
                .readOnce = schedule.isDecode()}},
              p.k, [&](Vals sums) {
                out.matrix(rows, p.n).store(
                    p.isInteger() ? scaleAndAddBias(sums[0]) : addBias(sums[0]),
                    row, col, {.colsInside = wholeCols});
              });
  });
}

} // namespace kernelgen
