//===- Kernel.cpp - From a token's logits to its experts ------------------===//
//
// A token's row stays in registers, with each group padded to a power of two.
// Up to 512 padded experts, it stays within one wave and needs no barrier.
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "kernelgen/Kit/Planner.h"
#include "kernelgen/Kit/TopK.h"

#include <bit>
#include <cfloat>
#include <numbers>

namespace kernelgen {
namespace {

using enum DataType;
using kg::Combiner;

constexpr int64_t vector = 4, mostPerThread = 16;
/// More would lengthen each reduction by as much as they save on the rest.
constexpr int64_t usualLanes = 32;
constexpr int64_t leastThreads = 64;

int64_t padded(int64_t count) { return std::bit_ceil<uint64_t>(count); }

int64_t widthOf(const RouteProblem &p) {
  return padded(p.router.groups) * padded(p.experts / p.router.groups);
}

int64_t threadsPerToken(const RouteProblem &p) {
  return std::max(std::clamp<int64_t>(widthOf(p) / vector, 1, usualLanes),
                  widthOf(p) / mostPerThread);
}

Val exp(Val x) { return (x * std::numbers::log2e).flushingExp2(); }

/// sqrt(log(1 + e^x)). With t = e^-|x| and s = t / (2 + t), log(1 + t) is
/// 2 atanh(s), whose series keeps a small t's precision where 1 + t would not.
Val sqrtSoftplus(Val x) {
  Val t = exp(x.abs() * -1.0), s = t * (t + 2.0).reciprocal();
  Val series = 2.0 / 13;
  for (int power = 11; power > 0; power -= 2)
    series = fma(s * s, series, 2.0 / power);
  Val softplus = fma(s, series, max(x, 0.0));
  return softplus.rsqrt().reciprocal();
}

/// The function from a logit to its score, in the rows of `logits`.
std::function<Val(Val)> scorer(Scoring scoring, Val logits) {
  if (scoring == Scoring::Sigmoid)
    return [](Val x) { return (1.0 + exp(x * -1.0)).reciprocal(); };
  if (scoring == Scoring::SqrtSoftplus)
    return sqrtSoftplus;
  Val peak = max(logits.reduce(Combiner::Max, Col), -FLT_MAX);
  Val sum = exp(logits - peak).sum(Col);
  Val factor = select(sum == 0.0, 0.0, sum.reciprocal());
  return [=](Val x) { return exp(x - peak) * factor; };
}

/// The key of the sum of each row's two best numbers.
Val sumOfBestTwo(Val keys) {
  Val best = keys.reduce(Combiner::Max, Col), isBest = keys == best;
  Val second = select(isBest.to(I32).sum(Col) > 1, best,
                      select(isBest, noKey, keys).reduce(Combiner::Max, Col));
  return keyOf(numberOf(best) + numberOf(second));
}

void buildRoute(const Site &site, const RouteProblem &p) {
  KernelBuilder k(site, TokenRouter::wavesFor(site, p));
  TokenRouter router(k, p, p.topK);
  k.setGrid({ceilDiv(Expr::named("tokens"), router.height)});
  TokenRouter::Tokens tokens = router.from(k.blockId(0) * router.height);
  auto [ids, weights] = router.route(tokens);
  for (auto [name, tile] :
       {std::pair("topk_ids", ids), {"topk_weights", weights}})
    TokenRouter::rowsOf(k.tensor(name), p.topK, tokens).store(tile, 0, 0);
}

} // namespace

unsigned TokenRouter::wavesFor(const Site &site, const RouteProblem &problem) {
  return site.wavesOf(std::max(threadsPerToken(problem), leastThreads));
}

bool TokenRouter::fitsWave(const RouteProblem &problem) {
  return threadsPerToken(problem) <= usualLanes;
}

TokenRouter::TokenRouter(KernelBuilder &k, const RouteProblem &problem,
                         int64_t pickCount)
    : height(k.threads() / threadsPerToken(problem)), k(k), problem(problem),
      groupSize(problem.experts / problem.router.groups),
      paddedGroupSize(padded(groupSize)),
      allTokens(k.size(Expr::named("tokens"))),
      allLogits(k.tensor("router_logits")) {
  int64_t lanes = threadsPerToken(problem);
  expertLayout = spread(widthOf(problem), widthOf(problem) / lanes);
  pickLayout = spread(std::max(padded(pickCount), lanes), 1);
  if (problem.router.bias)
    bias = k.tensor("router_bias").array(problem.experts);
}

/// Whatever `cols` is, the same threads hold a token's row.
Layout TokenRouter::spread(int64_t cols, int64_t vector) const {
  int64_t lanes = threadsPerToken(problem);
  Layout layout = k.coalesced({height, lanes * vector}, vector);
  for (unsigned bit = log2Of(lanes * vector); bit < log2Of(cols); ++bit)
    layout.registers.push_back(TileBit::col(bit));
  return layout;
}

Memory TokenRouter::rowsOf(const Tensor &tensor, int64_t cols, Tokens tokens) {
  return tensor.view(tokens.first.to(I64) * cols, tokens.count, cols, cols);
}

/// Leaves keys only in each token's best groups.
Val TokenRouter::dropGroups(Val keys) {
  const Router &router = problem.router;
  Val members = keys.reshape(paddedGroupSize);
  Val merits =
      router.bias ? sumOfBestTwo(members) : members.reduce(Combiner::Max, Col);
  merits = merits.reshape(padded(router.groups));
  // A group that only pads has the least merit and a higher number than any.
  Val isKept =
      topK(merits, k.indices(merits.layout(), Col), router.topGroups).isChosen;
  return select(isKept.reshape(1) > 0, members, noKey)
      .reshape(widthOf(problem));
}

TokenRouter::Choices TokenRouter::route(Tokens tokens) {
  const Router &router = problem.router;
  Val stride = allLogits.strides[0];
  Memory logits = allLogits.view(tokens.first.to(I64) * stride, tokens.count,
                                 problem.experts, stride);
  Val place = k.indices(expertLayout, Col), ids = place, col = 0;
  if (router.groups > 1 && groupSize < paddedGroupSize) {
    Val member = place % paddedGroupSize;
    col = ids =
        select(member < groupSize, place / paddedGroupSize * groupSize + member,
               place + problem.experts);
  }
  auto orElse = [&](Val tile, Val padding) {
    return widthOf(problem) == problem.experts
               ? tile
               : select(ids < problem.experts, tile, padding);
  };

  Val row = orElse(logits.load(expertLayout, 0, col), -INFINITY);
  std::function<Val(Val)> score = scorer(router.scoring, row);
  Val merits = router.bias || router.groups > 1 ? score(row) : row;
  if (bias)
    merits = merits + bias->load(expertLayout.collapsed(Row), 0, col);
  Val keys = orElse(keyOf(merits), noKey);
  if (router.topGroups < router.groups)
    keys = dropGroups(keys);

  Val pick = k.indices(pickLayout, Col);
  Val chosen = k.constant(I32, -1).broadcast(pickLayout);
  for (auto [index, id] : llvm::enumerate(topK(keys, ids, problem.topK).ids))
    chosen = select(pick == index, id.broadcast(pickLayout), chosen);
  // To read the chosen logits again is quicker than to ask other lanes.
  Val weights =
      select(chosen >= 0, score(logits.load(pickLayout, 0, chosen)), 0.0);
  if (router.renormalize) {
    Val sum = weights.sum(Col);
    weights = select(sum == 0.0, 0.0, weights / sum);
  }
  return {chosen, weights * k.scalar("route_scale")};
}

void planRoute(Planner &planner) {
  const auto &problem = planner.problem<RouteProblem>();
  planner.limit("tokens", maxTokens);
  planner.plan("route", 1, planner.kernel("moe_route", buildRoute, problem),
               "one kernel serves every size");
}

} // namespace kernelgen
