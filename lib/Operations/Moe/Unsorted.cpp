//===- Unsorted.cpp - Routing a few tokens within stage 1 -----------------===//
//
// For a few tokens, launches take longer than routing does. So every workgroup
// of stage 1 routes them all, and multiplies all of them by its expert. Only
// stage 2 needs to know which rows are picks.
//
//===----------------------------------------------------------------------===//

#include "Unsorted.h"

#include "Picks.h"

#include <bit>

namespace kernelgen {
namespace {

using enum DataType;

constexpr int64_t mostExperts = 1024;

int64_t padded(int64_t count) { return std::bit_ceil<uint64_t>(count); }

} // namespace

bool ExpertsInUse::canServe(const MoeProblem &p) {
  return TokenRouter::fitsWave(routingOf(p)) &&
         p.heldExperts() <= mostExperts && !p.weightOnInput;
}

ExpertsInUse::ExpertsInUse(KernelBuilder &k, const MoeVariant &variant)
    : k(k), p(variant.problem), mostTokens(variant.schedule.unsorted),
      mostInUse(std::min(mostTokens * p.picksPerToken(), p.heldExperts())),
      tokens(k.size(Expr::named("tokens"), mostTokens)),
      ids(k.shared({padded(mostTokens), padded(p.picksPerToken())}, I32)),
      weights(k.shared({padded(mostTokens), padded(p.picksPerToken())}, F32)),
      marks(k.shared({1, padded(p.heldExperts())}, I32)),
      list(k.shared({1, padded(mostInUse + 1)}, I32)) {
  Layout all = k.coalesced({1, padded(p.heldExperts())}, 1);
  marks.store(k.constant(I32, 0).broadcast(all), 0, 0);
  k.barrier();
  route();
  k.barrier();
  listMarked();
}

void ExpertsInUse::route() {
  Picker picker(k, p);
  const Layout &layout = picker.router.pickLayout;
  k.loop(0, tokens, picker.router.height, [&](Val first) {
    TokenRouter::Tokens some = picker.router.from(first);
    picker.pick(some, [&](const TokenRouter::Choices &choices) {
      Val isPick = inRange(choices.ids, p.heldExperts()) &
                   (k.indices(layout, Row) < some.count) &
                   (k.indices(layout, Col) < p.picksPerToken());
      Val experts = select(isPick, choices.ids, -1);
      Val zeros = k.constant(I32, 0).broadcast(layout);
      marks.addAtomically(zeros + 1, zeros, experts);
      ids.store(experts, first, 0);
      weights.store(choices.weights, first, 0);
    });
  });
}

/// Every wave counts for itself, which saves a barrier.
void ExpertsInUse::listMarked() {
  int64_t width = padded(p.heldExperts()), lanes = k.target().arch().waveSize;
  Layout layout = Layout::coalesced(
      {1, width}, std::max<int64_t>(width / lanes, 1), lanes, /*waveCount=*/1);
  layout.waves.resize(log2Of(k.waves()));
  Val isMarked = marks.load(layout, 0, 0, inside) > 0, ones = isMarked.to(I32);
  list.scatter(k.indices(layout, Col),
               select(isMarked, ones.runningSum(Col) - 1, -1));
  list.store(ones.sum(Col), 0, mostInUse);
}

/// A token has one row for an expert. If it picks one twice, the first pick
/// gets both weights and the second no expert.
void ExpertsInUse::writeTables(const SortedPicks &sorted) const {
  int64_t picks = p.picksPerToken();
  Layout byPick = k.coalesced({padded(mostTokens), padded(picks)}, 1);
  Val own = ids.load(byPick, 0, 0), place = k.indices(byPick, Col);
  Val zeros = k.constant(F32, 0).broadcast(byPick);
  Vals merged =
      k.loop(0, picks, 1, {own, zeros}, [&](Val pick, const Vals &as) {
        Val isSame = own == ids.load(byPick.collapsed(Col), 0, pick);
        Val weight = weights.load(byPick.collapsed(Col), 0, pick);
        return Vals{select(isSame & (pick < place), -1, as[0]),
                    select(isSame, as[1] + weight, as[1])};
      });
  pickExperts(k, p, true).matrix(tokens, picks).store(merged[0], 0, 0);
  pickWeights(k, p, true).matrix(tokens, picks).store(merged[1], 0, 0);

  // Here a row is a row tile, and a column one of its tokens.
  int64_t height = std::min(k.threads() / 4, padded(mostInUse));
  Layout byTile = k.coalesced({height, decodeRows}, 4);
  Val inUse = count(), token = k.indices(byTile, Col);
  Val padding = (tokens * picks).broadcast(byTile);
  k.loop(0, inUse, height, [&](Val first) {
    Val tile = first + k.indices(byTile, Row);
    Val expert = list.gather(select(tile < inUse, tile, -1));
    Val rows = select(token < tokens, token, -1);
    auto earliest = [&](Val pick, const Vals &found) {
      Val id = ids.load(token.layout(), rows, pick.broadcast(token.layout()));
      Val isIt = id.broadcast(byTile) == expert;
      return Vals{min(found[0], select(isIt, token * picks + pick, padding))};
    };
    sorted.picks.matrix(inUse, decodeRows)
        .store(k.loop(0, picks, 1, {padding}, earliest)[0], first, 0);
    sorted.experts.array(inUse).scatter(expert, tile);
  });
  sorted.total.array(1).store(
      (inUse * decodeRows).broadcast(k.coalesced({1, 1}, 1)), 0, 0);
}

} // namespace kernelgen
