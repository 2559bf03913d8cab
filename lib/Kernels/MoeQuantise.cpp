//===- MoeQuantise.cpp - Quantising the input of an MoE stage -------------===//

#include "Activations.h"
#include "Kernels.h"

#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

constexpr int64_t threadCount = 256, vector = 8;

void quantiseRows(KernelBuilder &k, const MoeVariant &variant,
                  const std::string &name, const Expr &maxRows, Val rows,
                  int64_t cols) {
  Arithmetic arithmetic(variant.kind(), k.target().arch());
  const OperandFormat &format = arithmetic.format.activations;
  Memory source =
      k.tensor(name, variant.problem.type, {maxRows, cols}).matrix(rows, cols);
  Activations target(k, arithmetic, name, maxRows, cols);

  // Wide rows are cut where that wastes the fewest threads.
  int64_t width = std::min<int64_t>(
      std::bit_ceil<uint64_t>(target.paddedCols()), threadCount * vector);
  while (format.reach && width > 512 && cols % width != 0)
    width /= 2;
  Layout layout = k.coalesced({threadCount * vector / width, width}, vector);
  int64_t height = layout.shape()[Row];
  int64_t pieces = divideUp(target.paddedCols(), width);
  bool takesTwoPasses = !format.reach && pieces > 1;
  k.setGrid({ceilDiv(maxRows, height), takesTwoPasses ? 1 : pieces});
  Val row = k.blockId(0) * height;
  Hints hints{.rowsInside = height == 1, .colsInside = cols % width == 0};
  auto load = [&](Val col) { return source.load(layout, row, col, hints); };

  k.when(row < rows, [&] {
    if (!takesTwoPasses) {
      Val col = k.blockId(1) * width;
      return target.store(load(col), rows, row, col, hints);
    }
    Val zeros = k.constant(DataType::I32, 0).broadcast(layout);
    Val peaks = k.loop(0, cols, width, {zeros}, [&](Val col, const Vals &most) {
      return Vals{max(most[0], magnitudeBits(load(col).to(DataType::F32)))};
    })[0];
    Scale scale = scaleFor(peaks.reduce(kg::Combiner::Max, Col), format);
    k.loop(0, cols, width, [&](Val col) {
      target.store(load(col), scale, rows, row, col, hints);
    });
  });
}

unsigned wavesFor(mlir::ModuleOp module) {
  return threadCount / kg::targetOf(module).arch().waveSize;
}

} // namespace

void buildMoeQuantiseInput(mlir::ModuleOp module, llvm::StringRef name,
                           const MoeVariant &variant) {
  KernelBuilder k(module, name, wavesFor(module));
  Expr tokens = Expr::named("tokens");
  quantiseRows(k, variant, "x", tokens, k.size(tokens), variant.problem.hidden);
}

void buildMoeQuantiseHidden(mlir::ModuleOp module, llvm::StringRef name,
                            const MoeVariant &variant) {
  KernelBuilder k(module, name, wavesFor(module));
  Val rows = k.tensor("num_tokens_post_pad", DataType::I32, {Expr(1)})
                 .array(1)
                 .loadNumber(0, 0, inside);
  quantiseRows(k, variant, "hidden",
               variant.maxRowTiles() * variant.schedule.blockRows(), rows,
               variant.problem.inter);
}

} // namespace kernelgen
