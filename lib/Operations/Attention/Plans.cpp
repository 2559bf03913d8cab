//===- Plans.cpp - Which tile serves which lengths ------------------------===//

#include "Codes.h"
#include "Kernel.h"
#include "Widened.h"

#include "kernelgen/Kit/Planner.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Target/Exp2Policy.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// One tile with one row of the exp2 policy.
struct Variant {
  ScheduleRow tile;
  Exp2Rule rule;
  std::optional<int64_t> keysUpTo;

  bool serves(int64_t length) const {
    return length <= tile.rowsUpTo.value_or(length) &&
           length <= keysUpTo.value_or(length);
  }
};

/// The target's tiles, with fewer keys where registers are short.
std::vector<ScheduleRow> tilesFor(const AttentionProblem &p,
                                  const Planner &planner) {
  // The arithmetic of a cap or of ALiBi takes as many registers again as the
  // scores.
  constexpr int64_t mostScores = 64, fewestKeys = 32;
  const Architecture &arch = planner.target().arch();
  std::vector<ScheduleRow> rows = attentionSchedules(arch.family, p);
  auto spills = [&](const ScheduleRow &row) {
    return planner.avoids(row.schedule.tile);
  };
  for (ScheduleRow &row : rows) {
    TileSize &tile = row.schedule.tile;
    int64_t threads = row.schedule.waveCount() * arch.waveSize;
    while ((p.softcap != 0 || p.alibi || p.hasFormula()) &&
           tile.m * tile.n > mostScores * threads)
      tile.n /= 2;
    for (; spills(row) && tile.n > fewestKeys; tile.n /= 2)
      row.reason = "a tile with more keys would spill";
  }
  // Any tile serves any length, so one that still spills can go.
  if (llvm::any_of(rows, spills) && !llvm::all_of(rows, spills)) {
    llvm::erase_if(rows, spills);
    rows.back().reason = "the other tile would spill";
  }
  rows.back().rowsUpTo = std::nullopt;
  return rows;
}

/// A call takes the first that serves it.
std::vector<Variant> variantsOf(const AttentionProblem &p,
                                const Planner &planner) {
  const Target &target = planner.target();
  std::vector<ScheduleRow> tiles = tilesFor(p, planner);
  if (!p.schedule.empty())
    tiles = {{parseAttentionSchedule(p.schedule, target, p), std::nullopt,
              "the given schedule"}};
  std::vector<Exp2Rule> rules =
      exp2Rules(target.arch().family, p.type, p.headDim);
  if (std::optional<Exp2Arm> arm = parseExp2Arm(p.exp2))
    rules = {{0, *arm, "it was asked for"}};

  std::vector<Variant> variants;
  for (ScheduleRow &tile : tiles) {
    if (p.grid == "persistent" && !tile.schedule.persistent)
      tile.schedule.persistent = 1;
    for (size_t i = 0; i < rules.size(); ++i) {
      variants.push_back({tile, rules[i]});
      if (i + 1 < rules.size())
        variants.back().keysUpTo = rules[i + 1].fromLength - 1;
    }
  }
  return variants;
}

/// Any variant is right at any length, so the last that is kept takes the rest.
std::vector<Variant> keepFor(ArrayRef<int64_t> lengths,
                             ArrayRef<Variant> variants) {
  std::vector<Variant> kept;
  for (const Variant &variant : variants)
    if (llvm::any_of(lengths, [&](int64_t length) {
          return &variant == llvm::find_if(variants, [&](const Variant &other) {
            return other.serves(length);
          });
        }))
      kept.push_back(variant);
  kept.back().tile.rowsUpTo = kept.back().keysUpTo = std::nullopt;
  return kept;
}

Expr predicateOf(const Variant &variant, const AttentionProblem &problem) {
  std::optional<Expr> when;
  for (auto [side, limit] :
       {std::pair("q", variant.tile.rowsUpTo), {"k", variant.keysUpTo}})
    if (limit)
      when = when ? *when && problem.lengthOf(side) <= *limit
                  : problem.lengthOf(side) <= *limit;
  return when.value_or(1);
}

} // namespace

void planAttention(Planner &planner) {
  const auto &problem = planner.problem<AttentionProblem>();
  std::vector<Variant> variants = variantsOf(problem, planner);
  if (!problem.lengths.empty())
    variants = keepFor(problem.lengths, variants);

  for (StringRef size : problem.varlen ? std::array{"total_q", "total_k"}
                                       : std::array{"seq_q", "seq_k"})
    planner.limit(size, maxSequenceLength);
  for (const Variant &variant : variants) {
    const Schedule &schedule = variant.tile.schedule;
    int64_t from = variant.rule.fromLength;
    std::string suffix = from ? strCat("_from", from) : "";
    auto build = [&](const Site &site) {
      kg::KernelOp kernel = buildAttention(site, problem, schedule);
      kernel.setExp2KeyAttr(kg::Exp2KeyAttr::get(
          kernel.getContext(),
          kg::toElementType(kernel.getContext(), problem.type), problem.headDim,
          from));
      if (problem.exp2 != "auto")
        kernel.setExp2(problem.exp2);
    };
    std::vector<std::string> launches;
    if (problem.int8)
      launches = {planner.kernel("attention_quantise_q", buildCodes, problem,
                                 HeadCodes::Side::Queries),
                  planner.kernel("attention_quantise_k", buildCodes, problem,
                                 HeadCodes::Side::Keys)};
    for (const std::string &name :
         widenedHeads(problem, planner.target().arch(), schedule))
      launches.push_back(planner.kernel("attention_widen_" + name,
                                        buildWidenedHeads, problem, name));
    launches.push_back(
        planner.kernel("attention_" + schedule.tile.str() + suffix, build));
    planner.plan(strCat("rows", schedule.tile.m, suffix),
                 predicateOf(variant, problem), launches,
                 strCat(variant.tile.reason, "; exp2 is ",
                        nameOf(variant.rule.arm), ": ", variant.rule.source),
                 schedule.tile.m);
  }
}

} // namespace kernelgen
