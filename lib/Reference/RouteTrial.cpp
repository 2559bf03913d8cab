//===- RouteTrial.cpp - One routing against the reference -----------------===//

#include "TrialCall.h"
#include "kernelgen/Reference/Routing.h"

namespace kernelgen {

Verdict checkRoute(const Program &program, const RouteProblem &problem,
                   int64_t tokens, Random &random,
                   const InvocationOptions &options) {
  // Ranking costs the reference about as much as a product of this depth.
  constexpr int64_t flopsPerLogit = 4096;
  RowSample sample(tokens, flopsPerLogit * problem.experts, random);
  std::vector<float> bias = randomRouterBias(problem, random);
  std::vector<std::vector<float>> logits;
  std::vector<Choice> choices;
  for (int64_t row = 0; row < sample.distinct; ++row) {
    logits.push_back(clearLogits(problem, bias, row, random));
    choices.push_back(plainRoute(problem, logits.back(), bias));
  }

  Invocation call(program, program.dispatcher().bindSizes({{"tokens", tokens}}),
                  options);
  writeSample(call, "router_logits", DataType::F32, problem.experts, sample,
              logits);
  if (problem.router.bias)
    writeAll<float>(call, "router_bias", bias);
  checkBytes(call, "topk_weights", tokens * problem.topK * sizeof(float));

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  std::vector<int32_t> ids;
  for (int64_t row : sample.sourceOf)
    ids.insert(ids.end(), choices[row].ids.begin(), choices[row].ids.end());
  verdict.judgeIntegers("topk_ids", DataType::I32,
                        call.buffer("topk_ids").readAll<std::byte>(),
                        std::as_bytes(std::span(ids)));
  judgeRows(
      call, {"topk_weights", DataType::F32, problem.topK, toleranceOf(problem)},
      [&](int64_t token) { return choices[sample.sourceOf[token]].weights; },
      verdict);
  return verdict;
}

} // namespace kernelgen
