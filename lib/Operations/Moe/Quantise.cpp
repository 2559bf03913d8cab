//===- Quantise.cpp - Quantising the input of an MoE stage ----------------===//

#include "Kernels.h"

namespace kernelgen {
namespace {

void quantiseRows(KernelBuilder &k, const MoeVariant &variant,
                  const std::string &name, const Expr &maxRows, Val rows,
                  const WeightShape &next) {
  Memory source = k.tensor(name, variant.problem.type, {maxRows, next.depth})
                      .matrix(rows, next.depth);
  inputOf(k, {variant.kind(), k.target().arch()}, next, name, maxRows)
      .fill(source, rows);
}

} // namespace

void buildMoeQuantiseInput(const Site &site, const MoeVariant &variant) {
  KernelBuilder k(site, site.wavesOf(QuantisedRows::fillThreads));
  Expr tokens = Expr::named("tokens");
  quantiseRows(k, variant, "x", tokens, k.size(tokens), w1Of(variant.problem));
}

void buildMoeQuantiseHidden(const Site &site, const MoeVariant &variant) {
  KernelBuilder k(site, site.wavesOf(QuantisedRows::fillThreads));
  Val rows = k.tensor("num_tokens_post_pad", DataType::I32, {Expr(1)})
                 .array(1)
                 .loadNumber(0, 0, inside);
  quantiseRows(k, variant, "hidden",
               variant.maxRowTiles() * variant.schedule.blockRows(), rows,
               w2Of(variant.problem));
}

} // namespace kernelgen
