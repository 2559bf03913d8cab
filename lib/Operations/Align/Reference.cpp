//===- Reference.cpp - Sorting against its plain version ------------------===//

#include "Reference.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {

namespace {

class AlignReference : public Reference {
public:
  explicit AlignReference(const AlignProblem &align)
      : Reference(align), align(align) {}

  void verify(Verifier &v) const override {
    auto run = [&](int64_t topK, int64_t wantedTokens, auto makeIds) {
      Trial &trial = v.addTrial({{"topk", topK}}, "tokens", wantedTokens,
                                Verifier::maxCheapRows);
      std::vector<int32_t> ids = makeIds(trial.sizes["tokens"]);
      trial.coverage = coverageOfIds(ids, align.experts, align.block);
      trial.verdict =
          checkAlign(v.program, align, ids, topK, v.optionsFor(trial));
    };
    // One run reaches every expert, one is long enough for the kernel's widest
    // loads, and one meets each edge of a block.
    int64_t wide = std::min<int64_t>(8, v.limitOf("topk"));
    for (int64_t wanted : {align.experts + 333, int64_t{2100}})
      run(wide, wanted, [&](int64_t tokens) {
        return randomIds(align.experts, tokens * wide, v.random);
      });
    int64_t odd = std::min<int64_t>(3, wide);
    ExpertLoads loads =
        loadsAroundTile(align.experts, std::max<int64_t>(align.experts - 1, 1),
                        align.block, INT64_MAX, v.random);
    run(odd, tokensFor(loads, odd), [&](int64_t tokens) {
      return scatterLoads(loads, align.experts, tokens, odd, v.random);
    });
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &) const override {
    return checkAlign(program, align, contents.indicesOf("topk_ids"),
                      contents.size("topk"));
  }

  CallContents contentsOf(const Dispatcher &dispatcher,
                          const Workload &workload) const override {
    checkNoBatch(workload);
    int64_t topK = std::min(workload.topK, align.experts);
    return {dispatcher.bindSizes({{"tokens", workload.size}, {"topk", topK}}),
            {{"topk_ids", idsFor(workload, align.experts, topK)}}};
  }

  std::optional<Coverage> coverageOf(const CallContents &contents,
                                     int64_t) const override {
    return coverageOfIds(contents.indicesOf("topk_ids"), align.experts,
                         align.block);
  }

private:
  AlignProblem align;
};

} // namespace

std::shared_ptr<Reference> AlignProblem::reference() const {
  return std::make_shared<AlignReference>(*this);
}

AlignedPicks plainAlign(const AlignProblem &problem,
                        std::span<const int32_t> ids) {
  auto padding = static_cast<int32_t>(ids.size());
  std::vector<std::vector<int32_t>> picksByExpert(problem.experts);
  for (int32_t pick = 0; pick < padding; ++pick)
    if (ids[pick] >= 0 && ids[pick] < problem.experts)
      picksByExpert[ids[pick]].push_back(pick);

  AlignedPicks aligned;
  for (int32_t expert = 0; expert < problem.experts; ++expert) {
    const std::vector<int32_t> &picks = picksByExpert[expert];
    aligned.sortedIds.insert(aligned.sortedIds.end(), picks.begin(),
                             picks.end());
    aligned.paddedTotal = roundUp(std::ssize(aligned.sortedIds), problem.block);
    aligned.sortedIds.resize(aligned.paddedTotal, padding);
    aligned.expertIds.resize(aligned.paddedTotal / problem.block, expert);
  }
  int64_t length = padding + (problem.experts + 1) * (problem.block - 1);
  aligned.sortedIds.resize(length, padding);
  aligned.expertIds.resize(divideUp(length, problem.block), -1);
  return aligned;
}

Verdict checkAlign(const Program &program, const AlignProblem &problem,
                   std::span<const int32_t> ids, int64_t topK,
                   const InvocationOptions &options) {
  Sizes sizes{{"tokens", std::ssize(ids) / topK}, {"topk", topK}};
  Invocation call(program, program.dispatcher().bindSizes(sizes), options);
  writeAll(call, "topk_ids", ids);

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  auto judge = [&](std::string_view name, std::span<const int32_t> expected) {
    verdict.judgeIntegers(name, DataType::I32,
                          call.buffer(name).readAll<std::byte>(),
                          std::as_bytes(expected));
  };
  AlignedPicks reference = plainAlign(problem, ids);
  judge("num_tokens_post_pad", {&reference.paddedTotal, 1});
  judge("expert_ids", reference.expertIds);
  judge("sorted_token_ids", reference.sortedIds);
  return verdict;
}

} // namespace kernelgen
