//===- Picks.cpp - Where each of a token's picks goes ---------------------===//
//
// A layer is given ids and weights, or logits to make them from. Where its
// weights hold just the routed experts, those are the picks' own. Otherwise the
// same launch that routes writes tables that have the shared experts too, and
// in which each expert is its place among those that are held.
//
//===----------------------------------------------------------------------===//

#include "Picks.h"

#include "Kernels.h"

#include "Operations/Align/Kernel.h"
#include "kernelgen/Kit/Activation.h"

namespace kernelgen {
namespace {

using enum DataType;
using Choices = TokenRouter::Choices;

bool hasTables(const MoeProblem &p) {
  return p.sharedExperts || p.localExperts;
}

Tensor table(KernelBuilder &k, const MoeProblem &p, llvm::StringRef name,
             DataType type) {
  return k.tensor(name, type, {Expr::named("tokens"), p.picksPerToken()});
}

void buildFront(const Site &site, const MoeProblem &p) {
  KernelBuilder k(site, TokenRouter::wavesFor(site, routingOf(p)));
  Picker picker(k, p);
  TokenRouter &router = picker.router;
  TokenRouter::Tokens tokens = router.from(k.blockId(0) * router.height);
  int64_t count = p.picksPerToken();
  Memory experts = TokenRouter::rowsOf(pickExperts(k, p), count, tokens);
  Memory weights = TokenRouter::rowsOf(pickWeights(k, p), count, tokens);
  auto write = [&](const Choices &choices) {
    experts.store(choices.ids, 0, 0);
    weights.store(choices.weights, 0, 0);
  };
  Expr workgroups = ceilDiv(Expr::named("tokens"), router.height);
  if (hasTables(p)) {
    k.setGrid({workgroups});
    return picker.pick(tokens, write);
  }
  k.setGrid({Expr::named("has_router_logits") * workgroups});
  write(router.route(tokens));
}

} // namespace

Picker::Picker(KernelBuilder &k, const MoeProblem &problem)
    : router(k, routingOf(problem), problem.picksPerToken()), k(k), p(problem) {
}

void Picker::pick(TokenRouter::Tokens tokens,
                  llvm::function_ref<void(const Choices &)> write) {
  const Layout &layout = router.pickLayout;
  auto given = [&](const char *name, int64_t cols) {
    return TokenRouter::rowsOf(k.tensor(name), cols, tokens);
  };
  std::optional<Memory> places;
  if (int64_t count = p.experts + p.sharedExperts; p.localExperts)
    places = k.tensor("expert_map").array(count);
  Val sharedWeight = 1.0;
  if (p.sharedGate)
    sharedWeight =
        sigmoid(given("shared_logits", 1).load(layout.collapsed(Col), 0, 0));

  auto place = [&](const Choices &choices) {
    Val shared = k.indices(layout, Col) - p.topK;
    Val expert =
        select(shared >= 0, shared + p.experts,
               select(inRange(choices.ids, p.experts), choices.ids, -1));
    if (places)
      expert = select(expert >= 0, places->gather(expert), -1);
    write({expert, select(shared >= 0, sharedWeight, choices.weights)});
  };
  Val routes = k.size(Expr::named("has_router_logits"));
  k.when(routes > 0, [&] { place(router.route(tokens)); });
  k.when(routes == 0, [&] {
    place({given("topk_ids", p.topK).load(layout, 0, 0),
           given("topk_weights", p.topK).load(layout, 0, 0)});
  });
}

Tensor pickExperts(KernelBuilder &k, const MoeProblem &p, bool isUnsorted) {
  return hasTables(p) || isUnsorted ? table(k, p, "pick_experts", I32)
                                    : k.tensor("topk_ids");
}

Tensor pickWeights(KernelBuilder &k, const MoeProblem &p, bool isUnsorted) {
  return hasTables(p) || isUnsorted ? table(k, p, "pick_weights", F32)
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
