//===- ProductPlans.cpp - Which tile serves which GEMM and MoE sizes ------===//

#include "ExpertWeights.h"
#include "Kernels.h"
#include "Planner.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

using namespace mlir;

namespace kernelgen {
namespace {

constexpr int64_t maxGemmRows = int64_t{1} << 30;

/// A schedule, and the largest run-time size that it serves.
struct Choice {
  Schedule schedule;
  int64_t upTo;
  std::string reason;
  /// Tells apart two choices of one tile.
  std::string suffix;
};

Choice given(const Target &target, StringRef schedule, ProductKind kind,
             int64_t upTo) {
  return {parseSchedule(schedule, target, kind), upTo, "the given schedule"};
}

using Launches = std::vector<std::string>;

/// A plan for each choice, whose kernels `launches` builds.
void addPlans(Planner &planner, StringRef size, ArrayRef<Choice> choices,
              ProductKind kind,
              function_ref<Launches(const Choice &)> launches) {
  std::string remark = Arithmetic(kind, planner.target().arch()).remark();
  for (const Choice &choice : choices) {
    int64_t rows = choice.schedule.tile.m;
    Expr when = Expr::named(size.str()) <= choice.upTo;
    planner.plan(
        strCat("rows", rows, choice.suffix, kind.packed ? "_packed" : ""),
        kind.packed ? Expr::named("packed") && when : when, launches(choice),
        choice.reason + remark, rows);
  }
  if (!kind.packed)
    planner.limit(size, choices.back().upTo);
}

/// Adds a product's kernel, or with a split its two.
template <typename Build, typename... Args>
void launchProduct(Planner &planner, Launches &launches,
                   const std::string &name, int64_t split, Build build,
                   const Args &...args) {
  if (split == 1)
    return launches.push_back(
        planner.kernel(name, build, args..., Share::Whole));
  std::string stem = strCat(name, "_split", split);
  launches.push_back(planner.kernel(stem, build, args..., Share::Part));
  launches.push_back(
      planner.kernel(stem + "_finish", build, args..., Share::Finish));
}

/// Adds a choice unless earlier ones serve all of its sizes.
void offer(std::vector<Choice> &choices, Choice choice) {
  if (choice.upTo > (choices.empty() ? 0 : choices.back().upTo))
    choices.push_back(std::move(choice));
}

/// A tile serves until the rows outgrow it and the next one's grid would cover
/// most of the GPU.
std::vector<Choice> gemmChoices(const Target &target,
                                const GemmProblem &problem) {
  std::vector<ScheduleRow> table =
      productSchedules(target.arch(), {problem.type});
  std::vector<Choice> choices;
  for (size_t i = 0; i < table.size(); ++i) {
    int64_t upTo = maxGemmRows;
    if (i + 1 < table.size()) {
      TileSize next = table[i + 1].schedule.tile;
      int64_t coveringTiles = divideUp(target.chip().computeUnits * 3 / 4,
                                       divideUp(problem.n, next.n));
      upTo = table[i].schedule.tile.m;
      if (i > 0)
        upTo = std::max(upTo, (coveringTiles - 1) * next.m);
    }
    offer(choices, {fitToDepth(table[i].schedule, problem.k, target.arch(),
                               {problem.type}),
                    upTo, std::string(table[i].reason)});
  }
  return choices;
}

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

std::vector<Choice> moeChoices(const Target &target, const MoeProblem &problem,
                               ProductKind kind) {
  constexpr int64_t farRows = 128;
  std::vector<ScheduleRow> table = productSchedules(target.arch(), kind);
  int64_t near = nearTokens(target.arch(), problem);
  std::vector<Choice> choices;
  for (const ScheduleRow &row : table) {
    int64_t tokens =
        row.rowsUpTo ? *row.rowsUpTo * problem.experts / problem.topK : near;
    offer(choices,
          {row.schedule, std::min(tokens, near), std::string(row.reason)});
  }
  // Longer addresses take registers that the largest tile cannot spare.
  auto far = llvm::find_if(llvm::reverse(table), [](const ScheduleRow &row) {
    return row.schedule.tile.m <= farRows;
  });
  offer(choices, {far->schedule, maxTokens,
                  "too many tokens for short addresses", "_far"});
  return choices;
}

Launches moeLaunches(Planner &planner, const MoeVariant &plan,
                     const std::string &suffix, bool fitsDepth) {
  const MoeProblem &problem = plan.problem;
  const Architecture &arch = planner.target().arch();
  auto stageFor = [&](const WeightShape &shape) {
    MoeVariant stage = plan;
    if (fitsDepth)
      stage.schedule =
          fitToDepth(plan.schedule, shape.depth, arch, plan.kind());
    bool readsPacked = plan.packed && !packingsOf(problem, shape, arch).empty();
    return std::pair(stage, stage.schedule.tile.str() + suffix +
                                (readsPacked ? "_packed" : ""));
  };
  auto [first, firstName] = stageFor(WeightShape::ofStage1(problem));
  auto [second, secondName] = stageFor(WeightShape::ofStage2(problem));
  first.schedule =
      fitToGather(first.schedule, plan.maxTokens <= kg::maxShortIndex ? 2 : 4,
                  arch, plan.kind());
  second.schedule.split = 1;
  bool quantises = specOf(problem.format).activations.isQuantised();
  Arithmetic arithmetic(plan.kind(), arch);
  std::string_view form = arithmetic.unpacks()
                              ? nameOf(arithmetic.floatType)
                              : codingNames.nameOf(arithmetic.a);

  int64_t block = plan.schedule.tile.m;
  Launches launches = addMoeFront(planner, problem, block);
  if (quantises)
    launches.push_back(planner.kernel(strCat("moe_quantise_x_", form),
                                      buildMoeQuantiseInput, plan));
  launchProduct(planner, launches, "moe_stage1_" + firstName,
                first.schedule.split, buildMoeStage1, first);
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

void addPlans(Planner &planner, kg::GemmOp op) {
  auto problem = std::get<GemmProblem>(op.getProblem());
  std::vector<Choice> choices = gemmChoices(planner.target(), problem);
  if (std::optional<StringRef> schedule = op.getSchedule()) {
    choices = {given(planner.target(), *schedule, {problem.type}, maxGemmRows)};
  } else if (std::optional<int64_t> m = op.getM()) {
    // Any tile is right for any number of rows, if not as fast.
    auto best = std::ranges::lower_bound(choices, std::min(*m, maxGemmRows), {},
                                         &Choice::upTo);
    choices = {{best->schedule, maxGemmRows, strCat("built for m = ", *m)}};
  }
  addPlans(planner, "m", choices, {problem.type}, [&](const Choice &choice) {
    const Schedule &schedule = choice.schedule;
    Launches launches;
    launchProduct(planner, launches, "gemm_" + schedule.tile.str(),
                  schedule.split, buildGemm, problem, schedule);
    return launches;
  });
}

void addPlans(Planner &planner, kg::MoeOp op) {
  auto problem = std::get<MoeProblem>(op.getProblem());
  const Target &target = planner.target();
  bool packs = false;
  for (const WeightShape &shape :
       {WeightShape::ofStage1(problem), WeightShape::ofStage2(problem)})
    for (const WeightPacking &packing :
         packingsOf(problem, shape, target.arch())) {
      planner.kernel("moe_pack_" + packing.tensor, buildPacking, packing,
                     problem.heldExperts());
      packs = true;
    }

  std::optional<StringRef> schedule = op.getSchedule();
  for (bool packed : {true, false}) {
    if (packed && !packs)
      continue;
    ProductKind kind{problem.type, /*matrices=*/2, problem.format, packed};
    std::vector<Choice> choices = moeChoices(target, problem, kind);
    if (schedule)
      choices = {
          given(target, *schedule, kind, nearTokens(target.arch(), problem))};
    addPlans(planner, "tokens", choices, kind, [&](const Choice &choice) {
      return moeLaunches(planner,
                         {problem, choice.schedule, choice.upTo, packed},
                         choice.suffix, /*fitsDepth=*/!schedule);
    });
  }
}

} // namespace kernelgen
