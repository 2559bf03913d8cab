//===- Plans.cpp - Which kernels a layer launches, by its tokens ----------===//

#include "Kernels.h"

#include "kernelgen/Dialect/Facts.h"

namespace kernelgen {
namespace {

/// The most tokens that stage 1 can gather with its cheapest addresses: 16-bit
/// indices, or 32-bit byte offsets.
int64_t nearTokens(const Architecture &arch, const MoeProblem &problem) {
  if (arch.staging == Staging::TensorMover)
    return kg::maxShortIndex;
  if (arch.staging == Staging::Producer)
    return maxTokens;
  return std::min(maxTokens, kg::maxOffsetBytes /
                                 (problem.hidden * bytesOf(problem.type)));
}

std::vector<Selection> moeChoices(const Planner &planner,
                                  const MoeProblem &problem, ProductKind kind) {
  const Target &target = planner.target();
  ProductShape shape{kind,
                     problem.matrices() * problem.inter,
                     problem.hidden,
                     "tokens",
                     nearTokens(target.arch(), problem),
                     {{problem.topK, problem.experts, problem.heldExperts()}}};
  shape.avoided = planner.avoidedTiles();
  if (!problem.schedule.empty())
    return {givenSchedule(target, shape, problem.schedule)};
  std::vector<Selection> choices = selectSchedules(target, shape);
  if (shape.maxSize == maxTokens)
    return choices;

  // Longer addresses take registers that the largest tile cannot spare.
  constexpr int64_t farRows = 128;
  std::vector<ScheduleRow> table = productSchedules(target.arch(), kind);
  auto far = llvm::find_if(llvm::reverse(table), [&](const ScheduleRow &row) {
    return row.schedule.isDecode() ||
           (row.schedule.tile.m <= farRows && !shape.avoids(row.schedule));
  });
  shape.maxSize = maxTokens;
  choices.push_back(forAllSizes(shape, far->schedule,
                                "too many tokens for short addresses", "_far"));
  return choices;
}

Launches moeLaunches(Planner &planner, const MoeVariant &plan,
                     const std::string &suffix) {
  const MoeProblem &problem = plan.problem;
  const Architecture &arch = planner.target().arch();
  auto stageFor = [&](const WeightShape &shape, int64_t split) {
    MoeVariant stage = plan;
    if (problem.schedule.empty())
      stage.schedule =
          fitToDepth(plan.schedule, shape.depth, arch, plan.kind());
    stage.schedule.split = split;
    bool readsPacked =
        plan.packed && !packingsOf(plan.kind(), shape, arch).empty();
    return std::pair(stage, nameOf(stage.schedule) + suffix +
                                (readsPacked ? "_packed" : ""));
  };
  auto [first, firstName] = stageFor(w1Of(problem), plan.schedule.split);
  auto [second, secondName] = stageFor(w2Of(problem), 1);
  first.schedule =
      fitToGather(first.schedule, plan.maxTokens <= kg::maxShortIndex ? 2 : 4,
                  arch, plan.kind());
  bool quantises = specOf(problem.format).activations.isQuantised();
  std::string_view form =
      RowForm::of({plan.kind(), arch}, problem.hidden).name();

  int64_t block = plan.schedule.blockRows();
  Launches launches = addMoeFront(planner, problem, block);
  if (quantises)
    launches.push_back(planner.kernel(strCat("moe_quantise_x_", form),
                                      buildMoeQuantiseInput, plan));
  launches.push_back(
      planner.kernel("moe_stage1_" + firstName, buildMoeStage1, first));
  if (quantises && !first.requantisesInStage1())
    launches.push_back(
        planner.kernel(strCat("moe_quantise_hidden_", block, '_', form),
                       buildMoeQuantiseHidden, plan));
  if (problem.combine == Combine::Atomic)
    launches.push_back(planner.kernel("moe_clear", buildMoeClear, problem));
  launches.push_back(
      planner.kernel("moe_stage2_" + secondName, buildMoeStage2, second));
  if (problem.combine == Combine::Reduce)
    launches.push_back(planner.kernel("moe_combine", buildMoeCombine, problem));
  return launches;
}

} // namespace

void planMoe(Planner &planner) {
  const auto &problem = planner.problem<MoeProblem>();
  const Target &target = planner.target();
  bool packs = false;
  for (const WeightShape &shape : {w1Of(problem), w2Of(problem)})
    for (const WeightPacking &packing :
         packingsOf({problem.type, 1, problem.format}, shape, target.arch())) {
      planner.kernel("moe_pack_" + packing.tensor, buildPacking, packing,
                     problem.heldExperts());
      packs = true;
    }

  for (bool packed : {true, false}) {
    if (packed && !packs)
      continue;
    ProductKind kind{problem.type, /*matrices=*/2, problem.format, packed};
    std::vector<Selection> choices = moeChoices(planner, problem, kind);
    addProductPlans(planner, choices, kind, [&](const Selection &choice) {
      return moeLaunches(planner,
                         {problem, choice.schedule, choice.upTo, packed},
                         choice.suffix);
    });
    if (!packed)
      planner.limit("tokens", choices.back().upTo);
  }
}

} // namespace kernelgen
