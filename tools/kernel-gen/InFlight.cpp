//===- InFlight.cpp - Whether decode keeps the memory busy ----------------===//

#include "InFlight.h"

#include "kernelgen/Measure/Workload.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {

std::vector<InFlight> bytesInFlight(const Bundle &bundle,
                                    const TargetSpec &target) {
  // Decode tiles have no more rows.
  constexpr int64_t mostRows = 16;
  if (bundle.manifest().problem.empty() || apiOf(target) != GpuApi::Hip ||
      std::ranges::none_of(target.plans, [](const Plan &plan) {
        return plan.tileRows > 0 && plan.tileRows <= mostRows;
      }))
    return {};
  Problem problem = problemFromJson(bundle.manifest().problem);
  Peaks peaks = peaksOf(target.arch);
  Dispatcher dispatcher(bundle.manifest(), target, peaks.units);
  std::shared_ptr<Reference> reference = problem.reference();
  Workload workload =
      reference->workloadToTune(reference->usualSizes().front());
  std::string size = strCat(problem.declaration().size, '=', workload.size);
  if (workload.batch > 1)
    size += strCat(", batch=", workload.batch);

  std::vector<InFlight> found;
  for (const Stage &stage :
       planCall(dispatcher, problem,
                reference->contentsOf(dispatcher, workload))
           .stages) {
    const auto &[kernel, grid, work, tiled] = stage;
    if (tiled.tiles == 0 ||
        work.flops / peaks.flopsPerSecond(work.operandBits) >
            work.bytes / peaks.bytesPerSecond)
      continue;
    if (std::optional<ModelledLaunch> modelled = modelLaunch(
            {target.arch, peaks, bundle.codeObject(*kernel), stage}))
      found.push_back({*modelled, kernel->name, size,
                       std::min(tiled.tiles, grid[0] * grid[1] * grid[2])});
  }
  return found;
}

} // namespace kernelgen
