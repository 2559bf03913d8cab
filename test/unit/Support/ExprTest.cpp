//===- ExprTest.cpp - Tests of expressions --------------------------------===//

#include "Helpers/Helpers.h"
#include "kernelgen/Support/Error.h"

#include <random>

using namespace kernelgen;

namespace {

int64_t valueOf(std::string_view text) {
  return Expr::parse(text).evaluate({{"m", 10}, {"zero", 0}});
}

std::string randomText(std::mt19937 &random, int depth) {
  if (depth == 0)
    return std::array{"a", "b", "0", "1", "3", "-2"}[random() % 6];
  std::string left = randomText(random, random() % depth);
  std::string right = randomText(random, depth - 1);
  if (random() % 4 == 0)
    return strCat(std::array{"min", "max", "ceildiv"}[random() % 3], '(', left,
                  ',', right, ')');
  std::array operators{
      "+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "&&", "||"};
  return strCat('(', left, operators[random() % operators.size()], right, ')');
}

std::optional<int64_t> tryEvaluate(const Expr &expr, int64_t a, int64_t b) {
  try {
    return expr.evaluate({{"a", a}, {"b", b}});
  } catch (const Error &) {
    return std::nullopt;
  }
}

TEST(Expr, FollowsThePrecedenceOfC) {
  EXPECT_EQ(valueOf("2 + 3 * m"), 32);
  EXPECT_EQ(valueOf("m - 3 - 2"), 5);
  EXPECT_EQ(valueOf("100 / m / 5 + m % 4"), 4);
  EXPECT_EQ(valueOf("1 || 0 && 0"), 1);
  EXPECT_EQ(valueOf("m > 3 == m >= 10"), 1);
  EXPECT_EQ(valueOf("m < 10 != m <= 10"), 1);
  EXPECT_EQ(valueOf("max(min(m, 4), 2) - -1"), 5);
}

TEST(Expr, CeildivRoundsUpForEverySign) {
  EXPECT_EQ(valueOf("ceildiv(m, 4)"), 3);
  EXPECT_EQ(valueOf("ceildiv(m, 5)"), 2);
  EXPECT_EQ(valueOf("ceildiv(0, 5)"), 0);
  EXPECT_EQ(valueOf("ceildiv(-10, 4)"), -2);
  EXPECT_EQ(valueOf("ceildiv(-10, -4)"), 3);
  EXPECT_EQ(valueOf("ceildiv(9223372036854775807, 2)"), int64_t{1} << 62);
}

TEST(Expr, LogicalOperatorsGuardTheirRightSide) {
  EXPECT_EQ(valueOf("zero && m / zero"), 0);
  EXPECT_EQ(valueOf("m || m / zero"), 1);
}

TEST(Expr, FoldsAndPrintsPlainly) {
  Expr m = Expr::named("m");
  EXPECT_EQ(((m + 0) * 1).asName(), "m");
  EXPECT_EQ((ceilDiv(Expr(10), 4) * 2).asConstant(), 6);
  EXPECT_EQ(((m + 1) * 8 - (m - 2) <= min(m, 4)).str(),
            "(m + 1) * 8 - (m - 2) <= min(m, 4)");
  EXPECT_EQ(Expr::parse("((a*b))+(c)").str(), "a * b + c");
  EXPECT_THAT(Expr::parse("b + a * b").names(), testing::ElementsAre("a", "b"));
}

TEST(Expr, RefusesWhatHasNoValue) {
  EXPECT_REFUSED(valueOf("n"), "'n'");
  EXPECT_REFUSED(valueOf("m % zero"), "m % zero", "by zero");
  EXPECT_REFUSED(valueOf("m * 1000000000000000000"), "overflows");
  EXPECT_REFUSED(valueOf("-9223372036854775808 / -1"), "overflows");
  EXPECT_REFUSED((Expr(INT64_MAX) + 1).evaluate(Sizes{}), "overflows");
}

TEST(Expr, RefusesBadSyntax) {
  EXPECT_REFUSED(Expr::parse(""), "expected a number");
  EXPECT_REFUSED(Expr::parse("m +"), "column 4");
  EXPECT_REFUSED(Expr::parse("2 m"), "expected an operator");
  EXPECT_REFUSED(Expr::parse("min(1)"), "expected ','");
  EXPECT_REFUSED(Expr::parse("pow(1, 2)"), "'pow'", "ceildiv");
  EXPECT_REFUSED(Expr::parse("9223372036854775808"), "64 bits");
}

TEST(Expr, LimitsLengthAndNesting) {
  EXPECT_REFUSED(Expr::parse(std::string(100000, '(')), "at most 1024");
  EXPECT_REFUSED(Expr::parse(std::string(1000, '(')), "64 deep");
  std::string chain = "m";
  for (int term = 1; term < Expr::maxDepth; ++term)
    chain += "+m";
  EXPECT_EQ(valueOf(chain), 640);
  EXPECT_REFUSED(Expr::parse(chain + "+m"), "64 deep");
}

TEST(Expr, PrintingKeepsValuesAndBoundsHoldThem) {
  std::mt19937 random(1);
  std::array<NamedInterval, 2> ranges{{{"a", {-3, 4}}, {"b", {2, 5}}}};
  for (int round = 0; round < 500; ++round) {
    Expr expr = Expr::parse(randomText(random, 3));
    Expr reread = Expr::parse(expr.str());
    Interval bounds = expr.bounds(ranges);
    for (int64_t a = -3; a <= 4; ++a) {
      for (int64_t b = 2; b <= 5; ++b) {
        std::optional<int64_t> value = tryEvaluate(expr, a, b);
        ASSERT_EQ(tryEvaluate(reread, a, b), value) << expr.str();
        ASSERT_TRUE(!value || (value >= bounds.low && value <= bounds.high))
            << expr.str();
      }
    }
  }
}

TEST(Expr, OperatorsBuildPredicates) {
  Expr a = Expr::named("a");
  EXPECT_EQ((Expr(1) && isEqual(a % 8, 0) && (a < 3 || a >= 9)).str(),
            "a % 8 == 0 && (a < 3 || a >= 9)");
  EXPECT_EQ(isEqual(a > 1, 0).str(), "a > 1 == 0");
  EXPECT_EQ((a && 1).evaluate(Sizes{{"a", 5}}), 1);
}

TEST(Expr, BoundsOfAGrowingExpressionAreTight) {
  std::array<NamedInterval, 1> ranges{{{"m", {1, 100}}}};
  Interval bounds =
      Expr::parse("ceildiv(m, 16) * 16 + min(m, 8)").bounds(ranges);
  EXPECT_EQ(bounds.low, 17);
  EXPECT_EQ(bounds.high, 120);
}

} // namespace
