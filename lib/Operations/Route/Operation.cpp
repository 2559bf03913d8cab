//===- Operation.cpp - Choosing each token's experts ----------------------===//

#include "Operation.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

About about() {
  return {
      .name = "route",
      .summary = "Each token's experts and their weights",
      .description = R"(
The [router](formats.md#routing) of `moe` on its own. A row's ids are distinct and valid,
even if its logits are NaN.)",
      .size = "tokens",
      .kernels = "moe_route",
      .examples = {"--experts 128 --topk 8",
                   ("--experts 160 --topk 6 --scoring sigmoid --router-bias "
                    "--groups 8 --top-groups 3 --route-scale 2.5")},
      .extremes = {"--experts 1 --topk 1"},
      .mnemonic = "moe_route"};
}

Signature signature() {
  return {read("router_logits", "f32", {"tokens", "experts"})
              .strided({maxLogitStride}),
          read("router_bias", "f32", {"experts"}).when("router_bias"),
          written("topk_ids", "i32", {"tokens", "topk"}, "Best first"),
          written("topk_weights", "f32", {"tokens", "topk"})};
}

} // namespace

const Declaration &declareRoute() {
  static const Declaration declared =
      declare<RouteProblem>(about(), signature());
  return declared;
}

void RouteProblem::check() const {
  if (topK > experts)
    badInput("topk is ", topK, "; it must be at most the number of experts, ",
             experts);
  if (experts % router.groups != 0)
    badInput("groups is ", router.groups,
             "; it must divide the number of experts, ", experts);
  if (router.topGroups > router.groups)
    badInput("top-groups is ", router.topGroups, "; it must be from 1 to ",
             router.groups);
  int64_t members = experts / router.groups;
  if (router.topGroups * members < topK)
    badInput("top-groups is ", router.topGroups, ", which leaves ",
             router.topGroups * members,
             " experts; it must leave at least topk, ", topK);
  if (router.bias && router.groups > 1 && members < 2)
    badInput("groups is ", router.groups,
             "; with a router bias, each must have at least two experts");
}

} // namespace kernelgen
