//===- FloatsTest.cpp - Tests of 16-bit floats ----------------------------===//

#include "kernelgen/Support/Floats.h"

#include <gtest/gtest.h>

using namespace kernelgen;

namespace {

/// Checks each finite value, and the tie above it with its two neighbours.
void checkRounding(float (*widen)(uint16_t), uint16_t (*narrow)(float),
                   uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    float value = widen(bits);
    float tie = value + (widen(bits + 1) - value) / 2;
    ASSERT_EQ(narrow(value), bits);
    ASSERT_EQ(narrow(-value), bits | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(narrow(tie), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(tie, INFINITY)), bits + 1);
  }
  EXPECT_EQ(narrow(INFINITY), infinity);
  EXPECT_EQ(widen(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(widen(narrow(std::bit_cast<float>(0x7f800001)))));
}

TEST(Floats, Bf16RoundsToNearestEven) {
  checkRounding(bf16ToFloat, floatToBf16, 0x7f80);
  EXPECT_EQ(bf16ToFloat(0x3fc0), 1.5F);
}

TEST(Floats, Fp16RoundsToNearestEven) {
  checkRounding(fp16ToFloat, floatToFp16, 0x7c00);
  EXPECT_EQ(fp16ToFloat(0x3e00), 1.5F);
  EXPECT_EQ(fp16ToFloat(1), 0x1p-24F);
  EXPECT_EQ(roundTo(DataType::F16, 65519), 65504);
  EXPECT_EQ(roundTo(DataType::F16, 65520), INFINITY);
}

} // namespace
