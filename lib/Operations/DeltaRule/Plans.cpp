//===- Plans.cpp - Which kernels run the delta rule -----------------------===//

#include "Kernels.h"

#include "kernelgen/Kit/Planner.h"

namespace kernelgen {

void planDeltaRule(Planner &planner) {
  const auto &p = planner.problem<DeltaProblem>();
  planner.limit("tokens", maxRecurrentTokens);
  bool normsInSteps = p.norm && !splitsHeads(p);
  std::vector steps{
      planner.kernel("delta_steps", buildSteps, p, true, normsInSteps)};
  if (p.norm && splitsHeads(p))
    steps.push_back(planner.kernel("delta_norm", buildNorm, p));
  std::optional<int64_t> length = chunkLength(p, planner.target().arch());
  if (p.slots.keepStates || !length)
    return planner.plan("steps", 1, steps,
                        length
                            ? "every token's state is wanted"
                            : "the matrix unit has no room for so wide a key");

  // Timed on an H100. No AMD card has shown that it gains.
  constexpr int64_t headsOfUnit = 8;
  if (!p.norm && !splitsHeads(p) &&
      planner.target().arch().vendor == Vendor::Nvidia)
    planner.plan("decode_heads",
                 Batch::looksLikeDecode() &&
                     Expr::named("batch") * p.valueHeads >=
                         Expr::named("units") * headsOfUnit,
                 planner.kernel("delta_steps_heads", buildSteps, p, true, true),
                 "enough heads for each workgroup to take one run of memory");
  planner.plan("decode", Batch::looksLikeDecode(), steps,
               "bound by reading and writing the states");
  std::vector launches{
      planner.kernel("delta_steps_short", buildSteps, p, false, normsInSteps),
      planner.kernel("delta_chunks", buildChunks, p, *length),
      planner.kernel("delta_scan", buildScan, p, *length)};
  if (p.norm)
    launches.push_back(planner.kernel("delta_norm", buildNorm, p));
  planner.plan("mixed", 1, launches,
               "prompts run in chunks, on the matrix unit", *length);
}

} // namespace kernelgen
