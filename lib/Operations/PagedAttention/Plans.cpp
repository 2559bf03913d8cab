//===- Plans.cpp - Which tiles serve which batches ------------------------===//

#include "Kernels.h"

#include "kernelgen/Kit/Planner.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

constexpr int64_t maxBatch = 1 << 20;

/// Takes rows or keys from a tile that has been found to spill, or drops it.
void avoidSpills(std::optional<Schedule> &schedule, const Planner &planner,
                 const PagedProblem &p) {
  auto hasSpareRows = [](const Schedule &s) {
    return s.tile.m > 2 * mostSplitRows && s.tile.m > s.waves[Row] * s.atom;
  };
  while (schedule && planner.avoids(schedule->tile))
    if (hasSpareRows(*schedule))
      schedule->tile.m /= 2;
    else if (schedule->tile.n >
             leastKeys(*schedule, planner.target().arch(), p))
      schedule->tile.n /= 2;
    else
      schedule.reset();
}

PagedSchedules chooseSchedules(const Planner &planner, const PagedProblem &p) {
  PagedSchedules chosen = pagedSchedules(planner.target().arch(), p);
  avoidSpills(chosen.drafts, planner, p);
  avoidSpills(chosen.prefill, planner, p);
  std::optional<Schedule> decode = chosen.decode;
  avoidSpills(decode, planner, p);
  if (decode || chosen.drafts)
    chosen.decode = decode ? *decode : *std::exchange(chosen.drafts, {});
  if (p.attention.schedule.empty())
    return chosen;
  Schedule given =
      parsePagedSchedule(p.attention.schedule, planner.target(), p);
  if (given.tile.m > mostSplitRows)
    return {chosen.decode, chosen.drafts, given};
  return {given, std::nullopt, chosen.prefill};
}

} // namespace

void planPaged(Planner &planner, const PagedProblem &p) {
  planner.limit("tokens", maxSequenceLength / p.attention.heads);
  planner.limit("batch", maxBatch);
  auto [decode, drafts, prefill] = chooseSchedules(planner, p);
  std::string stem = p.latent ? "mla_" : "paged_attention_";
  Expr defers = prefill ? p.mayPrefill() : 0;
  auto split = [&](const Schedule &schedule) {
    return planner.kernel(stem + schedule.tile.str(), buildSplitAttention, p,
                          schedule, defers);
  };
  const Schedule &taller = drafts.value_or(decode);

  if (prefill)
    planner.plan(
        "mixed", defers,
        {split(taller), planner.kernel("paged_prefill_" + prefill->tile.str(),
                                       buildPagedPrefill, p, *prefill)},
        "some sequences may have many queries", prefill->tile.m);
  if (drafts) {
    // The low tile reads keys once for each part of a group. That is quicker
    // only while the taller one's results would be slow to merge.
    int64_t heads = p.headsInTile(decode.tile.m);
    Expr isLow = PagedProblem::hasFewRows(heads, decode.tile.m);
    if (p.group() > decode.tile.m)
      isLow = isLow && Expr::named("batch") * (p.attention.heads / heads) * 8 <=
                           Expr::named("units");
    planner.plan("decode", isLow, split(decode),
                 "a sequence's rows fit the lowest tile", decode.tile.m);
  }
  planner.plan(drafts ? "drafts" : "decode", 1, split(taller),
               "the keys are shared out by length", taller.tile.m);
}

void planPagedAttention(Planner &planner) {
  planPaged(planner, planner.problem<PagedAttentionProblem>());
}

} // namespace kernelgen
