//===- Gemm.cpp - out = a * b^T + bias ------------------------------------===//

#include "Kernels.h"

namespace kernelgen {

void buildGemm(mlir::ModuleOp module, llvm::StringRef name,
               const GemmProblem &p, const Schedule &schedule, Share share) {
  using enum DataType;
  Expr m = Expr::named("m"), maxRowTiles = ceilDiv(m, schedule.blockRows());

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

  auto byColumn = [&](Tensor vector, Val sum, Val col) {
    return vector.array(p.n)
        .load(sum.layout().collapsed(Row), 0, col, {true, wholeCols})
        .to(F32);
  };
  auto write = [&](Val result, Val row, Val col) {
    out.matrix(rows, p.n).store(result, row, col, {.colsInside = wholeCols});
  };
  auto finishFloats = [&](Val sum, Val row, Val col) {
    write(k.when(hasBias > 0, sum,
                 [&] { return sum + byColumn(bias, sum, col); }),
          row, col);
  };
  auto finishIntegers = [&](Val sum, Val row, Val col) {
    sum = sum *
          aScale->view(0, rows, 1, 1).load(sum.layout().collapsed(Col), row, 0);
    // A thread has no room for the scales and biases of many columns at once.
    constexpr unsigned mostCols = 32;
    auto [height, width] = k.tileShape();
    while (sum.layout().part({height, width})->collapsed(Row).registerCount() >
               mostCols &&
           sum.layout().part({height, width / 2}))
      width /= 2;
    for (int64_t first = 0; first < k.tileShape()[Col]; first += width) {
      Val part = sum.extract({0, first}, {height, width}), left = col + first;
      Val scales = p.singleScale ? bScale->array(1).loadNumber(0, 0, inside)
                                 : byColumn(*bScale, part, left);
      Val none = k.constant(F32, 0).broadcast(part.layout().collapsed(Row));
      Val offsets =
          k.when(hasBias > 0, none, [&] { return byColumn(bias, part, left); });
      write(fma(part, scales, offsets), row, left);
    }
  };

  k.forEachTile(maxRowTiles, rowTiles, p.n, [&](Val row, Val col) {
    k.product({.view = a.matrix(rows, p.k), .first = row},
              {{.view = b.matrix(p.n, p.k),
                .first = col,
                .inside = wholeCols,
                .readOnce = schedule.isDecode()}},
              p.k, [&](Vals sums) {
                if (p.isInteger())
                  finishIntegers(sums[0], row, col);
                else
                  finishFloats(sums[0], row, col);
              });
  });
}

} // namespace kernelgen
