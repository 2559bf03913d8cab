//===- TextTest.cpp - Tests of messages and tables ------------------------===//

#include "kernelgen/Support/Text.h"

#include "kernelgen/Support/Error.h"

#include <gtest/gtest.h>

using namespace kernelgen;

namespace {

TEST(Text, QuotingTamesAUsersText) {
  EXPECT_EQ(quote("a\x1b[2J\n"), R"('a\x1b[2J\x0a')");
  EXPECT_EQ(printable("abcdef", 3), "abc...");
}

TEST(Text, TablesAlignWordsLeftAndNumbersRight) {
  Table table({"tile", "VGPRs", "result"});
  table.addRow({"16x64x128", "96", "ok"});
  table.addRow({"8x8", "256", "FAILED"});
  EXPECT_EQ(strCat(table), "tile       VGPRs  result\n"
                           "16x64x128     96  ok\n"
                           "8x8          256  FAILED\n");
}

TEST(Text, TablesFitAHundredColumns) {
  std::string word(60, 'w'), other(60, 'x');
  Table wrapped({"plan", "why"});
  wrapped.addRow({"a", word + ' ' + other});
  EXPECT_EQ(strCat(wrapped),
            strCat("plan  why\na     ", word, "\n      ", other, '\n'));
  Table split({"plan", "one", "two"});
  split.addRow({"a", word, other});
  EXPECT_EQ(strCat(split), strCat("plan  one\na     ", word,
                                  "\n\nplan  two\na     ", other, '\n'));
}

} // namespace
