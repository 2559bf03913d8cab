//===- PlainKernelsTest.cpp - The reference, by hand ----------------------===//

#include "Operations/Attention/Reference.h"
#include "Operations/Gemm/Reference.h"
#include "Operations/Moe/Reference.h"

#include <cmath>
#include <gmock/gmock.h>

using namespace kernelgen;
using testing::ElementsAre;

namespace {

RowSource rowsOf(std::vector<std::vector<float>> rows) {
  return
      [rows = std::move(rows)](int64_t index) { return Row(rows.at(index)); };
}

TEST(PlainKernels, Activations) {
  EXPECT_NEAR(activate(Activation::Silu, 1), 0.7310586, 1e-6);
  EXPECT_NEAR(activate(Activation::Gelu, 1), 0.8413447, 1e-6);
  EXPECT_NEAR(activate(Activation::GeluTanh, 1), 0.8411920, 1e-6);
  EXPECT_EQ(activate(Activation::Silu, -1000), 0);
}

TEST(PlainKernels, MoeRoundsAfterEachStageAndSkipsInvalidIds) {
  // Silu leaves a gate of 32 as it is. bf16 rounds 32 * 257 to 32 * 256 in
  // stage 1, and 8192 * 257 / 256 to 8192 in stage 2.
  std::vector<int64_t> rowOfToken{0, 0};
  std::vector<int32_t> ids{1, 0, 2, -1};
  std::vector<float> weights{1, 0.5, 1, 1};
  PlainMoe moe({.hidden = 2, .inter = 1, .experts = 2, .topK = 2},
               {rowsOf({{1, 2}}), rowsOf({{32, 0}, {0, 1}, {0, 16}, {255, 1}}),
                rowsOf({{1}, {-1}, {3}, {257.0 / 256}}), rowOfToken, ids,
                weights});
  EXPECT_THAT(moe.row(0), ElementsAre(3 * 8192 + 32, 8192 - 32));
  EXPECT_THAT(moe.row(1), ElementsAre(0, 0));
}

TEST(PlainKernels, CodesMeanWhatTheirStandardsSay) {
  EXPECT_EQ(decodeCode(Coding::E4M3, 0x38), 1);
  EXPECT_EQ(decodeCode(Coding::E4M3, 0x01), 0x1p-9);
  EXPECT_EQ(decodeCode(Coding::E4M3, 0xfe), -448);
  EXPECT_TRUE(std::isnan(decodeCode(Coding::E4M3, 0x7f)));
  EXPECT_EQ(decodeCode(Coding::E4M3Fnuz, 0x01), 0x1p-10);
  EXPECT_EQ(decodeCode(Coding::E4M3Fnuz, 0xff), -240);
  EXPECT_TRUE(std::isnan(decodeCode(Coding::E4M3Fnuz, 0x80)));
  std::vector<float> fp4;
  for (uint8_t bits = 8; bits < 16; ++bits)
    fp4.push_back(-decodeCode(Coding::E2M1, bits));
  EXPECT_THAT(fp4, ElementsAre(0, 0.5, 1, 1.5, 2, 3, 4, 6));
  EXPECT_EQ(decodeCode(Coding::I4, 0), -8);
  EXPECT_EQ(decodePower(0), 0x1p-127);
}

TEST(PlainKernels, QuantisingRoundsToEvenAndNeverClips) {
  QuantisedRow fp4 =
      quantise({Coding::E2M1, Scaling::Power, 3},
               std::array<float, 9>{6, 2.5, -0.75, 6.5, 3.5, 0.5, 0, 0, 0});
  EXPECT_THAT(fp4.scales, ElementsAre(1, 2, 0x1p-127));
  EXPECT_THAT(fp4.codes, ElementsAre(6, 2, -1, 3, 2, 0, 0, 0, 0));
  OperandFormat int8{Coding::I8, Scaling::Row};
  EXPECT_THAT(quantise(int8, std::array<float, 3>{-254, 5, 7}).codes,
              ElementsAre(-127, 2, 4));
  EXPECT_THAT(quantise(int8, std::array{0.0F}).scales, ElementsAre(leastScale));
  EXPECT_TRUE(std::isnan(quantise(int8, std::array{1.0F, INFINITY}).scales[0]));
}

TEST(PlainKernels, OnlyACodeOnABoundaryIsInDoubt) {
  EXPECT_THAT(doubtsOf({Coding::E2M1, Scaling::Power, 3},
                       {{5.5, 2.5, 2.4}, {0.01, 0.01, 0.01}}),
              ElementsAre(0, 1, 0));
}

TEST(PlainKernels, RotationIsNotSylvesters) {
  std::vector<float> x(16);
  x[1] = 4;
  EXPECT_THAT(
      plainLinearInput({.rotation = 16}, x).values,
      ElementsAre(1, 1, -1, 1, 1, 1, -1, 1, 1, 1, -1, 1, -1, -1, 1, -1));
}

TEST(PlainKernels, RoutingDropsGroupsAndKnowsANearTie) {
  RouteProblem route{4, 2, {Scoring::Sigmoid, true, true, 2, 1, 3}};
  Choice choice = plainRoute(route, std::array<float, 4>{},
                             std::array<float, 4>{-2, -2, -1, -1});
  EXPECT_THAT(choice.ids, ElementsAre(2, 3));
  EXPECT_THAT(choice.weights, ElementsAre(1.5, 1.5));
  EXPECT_TRUE(choice.isClear);
  EXPECT_FALSE(
      plainRoute(route, std::array<float, 4>{1e-6}, std::array<float, 4>{})
          .isClear);
  EXPECT_THAT(plainRoute({3, 3}, std::array{NAN, -INFINITY, 0.0F}, {}).ids,
              ElementsAre(2, 1, 0));
}

TEST(PlainKernels, SoftmaxTakesMasksAndLargeValues) {
  auto plainSoftmax = [](Row logits) {
    std::vector<double> weights(logits.begin(), logits.end());
    normalize(weights);
    return weights;
  };
  EXPECT_THAT(plainSoftmax(std::array{-INFINITY, 1e30F, 1e30F}),
              ElementsAre(0, 0.5, 0.5));
  EXPECT_THAT(plainSoftmax(std::array{-INFINITY, -INFINITY}),
              ElementsAre(0, 0));
  EXPECT_FLOAT_EQ(plainSoftmax(std::array{0.0F, std::log(3.0F)})[1], 0.75);
}

TEST(PlainKernels, AttentionLinesUpTheLastQueryWithTheLastKey) {
  AttentionProblem problem{.valueDim = 1, .causal = true};
  AttentionInputs inputs{4, 2, rowsOf({{0}, {2}}), rowsOf({{1}, {3}}), 1};
  auto attend = [&](int64_t query, float q = 0) {
    AttendedRow row = plainAttention(problem, inputs, {&q, 1}, query);
    return std::pair(row.out.at(0), row.lse);
  };
  EXPECT_EQ(attend(1), std::pair(0.0F, -INFINITY));
  EXPECT_EQ(attend(2), std::pair(1.0F, 0.0F));
  EXPECT_EQ(attend(3), std::pair(2.0F, std::log(2.0F)));
  inputs.scale = std::log(3.0) / 2;
  EXPECT_FLOAT_EQ(attend(3, 1).first, 2.5);

  problem.window = 1;
  EXPECT_EQ(attend(3), std::pair(3.0F, 0.0F));
  inputs.sink = 0;
  EXPECT_EQ(attend(3), std::pair(1.5F, std::log(2.0F)));
  EXPECT_EQ(attend(0), std::pair(0.0F, 0.0F));
}

TEST(PlainKernels, AlignPadsEachExpertAndSkipsInvalidIds) {
  AlignedPicks aligned = plainAlign({4, 4}, std::array{0, -1, 2, 0, 99, 2});
  std::vector<int32_t> sorted{0, 3, 6, 6, 2, 5, 6, 6};
  sorted.resize(6 + 5 * 3, 6);
  EXPECT_EQ(aligned.sortedIds, sorted);
  EXPECT_THAT(aligned.expertIds, ElementsAre(0, 2, -1, -1, -1, -1));
  EXPECT_EQ(aligned.paddedTotal, 8);
}

} // namespace
