//===- Reference.cpp - The router against its plain version ---------------===//

#include "Reference.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {

namespace {

/// As for a softmax in f32.
constexpr double weightTolerance = 2e-5;

class RouteReference : public Reference {
public:
  using Reference::Reference;

  void verify(Verifier &v) const override {
    const auto &route = problem.as<RouteProblem>();
    // Several workgroups and a partial one, however many tokens share each.
    for (int64_t wanted : {route.experts > 512 ? 37 : 277, 1}) {
      Trial &trial = v.addTrial({}, "tokens", wanted, Verifier::maxCheapRows);
      trial.verdict =
          checkRoute(v.program, route, trial.sizes["tokens"], v.random,
                     wanted > 1 ? v.withGaps(trial) : v.optionsFor(trial));
    }
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    return checkRoute(program, problem.as<RouteProblem>(),
                      contents.size("tokens"), random);
  }
};

} // namespace

std::shared_ptr<Reference> RouteProblem::reference() const {
  return std::make_shared<RouteReference>(*this);
}

std::vector<float> randomRouterBias(const RouteProblem &problem,
                                    Random &random) {
  float step = problem.router.scoring != Scoring::Softmax
                   ? 0.05F
                   : 0.7F / problem.experts;
  std::vector<float> bias(problem.router.bias ? problem.experts : 0);
  for (float &value : bias)
    value = step * (random.below(9) - 5);
  return bias;
}

std::vector<float> clearLogits(const RouteProblem &problem, Row bias,
                               int64_t kind, Random &random) {
  enum Kind { Ordinary, Coarse, Equal, Far, Count };
  constexpr int patience = 8;
  float far = problem.router.scoring == Scoring::Softmax ? 100 : -12;
  std::vector<float> logits(problem.experts);
  for (int tries = 0;; ++tries) {
    int64_t chosen = tries < patience ? kind % Count : Ordinary;
    for (float &logit : logits) {
      logit = chosen == Equal ? 0.3F : random.between(-3, 3);
      if (chosen == Coarse)
        logit = std::floor(logit) + 0.3F;
      if (chosen == Far)
        logit += far;
    }
    if (plainRoute(problem, logits, bias).isClear)
      return logits;
  }
}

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
      call, {"topk_weights", DataType::F32, problem.topK, weightTolerance},
      [&](int64_t token) { return choices[sample.sourceOf[token]].weights; },
      verdict);
  return verdict;
}

} // namespace kernelgen
