//===- AlignTrial.cpp - One sort against the reference --------------------===//

#include "kernelgen/Reference/Trials.h"

#include "TrialCall.h"

namespace kernelgen {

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
  AlignedSlots reference = plainAlign(problem, ids);
  judge("num_tokens_post_pad", {&reference.paddedTotal, 1});
  judge("expert_ids", reference.expertIds);
  judge("sorted_token_ids", reference.sortedIds);
  return verdict;
}

} // namespace kernelgen
