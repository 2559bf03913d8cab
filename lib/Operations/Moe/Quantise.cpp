//===- Quantise.cpp - Quantising the input of an MoE stage ----------------===//

#include "Kernels.h"

#include "kernelgen/Kit/QuantisedRows.h"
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
  QuantisedRows target(k, arithmetic, name, maxRows, cols);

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
    Sweep sweep(k, {cols, vector, layout.shape(), /*isHeld=*/false},
                [&](const Chunk &chunk) { return Vals{load(chunk.col)}; });
    Scale scale = scaleOfRows(sweep, format);
    sweep.forEach([&](const Vals &tiles, const Chunk &chunk) {
      target.store(tiles[0], scale, rows, row, chunk.col, hints);
    });
  });
}

} // namespace

void buildMoeQuantiseInput(const Site &site, const MoeVariant &variant) {
  KernelBuilder k(site, site.wavesOf(threadCount));
  Expr tokens = Expr::named("tokens");
  quantiseRows(k, variant, "x", tokens, k.size(tokens), variant.problem.hidden);
}

void buildMoeQuantiseHidden(const Site &site, const MoeVariant &variant) {
  KernelBuilder k(site, site.wavesOf(threadCount));
  Val rows = k.tensor("num_tokens_post_pad", DataType::I32, {Expr(1)})
                 .array(1)
                 .loadNumber(0, 0, inside);
  quantiseRows(k, variant, "hidden",
               variant.maxRowTiles() * variant.schedule.blockRows(), rows,
               variant.problem.inter);
}

} // namespace kernelgen
