//===- Plain.cpp - Choosing experts, plainly ------------------------------===//

#include "Reference.h"

#include <algorithm>
#include <cmath>

namespace kernelgen {
namespace {

/// A kernel's score, or its sum with a bias, is within this of ours,
/// relatively.
constexpr double scoreError = 0x1p-17;

/// An expert, or a group.
struct Rival {
  int32_t id = 0;
  double key = 0;
  /// An expert's logit, or the first term of a group's key. Equal keys are sure
  /// to tie in f32 only if they are made of equal parts.
  double part = 0;
  double error = 0;

  bool ties(const Rival &other) const {
    return key == other.key && part == other.part;
  }
};

void rank(std::span<Rival> rivals) {
  std::ranges::sort(rivals, {}, [](const Rival &rival) {
    bool last = std::isnan(rival.key);
    return std::tuple(last, last ? 0 : -rival.key, rival.id);
  });
}

/// Whether the first `count` of a ranking are sure to be those.
bool isClearCut(std::span<const Rival> ranked, size_t count) {
  if (count == ranked.size())
    return true;
  auto isClear = [](const Rival &a, const Rival &b) {
    return a.ties(b) || a.key - b.key > a.error + b.error;
  };
  return std::ranges::all_of(
             ranked.first(count),
             [&](const Rival &a) { return isClear(a, ranked[count]); }) &&
         std::ranges::all_of(ranked.subspan(count), [&](const Rival &b) {
           return isClear(ranked[count - 1], b);
         });
}

std::vector<double> scoresOf(Scoring scoring, Row logits) {
  std::vector<double> scores(logits.begin(), logits.end());
  if (scoring == Scoring::Softmax)
    normalize(scores);
  else
    for (double &score : scores)
      score = scoring == Scoring::Sigmoid
                  ? 1 / (1 + std::exp(-score))
                  : std::sqrt(std::max(score, 0.0) +
                              std::log1p(std::exp(-std::abs(score))));
  return scores;
}

/// Leaves the experts of the best groups. Returns whether that choice is clear.
bool dropGroups(const Router &router, std::vector<Rival> &experts) {
  size_t size = experts.size() / router.groups;
  auto membersOf = [&](int32_t group) {
    return std::span(experts).subspan(group * size, size);
  };
  std::vector<Rival> groups;
  for (int32_t group = 0; group < router.groups; ++group) {
    std::span<Rival> members = membersOf(group);
    rank(members);
    Rival second = router.bias ? members[1] : Rival();
    groups.push_back({group, members[0].key + second.key, members[0].key,
                      members[0].error + second.error});
  }
  rank(groups);
  std::vector<Rival> kept;
  for (const Rival &group : std::span(groups).first(router.topGroups))
    std::ranges::copy(membersOf(group.id), std::back_inserter(kept));
  experts = std::move(kept);
  return isClearCut(groups, router.topGroups);
}

} // namespace

Choice plainRoute(const RouteProblem &problem, Row logits, Row bias) {
  const Router &router = problem.router;
  std::vector<double> scores = scoresOf(router.scoring, logits);
  std::vector<Rival> experts;
  for (int32_t id = 0; id < problem.experts; ++id) {
    double shift = router.bias ? bias[id] : 0;
    if (router.bias || router.groups > 1)
      experts.push_back({id, scores[id] + shift, logits[id],
                         scoreError * (scores[id] + std::abs(shift))});
    else
      experts.push_back({id, logits[id]});
  }

  Choice choice;
  if (router.groups > 1)
    choice.isClear = dropGroups(router, experts);
  rank(experts);
  double sum = 0;
  for (const Rival &expert : std::span(experts).first(problem.topK)) {
    choice.ids.push_back(expert.id);
    choice.isClear &= isClearCut(experts, choice.ids.size());
    sum += scores[expert.id];
  }
  double divisor = router.renormalize ? sum : 1;
  for (int32_t id : choice.ids)
    choice.weights.push_back(
        divisor == 0 ? 0 : scores[id] / divisor * router.scale);
  return choice;
}

} // namespace kernelgen
