//===- ProductPlans.cpp - Which tile serves which GEMM and MoE sizes ------===//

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

/// A plan for each choice, whose kernels `launches` builds.
void addPlans(Planner &planner, StringRef size, ArrayRef<Choice> choices,
              function_ref<std::vector<std::string>(const Choice &)> launches) {
  planner.limit(size, choices.back().upTo);
  for (const Choice &choice : choices) {
    int64_t rows = choice.schedule.tile.m;
    planner.plan(strCat("rows", rows, choice.suffix),
                 Expr::named(size.str()) <= choice.upTo, launches(choice),
                 choice.reason, rows);
  }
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
  std::span<const ScheduleRow> table = productSchedules(target.arch().family);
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
    offer(choices, {fitToDepth(table[i].schedule, problem.k), upTo,
                    std::string(table[i].reason)});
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

std::vector<Choice> moeChoices(const Target &target,
                               const MoeProblem &problem) {
  constexpr int64_t farRows = 128;
  std::span<const ScheduleRow> table = productSchedules(target.arch().family);
  int64_t near = nearTokens(target.arch(), problem);
  std::vector<Choice> choices;
  for (const ScheduleRow &row : table) {
    int64_t tokens =
        row.rowsUpTo ? *row.rowsUpTo * problem.experts / problem.topK : near;
    offer(choices,
          {row.schedule, std::min(tokens, near), std::string(row.reason)});
  }
  // Longer addresses take registers that the largest tile cannot spare.
  auto far = llvm::find_if(table, [](const ScheduleRow &row) {
    return row.schedule.tile.m == farRows;
  });
  offer(choices, {far->schedule, maxTokens,
                  "too many tokens for short addresses", "_far"});
  return choices;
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
  addPlans(planner, "m", choices, [&](const Choice &choice) {
    return std::vector{planner.kernel("gemm_" + choice.schedule.tile.str(),
                                      buildGemm, problem, choice.schedule)};
  });
}

void addPlans(Planner &planner, kg::MoeOp op) {
  auto problem = std::get<MoeProblem>(op.getProblem());
  std::optional<StringRef> schedule = op.getSchedule();
  std::vector<Choice> choices = moeChoices(planner.target(), problem);
  if (schedule)
    choices = {given(planner.target(), *schedule,
                     {problem.type, /*matrices=*/2},
                     nearTokens(planner.target().arch(), problem))};

  addPlans(planner, "tokens", choices, [&](const Choice &choice) {
    auto stage = [&](StringRef stem, auto build, int64_t depth) {
      MoeVariant variant{problem, choice.schedule, choice.upTo};
      if (!schedule)
        variant.schedule = fitToDepth(choice.schedule, depth);
      return planner.kernel(stem.str() + variant.schedule.tile.str() +
                                choice.suffix,
                            build, variant);
    };
    std::vector<std::string> launches =
        addMoeFront(planner, problem, choice.schedule.tile.m);
    launches.push_back(stage("moe_stage1_", buildMoeStage1, problem.hidden));
    if (problem.combine == Combine::Atomic)
      launches.push_back(planner.kernel("moe_clear", buildMoeClear, problem));
    launches.push_back(stage("moe_stage2_", buildMoeStage2, problem.inter));
    if (problem.combine == Combine::Reduce)
      launches.push_back(
          planner.kernel("moe_combine", buildMoeCombine, problem));
    return launches;
  });
}

} // namespace kernelgen
