//===- Operation.h - Choosing each token's experts --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ROUTE_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_ROUTE_OPERATION_H

#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareRoute();
void planRoute(Planner &planner);

inline constexpr int64_t maxExperts = 4096;
inline constexpr int64_t maxTopK = 32;
/// With this, every position in the sorted picks is a 32-bit byte offset.
inline constexpr int64_t maxTokens = (int64_t{1} << 28) / maxTopK;
/// With this, a workgroup's rows lie within a 32-bit byte offset.
inline constexpr int64_t maxLogitStride = int64_t{1} << 21;

enum class Scoring { Softmax, Sigmoid, SqrtSoftplus };
inline constexpr EnumNames<Scoring, 3> scoringNames{
    {"softmax", "sigmoid", "sqrtsoftplus"}};

/// How a token's f32 logits become its experts and their weights. Experts are
/// ranked by score plus any bias, or without a bias and groups by logit. Ties
/// go to the lower id, and NaN ranks last. A weight never includes the bias.
struct Router {
  Scoring scoring = Scoring::Softmax;
  /// The chosen scores are divided by their sum.
  bool renormalize = true;
  /// Takes the tensor `router_bias`.
  bool bias = false;
  /// Experts form this many runs, of which only the best `topGroups` compete.
  /// A group counts as the sum of its best two with a bias, else as its best.
  int64_t groups = 1;
  int64_t topGroups = 1;
  /// Multiplies the weights last.
  double scale = 1;

  void addTo(Parameters &list) {
    list.word("scoring", scoring, scoringNames, "How logits become scores")
        .stored("router.scoring")
        .fromModel();
    list.flag("renormalize", renormalize,
              "Divide the chosen scores by their sum")
        .negatable()
        .stored("router.renormalize")
        .fromModel();
    list.flag("router_bias", bias,
              "Rank experts by score plus the tensor router_bias")
        .stored("router.bias")
        .fromModel();
    list.integer("groups", groups, {1, maxExperts},
                 "Experts form this many groups")
        .stored("router.groups")
        .fromModel();
    // Kernels pick each of the best groups in code of its own.
    list.integer("top_groups", topGroups, {1, maxTopK},
                 "Only this many groups compete for a token")
        .stored("router.top_groups")
        .fromModel();
    list.positive("route_scale", scale, "Multiplies the routing weights")
        .stored("router.scale")
        .fromModel();
  }
};

struct RouteProblem {
  int64_t experts = 0;
  int64_t topK = 0;
  Router router;

  static void addCounts(Parameters &list, int64_t &experts, int64_t &topK) {
    list.integer("experts", experts, {1, maxExperts}, "Experts to choose from")
        .required()
        .fromModel();
    list.integer("topk", topK, {1, maxTopK}, "Experts for each token")
        .required()
        .attribute("top_k")
        .fromModel();
  }

  Parameters parameters() {
    Parameters list;
    addCounts(list, experts, topK);
    router.addTo(list);
    return list;
  }

  static constexpr auto declaration = declareRoute;
  void check() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ROUTE_OPERATION_H
