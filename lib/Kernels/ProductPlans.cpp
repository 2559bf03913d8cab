//===- ProductPlans.cpp - The launches of GEMM and MoE plans --------------===//

#include "ExpertWeights.h"
#include "Kernels.h"
#include "Planner.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Kernels/Selector.h"
#include "kernelgen/Support/Error.h"

using namespace mlir;

namespace kernelgen {
namespace {

constexpr int64_t maxGemmRows = int64_t{1} << 30;

/// Any tile is right for any size, if not as fast.
Selection forAll(const ProductShape &shape, const Schedule &schedule,
                 std::string reason, std::string suffix = "") {
  return {schedule, Expr::named(shape.size) <= shape.maxSize, shape.maxSize,
          std::move(reason), std::move(suffix)};
}

Selection given(const Target &target, const ProductShape &shape,
                StringRef schedule) {
  return forAll(shape, parseSchedule(schedule, target, shape.kind),
                "the given schedule");
}

using Launches = std::vector<std::string>;

/// A plan for each choice, whose kernels `launches` builds.
void addPlans(Planner &planner, StringRef size, ArrayRef<Selection> choices,
              ProductKind kind,
              function_ref<Launches(const Selection &)> launches) {
  std::string remark = Arithmetic(kind, planner.target().arch()).remark();
  for (const Selection &choice : choices) {
    int64_t rows = choice.schedule.blockRows();
    planner.plan(strCat("rows", rows, choice.suffix,
                        choice.schedule.split > 1 ? "_split" : "",
                        kind.packed ? "_packed" : ""),
                 kind.packed ? Expr::named("packed") && choice.when
                             : choice.when,
                 launches(choice), choice.reason + remark, rows);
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

std::vector<Selection> gemmChoices(const Target &target,
                                   const GemmProblem &problem, kg::GemmOp op) {
  ProductShape shape{{problem.type}, problem.n, problem.k, "m", maxGemmRows};
  shape.singleScale = problem.singleScale;
  shape.avoided = avoidedTiles(op);
  if (std::optional<StringRef> schedule = op.getSchedule())
    return {given(target, shape, *schedule)};
  std::vector<Selection> choices = selectSchedules(target, shape);
  for (Selection &choice : choices)
    choice.schedule =
        fitToDepth(choice.schedule, problem.k, target.arch(), shape.kind);
  std::optional<int64_t> m = op.getM();
  if (!m)
    return choices;
  const Selection &best =
      selectionAt(choices, shape, *m, target.chip().computeUnits);
  return {forAll(shape, best.schedule, strCat("at m = ", *m, ", ", best.reason),
                 best.suffix)};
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

std::vector<Selection> moeChoices(const Target &target,
                                  const MoeProblem &problem, ProductKind kind,
                                  kg::MoeOp op) {
  ProductShape shape{kind,
                     2 * problem.inter,
                     problem.hidden,
                     "tokens",
                     nearTokens(target.arch(), problem),
                     {{problem.topK, problem.experts, problem.heldExperts()}}};
  shape.avoided = avoidedTiles(op);
  if (std::optional<StringRef> schedule = op.getSchedule())
    return {given(target, shape, *schedule)};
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
  choices.push_back(forAll(shape, far->schedule,
                           "too many tokens for short addresses", "_far"));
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

  int64_t block = plan.schedule.blockRows();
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
  std::vector<Selection> choices = gemmChoices(planner.target(), problem, op);
  addPlans(planner, "m", choices, {problem.type}, [&](const Selection &choice) {
    const Schedule &schedule = choice.schedule;
    Launches launches;
    if (problem.input)
      launches.push_back(
          planner.kernel("gemm_input", buildLinearInput, problem));
    launchProduct(planner, launches,
                  "gemm_" + schedule.tile.str() + choice.suffix, schedule.split,
                  buildGemm, problem, schedule);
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

  for (bool packed : {true, false}) {
    if (packed && !packs)
      continue;
    ProductKind kind{problem.type, /*matrices=*/2, problem.format, packed};
    std::vector<Selection> choices = moeChoices(target, problem, kind, op);
    addPlans(planner, "tokens", choices, kind, [&](const Selection &choice) {
      return moeLaunches(planner,
                         {problem, choice.schedule, choice.upTo, packed},
                         choice.suffix, /*fitsDepth=*/!op.getSchedule());
    });
  }
}

} // namespace kernelgen
