//===- Work.cpp - Counting the flops and bytes of a call ------------------===//

#include "kernelgen/Measure/Workload.h"
#include "kernelgen/Reference/Routing.h"
#include "kernelgen/Support/Math.h"

#include <set>

namespace kernelgen {
namespace {

struct Tile {
  int64_t m = 0, n = 0, k = 0;
  /// Workgroups that share its K.
  int64_t split = 1;
};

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

bool isNamed(const Stage &stage, std::string_view stem) {
  return stage.kernel->name.find(stem) != std::string::npos;
}

/// The widths of a product's activations and weights.
struct OperandBits {
  int rows = 16, columns = 16;
};

OperandBits bitsOf(Format format) {
  auto widthOf = [](const OperandFormat &side) -> int {
    return side.isQuantised() ? 8 / packingOf(side.coding) : 16;
  };
  return {widthOf(specOf(format).activations), widthOf(specOf(format).weights)};
}

/// The slots of each expert that this rank holds, by its place in the weights.
ExpertLoads loadsOf(const MoeProblem &moe, const CallContents &contents) {
  ExpertLoads all = countLoads(contents.expertIds, moe.experts), held;
  for (int64_t shared = 0; shared < moe.sharedExperts; ++shared)
    all[moe.experts + shared] = std::ssize(contents.expertIds) / moe.topK;
  for (auto [expert, load] : all)
    if (int64_t place = expert < std::ssize(contents.expertMap)
                            ? contents.expertMap[expert]
                            : expert;
        place >= 0 && place < moe.heldExperts())
      held[place] += load;
  return held;
}

/// Adds the product of [rows, depth] and [columns, depth].
void addProduct(Stage &stage, Tile tile, OperandBits bits, int64_t rows,
                int64_t columns, int64_t depth) {
  stage.work.operandBits = std::max(bits.rows, bits.columns);
  int64_t tiles = divideUp(rows, tile.m) * divideUp(columns, tile.n);
  double steps = static_cast<double>(tiles) * roundUp(depth, tile.k);
  stage.work.flops += 2.0 * rows * columns * depth;
  stage.tiled.tiles += tiles * tile.split;
  stage.tiled.flops += 2 * steps * tile.m * tile.n;
  stage.tiled.operandBytes +=
      steps * (tile.m * bits.rows + tile.n * bits.columns) / 8;
}

void addSequence(Stage &stage, Tile tile, const AttentionProblem &problem,
                 SequenceLengths lengths) {
  // The keys that a query sees, from `low` up to but not including `high`.
  auto seenBy = [&](int64_t query) -> Interval {
    if (!problem.causal)
      return {0, lengths.keys};
    int64_t end =
        std::max<int64_t>(query + 1 + lengths.keys - lengths.queries, 0);
    return {problem.window ? std::max<int64_t>(end - problem.window, 0) : 0,
            end};
  };
  for (int64_t query = 0; query < lengths.queries; ++query)
    stage.work.flops += 2.0 * problem.heads *
                        (problem.headDim + problem.valueDim) *
                        (seenBy(query).high - seenBy(query).low);

  int64_t parts = problem.heads * divideUp(problem.valueDim, tile.k);
  for (int64_t first = 0; first < lengths.queries; first += tile.m) {
    int64_t last = std::min(first + tile.m, lengths.queries) - 1;
    int64_t keys = tile.n * (divideUp(seenBy(last).high, tile.n) -
                             seenBy(first).low / tile.n);
    double elements =
        static_cast<double>(keys) * parts * (problem.headDim + tile.k);
    stage.tiled.tiles += parts;
    stage.tiled.flops += 2 * elements * tile.m;
    stage.tiled.operandBytes += elements * bytesOf(problem.type);
  }
}

class WorkCounter {
public:
  WorkCounter(const Dispatcher &dispatcher,
              const std::optional<Problem> &problem,
              const CallContents &contents)
      : dispatcher(dispatcher), contents(contents),
        moe(problem ? std::get_if<MoeProblem>(&*problem) : nullptr),
        gemm(problem ? std::get_if<GemmProblem>(&*problem) : nullptr),
        attention(problem ? std::get_if<AttentionProblem>(&*problem)
                          : nullptr) {
    if (moe)
      loads = loadsOf(*moe, contents);
  }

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
      if (std::optional<Tile> tile = tileOf(*stage.kernel))
        addProducts(stage, *tile);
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
      if (moe && tensor.shape.size() > 1 &&
          tensor.shape.front().asConstant() == moe->heldExperts())
        bytes = bytes / moe->heldExperts() * loads.size();
      total += bytes;
    }
    return total;
  }

  void addProducts(Stage &stage, Tile tile) const {
    // It only sums the parts of a product whose K was split.
    if (isNamed(stage, "_finish"))
      return;
    if (gemm && isNamed(stage, "gemm"))
      addProduct(stage, tile,
                 bitsOf(gemm->isInteger() ? Format::Int8 : Format::Plain),
                 evaluate(Expr::named("m")), gemm->n, gemm->k);
    for (const auto &[expert, load] : loads) {
      if (isNamed(stage, "moe_stage1"))
        addProduct(stage, tile, bitsOf(moe->format), load, 2 * moe->inter,
                   moe->hidden);
      if (isNamed(stage, "moe_stage2"))
        addProduct(stage, tile, bitsOf(moe->format), load, moe->hidden,
                   moe->inter);
    }
    if (attention)
      for (SequenceLengths lengths : contents.sequences)
        addSequence(stage, tile, *attention, lengths);
  }

  const Dispatcher &dispatcher;
  const CallContents &contents;
  const MoeProblem *moe;
  const GemmProblem *gemm;
  const AttentionProblem *attention;
  ExpertLoads loads;
};

} // namespace

PlannedCall planCall(const Dispatcher &dispatcher,
                     const std::optional<Problem> &problem,
                     const CallContents &contents) {
  return WorkCounter(dispatcher, problem, contents).count();
}

} // namespace kernelgen
