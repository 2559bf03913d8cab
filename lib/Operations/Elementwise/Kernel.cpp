//===- Kernel.cpp - Steps on single elements ------------------------------===//

#include "Operation.h"

#include "kernelgen/Kit/Activation.h"
#include "kernelgen/Kit/Rows.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum DataType;

/// No step spans a row, so a long one is shared out. Logits at decode are a few
/// rows of a whole vocabulary.
constexpr int64_t mostThreads = 256;

void build(const Site &site, const ElementwiseProblem &p, int64_t alignment) {
  RowCover cover = RowCover::of(p.cols, p.type, alignment, mostThreads, 1);
  Expr count = Expr::named("rows");
  RowBuilder k(site, count, cover);
  auto [height, width] = cover.chunk;
  k.setGrid({ceilDiv(count, height), divideUp(p.cols, width)});
  Chunk chunk{k.coalesced(cover.chunk, cover.vector), k.blockId(1) * width,
              p.cols % width == 0, /*isLast=*/true};
  auto load = [&](const char *name) {
    return chunk.load(k.rowsOf(k.tensor(name, alignment))).to(F32);
  };

  Val x = load("x") * k.scalar("scale");
  if (p.softcap != 0)
    x = softCap(x, k.scalar("softcap"));
  if (p.gate)
    x = x * sigmoid(load("gate"));
  if (p.rowGate)
    x = x * sigmoid(k.rowsOf(k.tensor("row_gate"), 1, 1)
                        .load(chunk.layout.collapsed(Col), 0, 0)
                        .to(F32));
  if (p.residual)
    x = x + load("residual");
  chunk.store(k.rowsOf(k.tensor("out", alignment)), x);
}

} // namespace

void planElementwise(Planner &planner) {
  const auto &p = planner.problem<ElementwiseProblem>();
  addRowPlans(
      planner, "elementwise", p.type, p.cols,
      [&](const Site &site, int64_t alignment) { build(site, p, alignment); });
}

} // namespace kernelgen
