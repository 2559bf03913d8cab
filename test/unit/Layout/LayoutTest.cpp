//===- LayoutTest.cpp - Properties of layouts and swizzles ----------------===//

#include "kernelgen/Layout/Swizzle.h"

#include <algorithm>
#include <gtest/gtest.h>
#include <map>
#include <random>
#include <set>

using namespace kernelgen;

namespace {

/// A register, a lane and a wave.
using Holder = std::array<unsigned, 3>;

/// Every holder's element, by the definition alone.
std::map<Holder, Point> elementsOf(const Layout &layout) {
  std::map<Holder, Point> elements;
  for (unsigned reg = 0; reg < layout.registerCount(); ++reg)
    for (unsigned lane = 0; lane < 1U << layout.lanes.size(); ++lane)
      for (unsigned wave = 0; wave < 1U << layout.waves.size(); ++wave)
        for (Axis axis : bothAxes)
          elements[{reg, lane, wave}][axis] =
              positionOf(layout.registers, reg)[axis] +
              positionOf(layout.lanes, lane)[axis] +
              positionOf(layout.waves, wave)[axis];
  return elements;
}

class Layouts : public testing::Test {
protected:
  static constexpr int rounds = 60;

  Point anyShape() { return {1 << random() % 6, 1 << random() % 6}; }

  /// Of 8 lanes and 2 waves, some of which may hold copies.
  Layout anyLayout(Point shape) {
    Layout layout = Layout::striped(shape, 8, 1);
    layout.waves.resize(1);
    TileBits &left = layout.registers;
    for (size_t i = left.size(); i > 1; --i)
      std::swap(left[i - 1], left[random() % i]);
    for (TileBits *bits : {&layout.lanes, &layout.waves}) {
      for (TileBit &bit : *bits) {
        if (left.empty() || random() % 4 == 0)
          continue;
        bit = left.back();
        left.pop_back();
      }
    }
    return layout;
  }

