//===- MoeSlots.cpp - Where each of a token's slots goes ------------------===//
//
// A layer is given ids and weights, or logits to make them from. Where its
// weights hold just the routed experts, those are the slots' own. Otherwise the
// same launch that routes writes tables that have the shared experts too, and
// in which each expert is its place among those that are held.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "MoeRoute.h"
#include "Planner.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

using enum DataType;

bool hasTables(const MoeProblem &p) {
  return p.sharedExperts || p.localExperts;
}

Tensor routed(KernelBuilder &k, const MoeProblem &p, llvm::StringRef name,
              DataType type) {
  return k.tensorUnless("router_logits", name, type,
                        {Expr::named("tokens"), p.topK});
}

Tensor table(KernelBuilder &k, const MoeProblem &p, llvm::StringRef name,
             DataType type) {
  return k.tensor(name, type, {Expr::named("tokens"), p.slotsPerToken()});
}

void buildFront(mlir::ModuleOp module, llvm::StringRef name,
                const MoeProblem &p) {
  RouteBuilder k(module, name, {p.experts, p.topK, p.router}, p.slotsPerToken(),
                 /*isInLayer=*/true);
  Memory experts = k.rowsOf(slotExperts(k, p), p.slotsPerToken());
  Memory weights = k.rowsOf(slotWeights(k, p), p.slotsPerToken());
  Expr hasLogits = Expr::named("has_router_logits");
  if (!hasTables(p)) {
    k.setGrid({hasLogits * k.workgroups});
    RouteBuilder::Choices choices = k.route();
    experts.store(choices.ids, 0, 0);
    weights.store(choices.weights, 0, 0);
    return;
  }

  k.setGrid({k.workgroups});
  Memory givenIds = k.rowsOf(routed(k, p, "topk_ids", I32), p.topK);
  Memory givenWeights = k.rowsOf(routed(k, p, "topk_weights", F32), p.topK);
  std::optional<Memory> places;
  if (int64_t count = p.experts + p.sharedExperts; p.localExperts)
    places = k.tensor("expert_map", I32, {count}).array(count);

  auto write = [&](const RouteBuilder::Choices &choices) {
    Val shared = k.indices(k.slotLayout, Col) - p.topK;
    Val expert =
        select(shared >= 0, shared + p.experts,
               select(inRange(choices.ids, p.experts), choices.ids, -1));
    // Whatever is out of range counts as no expert, here and in later kernels.
    if (places)
      expert = select(expert >= 0, places->gather(expert), -1);
    experts.store(expert, 0, 0);
    weights.store(select(shared >= 0, 1.0, choices.weights), 0, 0);
  };
  Val routes = k.size(hasLogits);
  k.when(routes > 0, [&] { write(k.route()); });
  k.when(routes == 0, [&] {
    write({givenIds.load(k.slotLayout, 0, 0),
           givenWeights.load(k.slotLayout, 0, 0)});
  });
}

} // namespace

Tensor slotExperts(KernelBuilder &k, const MoeProblem &p) {
  return hasTables(p) ? table(k, p, "slot_experts", I32)
                      : routed(k, p, "topk_ids", I32);
}

Tensor slotWeights(KernelBuilder &k, const MoeProblem &p) {
  return hasTables(p) ? table(k, p, "slot_weights", F32)
                      : routed(k, p, "topk_weights", F32);
}

std::vector<std::string> addMoeFront(Planner &planner, const MoeProblem &p,
                                     int64_t block) {
  auto experts = [&](KernelBuilder &k) { return slotExperts(k, p); };
  return {planner.kernel("moe_route", buildFront, p),
          planner.kernel(strCat("moe_align_", block), buildAlign,
                         AlignProblem{p.heldExperts(), block},
                         Expr(p.slotsPerToken()), experts)};
}

} // namespace kernelgen
