//===- Gemm.cpp - out = a * b^T + bias ------------------------------------===//

#include "Kernels.h"
#include "Product.h"

namespace kernelgen {

void buildGemm(mlir::ModuleOp module, llvm::StringRef name,
               const GemmProblem &problem, const Schedule &schedule) {
  DataType type = problem.type;
  int64_t n = problem.n, depth = problem.k;
  Expr m = Expr::named("m"), maxRowTiles = ceilDiv(m, schedule.tile.m);

  ProductBuilder k(module, name, schedule, {type});
  Tensor a = k.tensor("a", type, {m, depth});
  Tensor b = k.tensor("b", type, {n, depth});
  Tensor bias = k.optionalTensor("bias", type, {n});
  Tensor out = k.tensor("out", type, {m, n});
  Val rows = k.size(m), rowTiles = k.size(maxRowTiles);
  Val hasBias = k.size(Expr::named("has_bias"));
  bool wholeCols = n % schedule.tile.n == 0;

  k.forEachTile(maxRowTiles, rowTiles, n, [&](Val row, Val col) {
    Val sum = k.product(
        {a.matrix(rows, depth), row},
        {{b.matrix(n, depth), col, wholeCols, schedule.isDecode()}}, depth)[0];
    sum = k.when(hasBias > 0, sum, [&] {
      Val offsets = bias.array(n).load(k.tileLayout().collapsed(Row), 0, col,
                                       {true, wholeCols});
      return sum + offsets.to(DataType::F32);
    });
    out.matrix(rows, n).store(sum, row, col, {.colsInside = wholeCols});
  });
}

} // namespace kernelgen
