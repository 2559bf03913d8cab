//===- Trial.cpp - One MoE layer against the reference --------------------===//

#include "Reference.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// A weight on the input is part of the reference's work, so there are few.
constexpr int64_t inputWeights = 3;

struct Routing {
  RowSample sample;
  std::vector<int32_t> ids;
  std::vector<float> weights;
  /// If the layer is to find the above itself: logits for each distinct row.
  std::optional<std::vector<std::vector<float>>> logits;
  std::vector<float> bias;
};

double sumErrorOf(const Program &program, const MoeProblem &problem) {
  bool truncates = hasShortFp8Sums(program) &&
                   specOf(problem.format).activations.coding == Coding::E4M3;
  return truncates ? 0x1p-10 : usualSumError;
}

int64_t flopsPerPick(const MoeProblem &problem) {
  return 6 * problem.hidden * problem.inter;
}

void writeRouting(Invocation &call, const MoeProblem &problem,
                  const Routing &routing) {
  if (!routing.logits) {
    writeAll<int32_t>(call, "topk_ids", routing.ids);
    writeAll<float>(call, "topk_weights", routing.weights);
    return;
  }
  writeSample(call, "router_logits", DataType::F32, problem.experts,
              routing.sample, *routing.logits);
  if (problem.router.bias)
    writeAll<float>(call, "router_bias", routing.bias);
}

Verdict check(const Program &program, const MoeProblem &problem,
              const Routing &routing, Random &random,
              InvocationOptions options) {
  DataType type = problem.type;
  int64_t hidden = problem.hidden, inter = problem.inter,
          held = problem.heldExperts();
  int64_t tokens = std::ssize(routing.sample.sourceOf);
  // Stage 1's sums lie where the activation bends, or where it is clamped, and
  // the outputs lie near 1.
  double spread =
      std::clamp((problem.swigluLimit + problem.bounds.clamp) / 2, 1.0, 8.0);
  const FormatSpec &format = specOf(problem.format);
  auto x = unevenRows(type, routing.sample.distinct, hidden, random);
  int64_t w1Rows = problem.matrices() * inter;
  RandomWeights w1(format, type, held * w1Rows, hidden,
                   spread / std::sqrt(hidden), random,
                   held * problem.matrices());
  RandomWeights w2(format, type, held * hidden, inter,
                   2 / (spread * spread * std::sqrt(inter)), random, held);
  RandomMatrix w1Bias(type, held, w1Rows, spread / 2, random);
  RandomMatrix w2Bias(type, held, hidden, 0.5, random);
  std::vector<int32_t> map;
  if (problem.localExperts)
    map = randomExpertMap(problem, countLoads(routing.ids, problem.experts),
                          random);
  std::vector<float> sharedLogits(problem.sharedGate ? tokens : 0),
      sharedWeights;
  for (float &logit : sharedLogits) {
    logit = random.below(inputWeights) - 1.25F;
    sharedWeights.push_back(1 / (1 + std::exp(-logit)));
  }
  PlainMoe reference(problem, {[&](int64_t row) { return Row(x[row]); },
                               w1.rows(),
                               w2.rows(),
                               routing.sample.sourceOf,
                               routing.ids,
                               routing.weights,
                               w1Bias.rows(),
                               w2Bias.rows(),
                               map,
                               sumErrorOf(program, problem),
                               {w1.staticScale(), w2.staticScale()},
                               sharedWeights});

  std::vector<int64_t> inUse = reference.expertsInUse();
  options.slicesInUse.emplace(inUse.begin(), inUse.end());
  Invocation call(program,
                  program.dispatcher().bindSizes(
                      {{"tokens", tokens},
                       {"has_router_logits", routing.logits.has_value()}}),
                  options);
  writeSample(call, "x", type, hidden, routing.sample, x);
  checkBytes(call, "out", call.buffer("x").bytes());
  writeRouting(call, problem, routing);
  for (int64_t place : inUse) {
    w1.upload(call, "w1", place * w1Rows, w1Rows);
    w2.upload(call, "w2", place * hidden, hidden);
    if (!problem.biases)
      continue;
    checkBytes(call, "w1_bias", held * w1Rows * bytesOf(type));
    checkBytes(call, "w2_bias", held * hidden * bytesOf(type));
    w1Bias.upload(call.buffer("w1_bias"), place, 1);
    w2Bias.upload(call.buffer("w2_bias"), place, 1);
  }
  if (problem.localExperts)
    writeAll<int32_t>(call, "expert_map", map);
  if (problem.sharedGate)
    writeAll<float>(call, "shared_logits", sharedLogits);

  Verdict verdict;
  if (runCall(call, verdict))
    judgeRows(
        call,
        {"out", type, hidden, toleranceOf(problem), 0,
         [&](int64_t token) { return reference.doubt(token); }},
        [&](int64_t token) { return reference.row(token); }, verdict);
  return verdict;
}

} // namespace

