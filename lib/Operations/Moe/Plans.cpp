//===- Plans.cpp - Which kernels a layer launches, by its tokens ----------===//

#include "Kernels.h"
#include "Unsorted.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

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

std::vector<Selection> givenChoices(const Target &target,
                                    const ProductShape &shape,
                                    const std::string &schedule) {
  Selection sorted = givenSchedule(target, shape, schedule);
  int64_t few = sorted.schedule.unsorted;
  if (!few)
    return {sorted};
  if (!shape.routing->mayBeUnsorted)
    badInput("the schedule has unsorted, which takes neither weight-on-input "
             "nor so many experts");
  Selection unsorted{sorted.schedule, Expr::named("tokens") <= few, few,
                     sorted.reason, strCat("_unsorted", few)};
  sorted.schedule.unsorted = 0;
  return {unsorted, sorted};
}

/// Without a sort, stage 2 adds up parts anyway. So it splits K until one token
/// gives every unit work.
int64_t splitOfStage2(const MoeVariant &stage, const Target &target) {
  constexpr int64_t mostParts = 4, leastSteps = 4, usualWorkgroups = 2;
  const MoeProblem &p = stage.problem;
  const Schedule &s = stage.schedule;
  int64_t tiles = divideUp(p.hidden, s.tile.n) *
                  std::min(p.picksPerToken(), p.heldExperts());
  int64_t wanted = target.chip().computeUnits *
                   (s.persistent ? s.persistent : usualWorkgroups);
  return std::clamp<int64_t>(
      std::min(wanted / tiles, p.inter / s.tile.k / leastSteps), 1, mostParts);
}

std::vector<Selection> moeChoices(const Planner &planner,
                                  const MoeProblem &problem, ProductKind kind) {
  const Target &target = planner.target();
  ProductShape shape{kind,
                     problem.matrices() * problem.inter,
                     problem.hidden,
                     "tokens",
                     nearTokens(target.arch(), problem),
                     {{problem.topK, problem.experts, problem.heldExperts(),
                       ExpertsInUse::canServe(problem)}}};
  shape.avoided = planner.avoidedTiles();
  if (!problem.schedule.empty())
    return givenChoices(target, shape, problem.schedule);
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
  bool isUnsorted = plan.schedule.unsorted;
  auto stageFor = [&](const WeightShape &shape) {
    MoeVariant stage = plan;
    if (problem.schedule.empty())
      stage.schedule =
          fitToDepth(plan.schedule, shape.depth, arch, plan.kind());
    return stage;
  };
  auto nameFor = [&](const MoeVariant &stage, const WeightShape &shape,
                     const std::string &ending) {
    bool readsPacked =
        plan.packed && !packingsOf(plan.kind(), shape, arch).empty();
    return nameOf(stage.schedule) + ending + (readsPacked ? "_packed" : "");
  };
  MoeVariant first = stageFor(w1Of(problem)), second = stageFor(w2Of(problem));
  second.schedule.split =
      isUnsorted ? splitOfStage2(second, planner.target()) : 1;
  // All unsorted plans share it.
  if (isUnsorted)
    second.maxTokens = decodeRows;
  std::string firstName = nameFor(first, w1Of(problem), suffix);
  std::string secondName =
      nameFor(second, w2Of(problem), isUnsorted ? "_unsorted" : suffix);
  first.schedule =
      fitToGather(first.schedule, plan.maxTokens <= kg::maxShortIndex ? 2 : 4,
                  arch, plan.kind());
  bool quantises = specOf(problem.format).activations.isQuantised();
  std::string_view form =
      RowForm::of({plan.kind(), arch}, problem.hidden).name();

  int64_t block = plan.schedule.blockRows();
  Launches launches;
  if (!isUnsorted)
    launches = addMoeFront(planner, problem, block);
  if (quantises && !first.quantisesInStage1())
    launches.push_back(planner.kernel(strCat("moe_quantise_x_", form),
                                      buildMoeQuantiseInput, plan));
  launches.push_back(
      planner.kernel("moe_stage1_" + firstName, buildMoeStage1, first));
  if (quantises && !first.requantisesInStage1())
    launches.push_back(
        planner.kernel(strCat("moe_quantise_hidden_", block, '_', form,
                              isUnsorted ? "_unsorted" : ""),
                       buildMoeQuantiseHidden, plan));
  if (!isUnsorted && problem.combine == Combine::Atomic)
    launches.push_back(planner.kernel("moe_clear", buildMoeClear, problem));
  launches.push_back(
      planner.kernel("moe_stage2_" + secondName, buildMoeStage2, second));
  if (!isUnsorted && problem.combine == Combine::Reduce)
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
