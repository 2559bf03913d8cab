//===- Work.cpp - Counting the flops and bytes of a call ------------------===//

#include "kernelgen/Measure/Workload.h"
#include "kernelgen/Support/Math.h"

#include <set>

namespace kernelgen {
namespace {

std::optional<Tile> tileOf(const KernelSpec &kernel) {
  Tile tile;
  char times = 0;
  std::istringstream(kernel.tile) >> tile.m >> times >> tile.n >> times >>
      tile.k;
  constexpr std::string_view field = ",split=";
  if (size_t at = kernel.schedule.find(field); at != std::string::npos)
    std::istringstream(kernel.schedule.substr(at + field.size())) >> tile.split;
  return std::min({tile.m, tile.n, tile.k, tile.split}) > 0
             ? std::optional(tile)
             : std::nullopt;
}

/// Of that tensor, or the region that stands in for it; or none.
std::vector<int32_t> integersOf(const Dispatcher &dispatcher,
                                const CallSizes &sizes,
                                const Recorder &recorder,
                                const TensorSpec &tensor) {
  const std::string &name = tensor.name;
  std::vector<int32_t> values(
      arrayBytes(shapeOf(tensor, sizes), 1).value_or(0));
  std::span<std::byte> bytes = std::as_writable_bytes(std::span(values));
  const Plan &plan = dispatcher.choosePlan(sizes);
  size_t region =
      std::ranges::find(plan.workspace, name, &WorkspaceRegion::name) -
      plan.workspace.begin();
  if (isPresent(tensor, sizes) && !values.empty())
    recorder.readNamed(name, 0, bytes);
  else if (region < plan.workspace.size() && !values.empty())
    recorder.readNamed("workspace",
                       layOutWorkspace(plan, sizes).offsets[region], bytes);
  else
    return {};
  return values;
}

class WorkCounter {
public:
  WorkCounter(const Dispatcher &dispatcher,
              const std::optional<Problem> &problem,
              const CallContents &contents)
      : dispatcher(dispatcher), contents(contents),
        reference(problem ? problem->reference() : nullptr) {}

  PlannedCall count() const {
    PlannedCall call{&dispatcher.choosePlan(contents.sizes)};
    std::set<std::string> used;
    for (const Launch &launch : call.plan->launches) {
      Stage stage{&*std::ranges::find(dispatcher.target().kernels,
                                      launch.kernel, &KernelSpec::name)};
      for (size_t axis = 0; axis < stage.grid.size(); ++axis)
        stage.grid[axis] = evaluate(launch.grid[axis]);
      if (std::ranges::min(stage.grid) == 0)
        continue;
      std::set<std::string> tensors = passed(launch, Argument::Kind::Tensor);
      std::set<std::string> regions = passed(launch, Argument::Kind::Workspace);
      stage.work.bytes = bytesIn(tensors);
      for (const WorkspaceRegion &region : call.plan->workspace)
        if (regions.contains(region.name) || tensors.contains(region.name))
          stage.work.bytes += evaluate(region.bytes);
      // Release 0.1.0 sums the parts of a split product in a kernel of its own.
      if (std::optional<Tile> tile = tileOf(*stage.kernel);
          tile && reference &&
          launch.kernel.find("_finish") == std::string::npos)
        reference->addProducts(stage, *tile, contents);
      used.merge(tensors);
      call.work.flops += stage.work.flops;
      if (stage.work.flops > 0)
        call.work.operandBits = stage.work.operandBits;
      call.stages.push_back(stage);
    }
    call.work.bytes = bytesIn(used);
    return call;
  }

private:
  int64_t evaluate(const Expr &expression) const {
    return expression.evaluate(contents.sizes.list());
  }

  static std::set<std::string> passed(const Launch &launch,
                                      Argument::Kind kind) {
    std::set<std::string> names;
    for (const Argument &argument : launch.arguments)
      if (argument.kind == kind)
        names.insert(argument.name);
    return names;
  }

  double bytesIn(const std::set<std::string> &names) const {
    double total = 0;
    for (const TensorSpec &tensor : dispatcher.tensors()) {
      if (!names.contains(tensor.name) || !isPresent(tensor, contents.sizes))
        continue;
      double bytes = bytesOf(tensor.type);
      for (int64_t extent : shapeOf(tensor, contents.sizes))
        bytes *= extent;
      total += bytes * (reference ? reference->shareOf(tensor, contents) : 1);
    }
    return total;
  }

  const Dispatcher &dispatcher;
  const CallContents &contents;
  std::shared_ptr<Reference> reference;
};

} // namespace

CallContents readContents(const Dispatcher &dispatcher, const CallSizes &sizes,
                          const Recorder &recorder) {
  CallContents contents{sizes};
  for (const TensorSpec &tensor : dispatcher.tensors())
    if (tensor.type == DataType::I32 && tensor.role == TensorRole::Input)
      contents.indices[tensor.name] =
          integersOf(dispatcher, sizes, recorder, tensor);
  return contents;
}

PlannedCall planCall(const Dispatcher &dispatcher,
                     const std::optional<Problem> &problem,
                     const CallContents &contents) {
  return WorkCounter(dispatcher, problem, contents).count();
}

} // namespace kernelgen