double toleranceOf(const MoeProblem &problem) {
  double growth = problem.combine == Combine::Atomic
                      ? std::sqrt(problem.picksPerToken() / 4.0)
                      : 1;
  return toleranceOf(problem.type) * std::max(growth, 1.0);
}

std::vector<int32_t> randomExpertMap(const MoeProblem &problem,
                                     const ExpertLoads &loads, Random &random) {
  std::vector<int32_t> wanted;
  for (const auto &[expert, load] : loads)
    wanted.insert(wanted.begin(), expert);
  if (wanted.size() > 2)
    wanted.erase(wanted.begin() + 1);
  for (int64_t shared = 0; shared < problem.sharedExperts; ++shared)
    if (random.below(4) != 0)
      wanted.insert(wanted.begin() + !wanted.empty(), problem.experts + shared);

  std::vector<int32_t> map(problem.experts + problem.sharedExperts);
  for (int32_t &place : map)
    place = invalidId(problem.localExperts, random);
  std::vector<int32_t> places = endsFirst(problem.localExperts, random);
  for (size_t index = 0; index < std::min(wanted.size(), places.size());
       ++index)
    map[wanted[index]] = places[index];
  return map;
}

Verdict checkMoe(const Program &program, const MoeProblem &problem,
                 std::span<const int32_t> ids, Random &random,
                 const InvocationOptions &options) {
  int64_t inputs = std::ssize(countLoads(ids, problem.experts)) *
                       (problem.weightOnInput ? inputWeights : 1) +
                   problem.sharedExperts;
  Routing routing{
      {std::ssize(ids) / problem.topK, flopsPerPick(problem) * inputs, random},
      {ids.begin(), ids.end()},
      std::vector<float>(ids.size())};
  // No weight is so small that losing its pick could pass.
  for (float &weight : routing.weights)
    weight = problem.weightOnInput ? 0.45F + 0.2F * random.below(inputWeights)
                                   : random.between(0.25, 0.75);
  return check(program, problem, routing, random, options);
}

Verdict checkRoutedMoe(const Program &program, const MoeProblem &problem,
                       int64_t tokens, int64_t maxInUse, Random &random,
                       const InvocationOptions &options) {
  RouteProblem route{problem.experts, problem.topK, problem.router};
  Routing routing{
      {tokens, flopsPerPick(problem) * problem.picksPerToken(), random}};
  routing.bias = randomRouterBias(route, random);
  std::vector<std::vector<float>> &logits = routing.logits.emplace();
  std::vector<Choice> choices;
  std::set<int32_t> inUse;
  while (std::ssize(logits) < routing.sample.distinct) {
    std::vector<float> row = clearLogits(route, routing.bias, 0, random);
    // A row moves towards the first until it brings no expert too many.
    for (;;) {
      Choice choice = plainRoute(route, row, routing.bias);
      std::set<int32_t> joined = inUse;
      joined.insert(choice.ids.begin(), choice.ids.end());
      if (choice.isClear &&
          std::ssize(joined) <= std::max(maxInUse, problem.topK)) {
        inUse = std::move(joined);
        choices.push_back(std::move(choice));
        break;
      }
      std::ranges::transform(
          logits.front(), row, row.begin(),
          [](float first, float own) { return first + (own - first) * 0.4F; });
    }
    logits.push_back(std::move(row));
  }
  for (int64_t row : routing.sample.sourceOf) {
    std::ranges::copy(choices[row].ids, std::back_inserter(routing.ids));
    std::ranges::copy(choices[row].weights,
                      std::back_inserter(routing.weights));
  }
  return check(program, problem, routing, random, options);
}

} // namespace kernelgen
