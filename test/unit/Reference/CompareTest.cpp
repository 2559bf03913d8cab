//===- CompareTest.cpp - Tests of judging a row ---------------------------===//

#include "kernelgen/Reference/Compare.h"

#include "kernelgen/Reference/TestData.h"
#include "kernelgen/Support/Floats.h"

#include <gmock/gmock.h>

using namespace kernelgen;
using testing::HasSubstr;

namespace {

using Floats = std::vector<float>;

class Compare : public testing::TestWithParam<DataType> {
protected:
  static std::string judgeBytes(std::span<const std::byte> actual,
                                const Floats &expected) {
    Verdict verdict;
    verdict.judgeRow("out", 7, GetParam(), actual, expected,
                     toleranceOf(GetParam()));
    return verdict.failure();
  }

  static std::string judge(const Floats &actual, const Floats &expected) {
    std::vector<std::byte> bytes(actual.size() * bytesOf(GetParam()));
    encodeFloats(GetParam(), actual, bytes);
    return judgeBytes(bytes, expected);
  }
};

TEST_P(Compare, AllowsOneUnitInTheLastPlaceButNotTwo) {
  float unit = GetParam() == DataType::BF16 ? 0x1p-7 : 0x1p-10;
  EXPECT_EQ(judge(Floats(8, 1 + unit), Floats(8, 1)), "");
  EXPECT_THAT(judge(Floats(8, 1 + 2 * unit), Floats(8, 1)),
              HasSubstr("row 7 of out"));
}

TEST_P(Compare, ZerosNeverPassForSmallValues) {
  EXPECT_THAT(judge(Floats(64, 0), Floats(64, 1e-5)),
              HasSubstr("out[7, 0] is 0"));
  EXPECT_THAT(judge({0, 0}, {0, 6e-8}), HasSubstr("out[7, 1] is 0"));
  EXPECT_NE(judge({0, 1e-5}, {0, 0}), "");
  EXPECT_EQ(judge({0, -0.0}, {0, 0}), "");
}

TEST_P(Compare, NonFiniteValuesMustMatch) {
  EXPECT_THAT(judge({1, NAN}, {1, 1}), HasSubstr("out[7, 1] is nan"));
  EXPECT_THAT(judge({1, INFINITY}, {1, 1}), HasSubstr("is inf"));
  EXPECT_NE(judge({1, 1}, {1, NAN}), "");
  EXPECT_NE(judge({1, INFINITY}, {1, -INFINITY}), "");
  EXPECT_NE(judge({2, INFINITY}, {1, INFINITY}), "");
  EXPECT_EQ(judge({1, INFINITY, NAN}, {1, INFINITY, NAN}), "");
}

TEST_P(Compare, PoisonIsUnwrittenEvenWhereTheReferenceIsNan) {
  for (float expected : {1.0F, NAN})
    EXPECT_THAT(
        judgeBytes(std::as_bytes(std::span(&poisonPattern, 1)), {expected}),
        HasSubstr("was not written"));
}

TEST_P(Compare, FindsOneWrongColumnInAVeryLongRow) {
  Floats expected(1 << 20, 1);
  Floats actual = expected;
  actual[12345] = 1.25;
  EXPECT_THAT(judge(actual, expected), HasSubstr("out[7, 12345] is 1.25"));
}

TEST_P(Compare, FindsEightTermsDroppedFromMixtralsLongestSum) {
  constexpr int64_t k = 14336;
  Random random(1);
  RandomMatrix a(GetParam(), 8, k, 1, random);
  RandomMatrix b(GetParam(), 256, k, 0.01, random);
  std::vector<Row> whole, cut;
  for (int64_t row = 0; row < 8; ++row) {
    whole.push_back(a.row(row));
    cut.push_back(a.row(row).first(k - 8));
  }
  auto expected = multiplyRows(whole, b.rows(), 256);
  auto actual = multiplyRows(cut, b.rows(), 256);
  for (size_t row = 0; row < whole.size(); ++row) {
    EXPECT_EQ(judge(expected[row], expected[row]), "");
    EXPECT_NE(judge(actual[row], expected[row]), "");
  }
}

INSTANTIATE_TEST_SUITE_P(, Compare,
                         testing::Values(DataType::BF16, DataType::F16),
                         [](const auto &info) {
                           return std::string(nameOf(info.param));
                         });

TEST(CompareIntegers, MustBeExact) {
  auto judge = [](std::vector<int32_t> actual, std::vector<int32_t> expected) {
    Verdict verdict;
    verdict.judgeIntegers("ids", DataType::I32,
                          std::as_bytes(std::span(actual)),
                          std::as_bytes(std::span(expected)));
    return verdict.failure();
  };
  EXPECT_EQ(judge({1, -1}, {1, -1}), "");
  EXPECT_EQ(judge({1, 0}, {1, -1}), "ids[1] is 0; the reference has -1");
  EXPECT_THAT(judge({static_cast<int32_t>(poisonPattern * 0x10001U)}, {-1}),
              HasSubstr("was not written"));
  EXPECT_THAT(judge({1}, {1, 2}), HasSubstr("4 bytes"));
}

} // namespace
