//===- Workload.cpp - Making and checking a timed call --------------------===//

#include "kernelgen/Measure/Workload.h"

#include "kernelgen/Support/Json.h"

#include <cstring>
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

std::vector<int32_t> integersOf(const TensorFile &file, std::string_view name) {
  auto found = file.tensors().find(name);
  if (found == file.tensors().end() || found->second.data.empty())
    return {};
  std::span<const std::byte> data = found->second.data;
  std::vector<int32_t> values(data.size() / sizeof(int32_t));
  std::memcpy(values.data(), data.data(), values.size() * sizeof(int32_t));
  return values;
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
  return std::visit(
      Overloaded{
          [&](const MoeProblem &moe) -> CallContents {
            return {dispatcher.bindSizes({{"tokens", size}}),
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
            return {dispatcher.bindSizes({{"m", size}})};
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

CallContents readContents(const CallSizes &sizes, const TensorFile &inputs) {
  CallContents contents{sizes, integersOf(inputs, "topk_ids")};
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
  std::vector<int32_t> queries = integersOf(inputs, "cu_seqlens_q");
  std::vector<int32_t> keys = integersOf(inputs, "cu_seqlens_k");
  for (size_t i = 0; i + 1 < std::min(queries.size(), keys.size()); ++i)
    contents.sequences.push_back(
        {lengthOf(queries, i, "total_q"), lengthOf(keys, i, "total_k")});
  return contents;
}

Verdict checkContents(const Program &program, const Problem &problem,
                      const CallContents &contents, uint64_t seed) {
  Random random(seed);
  const CallSizes &sizes = contents.sizes;
  return std::visit(
      Overloaded{[&](const MoeProblem &moe) {
                   return checkMoe(program, moe, contents.expertIds, random);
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
                                    /*withBias=*/false, random);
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