  std::mt19937 random{1};
};

TEST_F(Layouts, HoldEveryElementWhereTheySay) {
  for (int round = 0; round < rounds; ++round) {
    Point shape = anyShape();
    for (const Layout &layout :
         {anyLayout(shape), Layout::coalesced(shape, 4, 8, 2),
          Layout::striped(shape, 8, 4), Layout::blocked(shape, 4, 8, 2)}) {
      ASSERT_EQ(layout.findFault(shape), std::nullopt);
      ASSERT_EQ(layout.shape(), shape);
      std::set<Point> held;
      for (auto [holder, position] : elementsOf(layout)) {
        ASSERT_EQ(layout.registerAt(position), holder[0]);
        held.insert(position);
      }
      ASSERT_EQ(std::ssize(held), shape[Row] * shape[Col]);
    }
  }
}

TEST_F(Layouts, RenamingMovesNoElement) {
  for (int round = 0; round < rounds; ++round) {
    Point shape = anyShape();
    Layout layout = anyLayout(shape);
    int64_t cols =
        std::min<int64_t>(1 << random() % 8, shape[Row] * shape[Col]);
    auto transposed = elementsOf(layout.transposed());
    auto reshaped = elementsOf(layout.reshaped(cols));
    for (auto [holder, at] : elementsOf(layout)) {
      int64_t flat = at[Row] * shape[Col] + at[Col];
      ASSERT_EQ(transposed.at(holder), (Point{at[Col], at[Row]}));
      ASSERT_EQ(reshaped.at(holder), (Point{flat / cols, flat % cols}));
    }
  }
}

TEST_F(Layouts, EachThreadKeepsItsRowsWhenColumnsCollapse) {
  for (int round = 0; round < rounds; ++round) {
    Layout layout = anyLayout(anyShape()), column = layout.collapsed(Col);
    auto kept = elementsOf(column);
    for (auto [holder, at] : elementsOf(layout))
      ASSERT_EQ(kept.at({column.registerAt(at), holder[1], holder[2]}),
                (Point{at[Row], 0}));
  }
}

TEST_F(Layouts, PartsAndFoldsStayInTheirThreads) {
  for (int round = 0; round < rounds; ++round) {
    Point shape = anyShape(), half{shape[Row], (shape[Col] + 1) / 2};
    Layout layout = anyLayout(shape), folded = layout.folded(Col);
    ASSERT_EQ(folded.findFault(folded.shape()), std::nullopt);
    ASSERT_EQ(folded.collapsed(Col), layout.collapsed(Col));
    ASSERT_EQ(folded.registerCount(), layout.collapsed(Col).registerCount());

    std::optional<Layout> part = layout.part(half);
    ASSERT_EQ(part.has_value(),
              half == shape || layout.registerAt({0, half[Col]}) != 0);
    if (!part)
      continue;
    auto held = elementsOf(*part);
    for (auto [holder, at] : elementsOf(layout)) {
      at[Col] %= half[Col];
      ASSERT_EQ(held.at({part->registerAt(at), holder[1], holder[2]}), at);
    }
  }
}

TEST_F(Layouts, RunsAreNeighboursAndCoverEveryRegister) {
  for (int round = 0; round < rounds; ++round) {
    Layout layout = anyLayout(anyShape());
    Axis axis = bothAxes[round % 2];
    std::set<unsigned> seen;
    for (auto [at, registers] : layout.runs(axis, layout.vectorWidth(axis))) {
      for (unsigned reg : registers) {
        ASSERT_EQ(positionOf(layout.registers, reg), at);
        ASSERT_TRUE(seen.insert(reg).second);
        ++at[axis];
      }
    }
    ASSERT_EQ(seen.size(), layout.registerCount());
  }
}

TEST(Layout, NeighbouringLanesCoalesce) {
  for (auto [holder, at] : elementsOf(Layout::coalesced({8, 64}, 8, 32, 2)))
    ASSERT_EQ(at[Row] * 64 + at[Col],
              holder[0] + 8 * holder[1] + 256 * holder[2]);
}

TEST(TileBit, ReadsWhatItPrints) {
  for (std::string text : {"_", "r0", "c20"})
    EXPECT_EQ(TileBit::parse(text).value_or(TileBit::row(9)).str(), text);
  for (const char *text : {"", "r", "c21", "r-1", "r1x", "x1"})
    EXPECT_EQ(TileBit::parse(text), std::nullopt) << text;
}

/// Each lane reads 16 bytes of its own row, as a matrix operand does.
SharedTile operandTile(int64_t cols) {
  Layout read = Layout::coalesced({32, 8}, 8, 32, 1);
  return {{32, cols},
          2,
          {{read, true}, {Layout::coalesced({32, cols}, 8, 32, 1), false}}};
}

TEST(Swizzle, CountsTheCyclesThatAWaveLoses) {
  // Eight lanes are served at once, in four groups, and rows of 128 bytes all
  // start in one bank.
  EXPECT_EQ(countConflicts(operandTile(64), {}, {32}), 4 * 7);
  EXPECT_EQ(countConflicts(operandTile(64), {.padding = 32}, {32}), 4 * 3);
  EXPECT_EQ(countConflicts(operandTile(64), {.padding = 8}, {32}), 0);
}

TEST(Swizzle, ChosenOnesAreFreeOfConflictsAndLoseNothing) {
  for (const BankModel &banks :
       {BankModel{32}, BankModel{64}, BankModel{32, {1, 2, 20}}}) {
    for (int64_t cols : {16, 32, 64, 128, 256}) {
      SharedTile tile = operandTile(cols), filledByEngine = tile;
      filledByEngine.accesses.pop_back();
      Swizzle flips = chooseFlips(tile, banks);
      Swizzle padding = choosePadding(filledByEngine, banks);
      EXPECT_EQ(countConflicts(tile, flips, banks), 0) << cols;
      EXPECT_EQ(countConflicts(filledByEngine, padding, banks), 0) << cols;
      EXPECT_EQ(flips.vectorWidth(8), 8);

      std::set<int64_t> offsets;
      for (int64_t element = 0; element < 32 * cols; ++element)
        offsets.insert(
            flips.offsetOf({element / cols, element % cols}, tile.shape));
      EXPECT_EQ(std::ssize(offsets), 32 * cols);
      EXPECT_EQ(*offsets.rbegin(), 32 * cols - 1);
    }
  }
}

} // namespace
