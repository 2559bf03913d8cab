//===- MoeSlots.cpp - Where each of a token's slots goes ------------------===//

#include "Kernels.h"

namespace kernelgen {

Tensor slotExperts(KernelBuilder &k, const MoeProblem &p) {
  return k.tensor("topk_ids", DataType::I32, {Expr::named("tokens"), p.topK});
}

Tensor slotWeights(KernelBuilder &k, const MoeProblem &p) {
  return k.tensor("topk_weights", DataType::F32,
                  {Expr::named("tokens"), p.topK});
}

} // namespace kernelgen
