//===- Workload.cpp - Making and checking a timed call --------------------===//

#include "kernelgen/Measure/Workload.h"

#include "kernelgen/Support/Json.h"
#include "kernelgen/Support/Math.h"

#include <numeric>

namespace kernelgen {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

/// The host holds the inputs of a check, and its reference.
constexpr int64_t maxSlots = int64_t{1} << 26;
constexpr int64_t maxBatch = 1 << 16;

std::vector<int32_t> chooseExperts(int64_t experts, int64_t topK,
                                   const Workload &workload) {
  if (topK > experts || workload.size * topK > maxSlots)
    badInput("cannot route ", workload.size, " tokens to ", topK, " of ",
             experts, " experts; top-k is at most the experts, and there are ",
             "at most ", maxSlots, " slots");
  Random random(workload.seed);
  std::vector<int32_t> order(experts), ids;
  std::iota(order.begin(), order.end(), 0);
  for (int64_t token = 0; token < workload.size; ++token) {
    for (int64_t slot = 0; slot < topK; ++slot) {
      std::swap(order[slot], order[slot + random.below(experts - slot)]);
      ids.push_back(order[slot]);
    }
  }
  return ids;
}

/// Of the tensor of that name, or the region that stands in for it; or none.
std::vector<int32_t> integersOf(const Dispatcher &dispatcher,
                                const CallSizes &sizes,
                                const Recorder &recorder,
                                const std::string &name) {
  std::span<const TensorSpec> tensors = dispatcher.tensors();
  auto tensor = std::ranges::find(tensors, name, &TensorSpec::name);
  if (tensor == tensors.end() || tensor->type != DataType::I32)
    return {};
  std::vector<int32_t> values(
      arrayBytes(shapeOf(*tensor, sizes), 1).value_or(0));
  std::span<std::byte> bytes = std::as_writable_bytes(std::span(values));
  const Plan &plan = dispatcher.choosePlan(sizes);
  size_t region =
      std::ranges::find(plan.workspace, name, &WorkspaceRegion::name) -
      plan.workspace.begin();
  if (isPresent(*tensor, sizes) && !values.empty())
    recorder.readNamed(name, 0, bytes);
  else if (region < plan.workspace.size() && !values.empty())
    recorder.readNamed("workspace",
                       layOutWorkspace(plan, sizes).offsets[region], bytes);
  else
    return {};
  return values;
}

CallSizes bindSize(const Dispatcher &dispatcher, const std::string &name,
                   const Workload &workload) {
  if (workload.pack && !dispatcher.target().packings.empty())
    if (CallSizes packed = dispatcher.bindSizes(
            {{name, workload.size}, {std::string(packedName), 1}});
        dispatcher.findPlan(packed))
      return packed;
  return dispatcher.bindSizes({{name, workload.size}});
}

/// Or 0.
int64_t sizeNamed(const CallSizes &sizes, std::string_view name) {
  for (const NamedSize &size : sizes.shapeSizes())
    if (size.name == name)
      return size.value;
  return 0;
}

} // namespace

std::string kindOf(const Problem &problem) {
  return JsonField::parse(problemToJson(problem), "problem")["kind"].asString();
}

std::vector<int64_t> usualSizes(const Problem &problem) {
  if (std::holds_alternative<AttentionProblem>(problem))
    return {256, 1024, 4096};
  return {1, 16, 64, 256, 1024, 4096};
}

CallContents makeContents(const Dispatcher &dispatcher, const Problem &problem,
                          const Workload &workload) {
  int64_t size = workload.size;
  if (workload.batch != 1 && !std::holds_alternative<AttentionProblem>(problem))
    badInput("only attention has a batch; give ", kindOf(problem),
             " a larger size instead");
  return std::visit(
      Overloaded{
          [&](const MoeProblem &moe) -> CallContents {
            return {bindSize(dispatcher, "tokens", workload),
                    chooseExperts(moe.experts, moe.topK, workload)};
          },
          [&](const RouteProblem &) -> CallContents {
            return {dispatcher.bindSizes({{"tokens", size}})};
          },
          [&](const AlignProblem &align) -> CallContents {
            int64_t topK = std::min(workload.topK, align.experts);
            return {dispatcher.bindSizes({{"tokens", size}, {"topk", topK}}),
                    chooseExperts(align.experts, topK, workload)};
          },
          [&](const GemmProblem &) -> CallContents {
            return {bindSize(dispatcher, "m", workload)};
          },
          [&](const SoftmaxProblem &softmax) -> CallContents {
            return {sizesOf(dispatcher, softmax, SoftmaxCase{size})};
          },
          [&](const AttentionProblem &attention) -> CallContents {
            if (workload.batch < 1 || workload.batch > maxBatch)
              badInput("the batch is ", workload.batch,
                       "; it must be from 1 to ", maxBatch);
            AttentionCase given;
            given.sequences.assign(workload.batch, {size, size});
            return {sizesOf(dispatcher, attention, given), {}, given.sequences};
          }},
      problem);
}

CallContents readContents(const Dispatcher &dispatcher, const CallSizes &sizes,
                          const Recorder &recorder) {
  auto read = [&](const std::string &name) {
    return integersOf(dispatcher, sizes, recorder, name);
  };
  CallContents contents{sizes, read("topk_ids"), {}, read("expert_map")};
  if (sizeNamed(sizes, "seq_q") > 0)
    contents.sequences.assign(
        sizeNamed(sizes, "batch"),
        {sizeNamed(sizes, "seq_q"), sizeNamed(sizes, "seq_k")});
  // The kernel clamps the starts to the tensors.
  auto lengthOf = [&](std::span<const int32_t> starts, size_t index,
                      std::string_view total) {
    int64_t end = sizeNamed(sizes, total);
    int64_t first = std::clamp<int64_t>(starts[index], 0, end);
    return std::clamp<int64_t>(starts[index + 1], first, end) - first;
  };
  std::vector<int32_t> queries = read("cu_seqlens_q");
  std::vector<int32_t> keys = read("cu_seqlens_k");
  for (size_t i = 0; i + 1 < std::min(queries.size(), keys.size()); ++i)
    contents.sequences.push_back(
        {lengthOf(queries, i, "total_q"), lengthOf(keys, i, "total_k")});
  return contents;
}

Verdict checkContents(const Program &program, const Problem &problem,
                      const CallContents &contents, uint64_t seed) {
  Random random(seed);
  const CallSizes &sizes = contents.sizes;
  InvocationOptions options{.pack = sizes.isPacked()};
  return std::visit(
      Overloaded{[&](const MoeProblem &moe) {
                   return checkMoe(program, moe, contents.expertIds, random,
                                   options);
                 },
                 [&](const RouteProblem &route) {
                   return checkRoute(program, route, sizeNamed(sizes, "tokens"),
                                     random);
                 },
                 [&](const AlignProblem &align) {
                   return checkAlign(program, align, contents.expertIds,
                                     sizeNamed(sizes, "topk"));
                 },
                 [&](const GemmProblem &gemm) {
                   return checkGemm(program, gemm, sizeNamed(sizes, "m"),
                                    /*withBias=*/false, random, options);
                 },
                 [&](const SoftmaxProblem &softmax) {
                   return checkSoftmax(program, softmax,
                                       {sizeNamed(sizes, "rows")}, random);
                 },
                 [&](const AttentionProblem &attention) {
                   return checkAttention(program, attention,
                                         {contents.sequences}, random);
                 }},
      problem);
}

} // namespace kernelgen
