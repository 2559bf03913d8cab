//===- Operation.cpp - Sorting picks by expert ----------------------------===//

#include "Operation.h"

namespace kernelgen {
namespace {

About about() {
  return {.name = "align",
          .summary = "Tokens' picks of experts, sorted by expert",
          .description = R"(
The sorting step of `moe` on its own, with vLLM's outputs. The caller zeroes nothing.
Picks are numbered along `topk_ids`, and padding holds their count.)",
          .size = "tokens",
          .kernels = "moe_align_",
          .examples = {"--experts 160 --block 16"},
          .extremes = {"--experts 1 --block 1", "--experts 4096 --block 16",
                       "--experts 3 --block 1024"},
          .mnemonic = "moe_align"};
}

Signature signature() {
  std::string length = "tokens * topk + (experts + 1) * (block - 1)";
  return {read("topk_ids", "i32", {"tokens", "topk"}),
          written("sorted_token_ids", "i32", {length},
                  "Picks by expert, ascending within each"),
          written("expert_ids", "i32", {"ceildiv(" + length + ", block)"},
                  "Each block's expert, then −1"),
          written("num_tokens_post_pad", "i32", {"1"},
                  "The picks and padding in use")};
}

} // namespace

const Declaration &declareAlign() {
  static const Declaration declared =
      declare<AlignProblem>(about(), signature());
  return declared;
}

} // namespace kernelgen
