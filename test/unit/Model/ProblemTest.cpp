//===- ProblemTest.cpp - Tests of problems and their limits ---------------===//

#include "Helpers/Helpers.h"
#include "Operations/Align/Operation.h"
#include "Operations/Gemm/Operation.h"
#include "Operations/Moe/Operation.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Support/Error.h"

#include <cmath>

using namespace kernelgen;
using testing::HasSubstr;

namespace {

constexpr DataType bf16 = DataType::BF16;

std::string faultOf(const Problem &problem) {
  try {
    problem.check();
  } catch (const Error &error) {
    return error.what();
  }
  return "none";
}

std::string jsonOf(const Problem &problem) { return problem.toJson(); }

TEST(Problem, AcceptsTheLimits) {
  EXPECT_EQ(faultOf(MoeProblem{bf16, 8, 8, 1, 1}), "none");
  EXPECT_EQ(faultOf(MoeProblem{DataType::F16, 32768, 16376, 4096, 32}), "none");
  EXPECT_EQ(faultOf(AlignProblem{4096, 1024}), "none");
  EXPECT_EQ(faultOf(AlignProblem{1, 7}), "none");
  EXPECT_EQ(faultOf(GemmProblem{bf16, 1, 8}), "none");
  EXPECT_EQ(faultOf(GemmProblem{bf16, 1 << 30, 1 << 20}), "none");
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
              HasSubstr("bf16, fp16 or i8"));
}

TEST(Problem, RefusesLayersThatContradictThemselves) {
  auto faultWith = [](auto change) {
    MoeProblem moe{bf16, 256, 96, 8, 4};
    change(moe);
    return faultOf(moe);
  };
#define EXPECT_FAULT(change, text)                                             \
  EXPECT_THAT(faultWith([](MoeProblem &moe) { change; }), HasSubstr(text))
  EXPECT_FAULT(moe.format = Format::Mxfp4, "none");
  EXPECT_FAULT(moe.format = Format::Fp8Block, "inter is 96, which splits");
  EXPECT_FAULT((moe.format = Format::Int4, moe.hidden = 40), "hidden is 40");
  EXPECT_FAULT((moe.format = Format::Int8, moe.hidden = 1 << 17), "overflow");
  EXPECT_FAULT(
      (moe.format = Format::Fp8Block, moe.inter = 128, moe.interleaved = true),
      "interleaved");
  EXPECT_FAULT(moe.router.groups = 3, "groups is 3");
  EXPECT_FAULT(moe.router.groups = 0, "groups is 0");
  EXPECT_FAULT(moe.router.groups = 4, "leaves 2 experts");
  EXPECT_FAULT(moe.router.topGroups = 2, "top-groups is 2");
  EXPECT_FAULT((moe.router = {.bias = true, .groups = 8, .topGroups = 4}),
               "at least two");
  EXPECT_FAULT((moe.experts = 64, moe.router = {.groups = 64, .topGroups = 33}),
               "from 1 to 32");
  EXPECT_FAULT(moe.router.scale = NAN, "route-scale");
  EXPECT_FAULT(moe.sharedExperts = 29, "shared-experts is 29");
  EXPECT_FAULT(moe.sharedExperts = INT64_MAX, "shared-experts");
  EXPECT_FAULT(moe.localExperts = 9, "local-experts is 9");
  EXPECT_FAULT(moe.swigluLimit = -1, "swiglu-limit is -1");
  EXPECT_FAULT((moe.swigluLimit = 7, moe.activation = Activation::Gelu),
               "must be silu");
#undef EXPECT_FAULT
}

TEST(Problem, RefusesIntegerProductsThatCannotBeExact) {
  constexpr int64_t maxIntegerDepth = 131064;
  auto layer = [](int64_t k, int64_t rotation) {
    return faultOf(GemmProblem{DataType::I8, 1, k, bf16, false, bf16,
                               InputActivation::None, rotation});
  };
  EXPECT_EQ(layer(maxIntegerDepth, 0), "none");
  EXPECT_THAT(layer(maxIntegerDepth + 8, 0), HasSubstr("overflow int32"));
  EXPECT_THAT(layer(64, 32), HasSubstr("16, 64 or 256"));
  EXPECT_THAT(layer(320, 256), HasSubstr("k is 320"));
  EXPECT_THAT(faultOf(GemmProblem{bf16, 8, 8, bf16, true}),
              HasSubstr("needs --dtype int8"));
  EXPECT_THAT(faultOf(GemmProblem{DataType::I8, 8, 8, DataType::I32}),
              HasSubstr("out-dtype is 'i32'"));
}

TEST(Problem, ReadsBackItsJson) {
  std::string moe = jsonOf(MoeProblem{DataType::F16, 16, 24, 5, 3,
                                      Activation::GeluTanh, Combine::Atomic});
  EXPECT_THAT(moe, HasSubstr(R"("activation":"gelu_tanh",)"));
  std::string variant =
      jsonOf(MoeProblem{bf16,
                        64,
                        32,
                        8,
                        2,
                        Activation::Silu,
                        Combine::Reduce,
                        Format::Mxfp4A8,
                        {Scoring::Sigmoid, false, true, 4, 3, 2.827},
                        true,
                        true,
                        7,
                        true,
                        1,
                        5});
  std::string layer =
      jsonOf(GemmProblem{DataType::I8, 3, 64, DataType::F32, true,
                         DataType::F16, InputActivation::Swiglu, 16});
  for (const std::string &text :
       {moe, variant, layer, jsonOf(AlignProblem{7, 9}),
        jsonOf(RouteProblem{8, 2, {.scale = 0.1}}),
        jsonOf(GemmProblem{bf16, 3, 40})})
    EXPECT_EQ(jsonOf(problemFromJson(text)), text);

  EXPECT_REFUSED(problemFromJson(replaced(moe, "gelu_tanh", "relu")),
                 "act is 'relu'", "silu, gelu, gelu_tanh, relu2 or situ");
  EXPECT_REFUSED(problemFromJson(replaced(moe, "moe", "conv")), "operation",
                 "conv");
  EXPECT_REFUSED(problemFromJson(replaced(moe, ":24", ":25")), "inter is 25");
}

} // namespace
