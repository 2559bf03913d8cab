//===- ProblemTest.cpp - Tests of problems and their limits ---------------===//

#include "kernelgen/Model/Problem.h"

#include "Helpers/Helpers.h"

using namespace kernelgen;
using testing::HasSubstr;

namespace {

constexpr DataType bf16 = DataType::BF16;

std::string faultOf(const Problem &problem) {
  return findFault(problem).value_or("none");
}

TEST(Problem, AcceptsTheLimits) {
  EXPECT_EQ(faultOf(MoeProblem{bf16, 8, 8, 1, 1}), "none");
  EXPECT_EQ(faultOf(MoeProblem{DataType::F16, 32768, 16376, 4096, 32}), "none");
  EXPECT_EQ(faultOf(AlignProblem{4096, 1024}), "none");
  EXPECT_EQ(faultOf(AlignProblem{1, 7}), "none");
  EXPECT_EQ(faultOf(GemmProblem{bf16, 1, 8}), "none");
  EXPECT_EQ(faultOf(GemmProblem{bf16, 1 << 30, 1 << 20}), "none");
}

TEST(Problem, NamesEachSizeThatIsOutOfRange) {
  for (int64_t bad : {int64_t{0}, int64_t{-1}, int64_t{-8}, int64_t{1} << 31,
                      INT64_MAX, INT64_MIN}) {
    std::string is = " is " + std::to_string(bad) + "; it must be";
    EXPECT_THAT(faultOf(MoeProblem{bf16, bad, 8, 4, 2}),
                HasSubstr("hidden" + is));
    EXPECT_THAT(faultOf(MoeProblem{bf16, 8, bad, 4, 2}),
                HasSubstr("inter" + is));
    EXPECT_THAT(faultOf(MoeProblem{bf16, 8, 8, bad, 2}),
                HasSubstr("experts" + is));
    EXPECT_THAT(faultOf(MoeProblem{bf16, 8, 8, 4, bad}),
                HasSubstr("topk" + is));
    EXPECT_THAT(faultOf(AlignProblem{bad, 4}), HasSubstr("experts" + is));
    EXPECT_THAT(faultOf(AlignProblem{4, bad}), HasSubstr("block" + is));
    EXPECT_THAT(faultOf(GemmProblem{bf16, bad, 8}), HasSubstr("n" + is));
    EXPECT_THAT(faultOf(GemmProblem{bf16, 8, bad}), HasSubstr("k" + is));
  }
}

TEST(Problem, NamesWhatIsAllowed) {
  EXPECT_THAT(faultOf(MoeProblem{bf16, 100, 8, 4, 2}),
              HasSubstr("multiple of 8"));
  EXPECT_THAT(faultOf(MoeProblem{bf16, 8, 8, 4, 5}),
              HasSubstr("number of experts, 4"));
  EXPECT_THAT(faultOf(MoeProblem{bf16, 8, 8, 64, 33}),
              HasSubstr("from 1 to 32"));
  EXPECT_THAT(faultOf(MoeProblem{bf16, 32768, 16384, 4, 2}),
              HasSubstr("under 2 GiB"));
  EXPECT_THAT(faultOf(GemmProblem{DataType::F32, 8, 8}),
              HasSubstr("bf16 or fp16"));
}

TEST(Problem, ReadsBackItsJson) {
  std::string moe = problemToJson(MoeProblem{
      DataType::F16, 16, 24, 5, 3, Activation::GeluTanh, Combine::Atomic});
  EXPECT_EQ(moe,
            R"({"activation":"gelu_tanh","combine":"atomic","dtype":"fp16",)"
            R"("experts":5,"hidden":16,"inter":24,"kind":"moe","topk":3})");
  for (const std::string &text : {moe, problemToJson(AlignProblem{7, 9}),
                                  problemToJson(GemmProblem{bf16, 3, 40})})
    EXPECT_EQ(problemToJson(problemFromJson(text)), text);

  EXPECT_REFUSED(problemFromJson(replaced(moe, "gelu_tanh", "relu")),
                 "activation", "silu, gelu, gelu_tanh");
  EXPECT_REFUSED(problemFromJson(replaced(moe, "moe", "conv")), "kind", "conv");
  EXPECT_REFUSED(problemFromJson(replaced(moe, ":24", ":25")), "inter is 25");
}

} // namespace
