//===- Picks.cpp - Where each of a token's picks goes ---------------------===//
//
// A layer is given ids and weights, or logits to make them from. Where its
// weights hold just the routed experts, those are the picks' own. Otherwise the
// same launch that routes writes tables that have the shared experts too, and
// in which each expert is its place among those that are held.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "Operations/Align/Kernel.h"
#include "Operations/Route/Kernel.h"
#include "kernelgen/Kit/Activation.h"

namespace kernelgen {
namespace {

using enum DataType;

bool hasTables(const MoeProblem &p) {
  return p.sharedExperts || p.localExperts;
}

Tensor table(KernelBuilder &k, const MoeProblem &p, llvm::StringRef name,
             DataType type) {
  return k.tensor(name, type, {Expr::named("tokens"), p.picksPerToken()});
}

void buildFront(const Site &site, const MoeProblem &p) {
  RouteBuilder k(site, {p.experts, p.topK, p.router}, p.picksPerToken());
  Memory experts = k.rowsOf(pickExperts(k, p), p.picksPerToken());
  Memory weights = k.rowsOf(pickWeights(k, p), p.picksPerToken());
  Expr hasLogits = Expr::named("has_router_logits");
  if (!hasTables(p)) {
    k.setGrid({hasLogits * k.workgroups});
    RouteBuilder::Choices choices = k.route();
    experts.store(choices.ids, 0, 0);
    weights.store(choices.weights, 0, 0);
    return;
  }

  k.setGrid({k.workgroups});
  Memory givenIds = k.rowsOf(k.tensor("topk_ids"), p.topK);
  Memory givenWeights = k.rowsOf(k.tensor("topk_weights"), p.topK);
  std::optional<Memory> places;
  if (int64_t count = p.experts + p.sharedExperts; p.localExperts)
    places = k.tensor("expert_map").array(count);

  Val sharedWeight = 1.0;
  if (p.sharedGate)
    sharedWeight = sigmoid(k.rowsOf(k.tensor("shared_logits"), 1)
                               .load(k.pickLayout.collapsed(Col), 0, 0));

  auto write = [&](const RouteBuilder::Choices &choices) {
    Val shared = k.indices(k.pickLayout, Col) - p.topK;
    Val expert =
        select(shared >= 0, shared + p.experts,
               select(inRange(choices.ids, p.experts), choices.ids, -1));
    // Whatever is out of range counts as no expert, here and in later kernels.
    if (places)
      expert = select(expert >= 0, places->gather(expert), -1);
    experts.store(expert, 0, 0);
    weights.store(select(shared >= 0, sharedWeight, choices.weights), 0, 0);
  };
  Val routes = k.size(hasLogits);
  k.when(routes > 0, [&] { write(k.route()); });
  k.when(routes == 0, [&] {
    write({givenIds.load(k.pickLayout, 0, 0),
           givenWeights.load(k.pickLayout, 0, 0)});
  });
}

} // namespace

Tensor pickExperts(KernelBuilder &k, const MoeProblem &p) {
  return hasTables(p) ? table(k, p, "pick_experts", I32) : k.tensor("topk_ids");
}

Tensor pickWeights(KernelBuilder &k, const MoeProblem &p) {
  return hasTables(p) ? table(k, p, "pick_weights", F32)
                      : k.tensor("topk_weights");
}

Launches addMoeFront(Planner &planner, const MoeProblem &p, int64_t block) {
  auto experts = [&](KernelBuilder &k) { return pickExperts(k, p); };
  return {planner.kernel("moe_route", buildFront, p),
          planner.kernel(strCat("moe_align_", block), buildAlign,
                         AlignProblem{p.heldExperts(), block},
                         Expr(p.picksPerToken()), experts)};
}

} // namespace kernelgen
