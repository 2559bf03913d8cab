//===- ScheduleTest.cpp - Schedules and their tables ----------------------===//

#include "kernelgen/Kit/Schedule.h"

#include "Helpers/Helpers.h"
#include "Operations/Attention/Kernel.h"

using namespace kernelgen;

namespace {

constexpr ProductKind gateAndUp{DataType::BF16, 2};

Schedule parse(std::string_view text, std::string_view chip = "gfx942") {
  return parseSchedule(text, Target::parse(chip), gateAndUp);
}

TEST(Schedule, EveryTableFitsItsTargetAndAscends) {
  for (const Chip &chip : allChips()) {
    auto rows = productSchedules(chip.architecture->family);
    ASSERT_FALSE(rows.empty()) << chip.name;
    int64_t served = 0;
    for (const ScheduleRow &row : rows) {
      std::string text = row.schedule.str();
      EXPECT_EQ(parse(text, chip.name).str(), text);
      EXPECT_EQ(parse("tile=" + row.schedule.tile.str(), chip.name).str(),
                text);
      EXPECT_EQ(row.rowsUpTo.has_value(), &row != &rows.back()) << text;
      EXPECT_GT(row.rowsUpTo.value_or(INT64_MAX), served) << text;
      served = row.rowsUpTo.value_or(0);
    }
  }
}

TEST(Schedule, EveryTargetHasAttentionAtEveryWidth) {
  for (const Chip &chip : allChips()) {
    for (int64_t width : {8, 64, 96, 128, 192, 200, 256, 512}) {
      AttentionProblem problem{.headDim = width,
                               .valueDim = width == 192 ? 128 : width};
      auto rows = attentionSchedules(chip.architecture->family, problem);
      EXPECT_EQ(rows.back().rowsUpTo, std::nullopt);
      for (const ScheduleRow &row : rows) {
        std::string text = row.schedule.str();
        EXPECT_EQ(
            parseAttentionSchedule(text, Target::parse(chip.name), problem)
                .str(),
            text);
      }
    }
  }
}

TEST(Schedule, TakesAnyOrderCaseAndSpacing) {
  Schedule s = parse(" Slots = 2, TILE=64 X 128x32 ,waves=1x2, atom=32");
  EXPECT_EQ(s.tile, (TileSize{64, 128, 32}));
  EXPECT_EQ(s.waves, (Point{1, 2}));
  EXPECT_EQ(s.slots, 2);
  EXPECT_EQ(s.atom, 32);
}

TEST(Schedule, RefusesWhatIsMalformed) {
  EXPECT_REFUSED(parse("slots=1"), "needs tile=MxNxK");
  EXPECT_REFUSED(parse("tile=64x64"), "'64x64'", "MxNxK");
  EXPECT_REFUSED(parse("tile=64x64x-64"), "from 1 to 1024");
  EXPECT_REFUSED(parse("tile=64x64x64,tile=64x64x64"), "each once");
  EXPECT_REFUSED(parse("tile=64x64x64,speed=11"), "'speed=11'", "waves");
  EXPECT_REFUSED(parse("tile=64x64x64,ahead=2"), "from 0 to 1");
}

TEST(Schedule, RefusesWhatCannotFit) {
  EXPECT_REFUSED(parse("tile=48x64x64"), "48 is not a power of two");
  EXPECT_REFUSED(parse("tile=16x16x64"), "the least is 16x32x32");
  EXPECT_REFUSED(parse("tile=64x64x64,atom=32", "gfx1201"), "of 32 rows");
  EXPECT_REFUSED(parse("tile=128x256x32,waves=8x8"), "1024 threads");
  EXPECT_REFUSED(parse("tile=64x64x64,slots=3"), "from 1 to 2");
  EXPECT_REFUSED(parse("tile=64x64x64,slots=1", "gfx1250"), "from 2 to 8");
  EXPECT_REFUSED(parse("tile=256x256x128"), "131072 bytes of LDS", "65536");
  EXPECT_REFUSED(parse("tile=256x256x32,waves=1x1"), "registers");
}

TEST(Schedule, ShortSumsGetAShallowerTile) {
  auto depthFor = [](const char *text, int64_t k) {
    return fitToDepth(parse(text), k, Target::parse("gfx942").arch(), gateAndUp)
        .tile.k;
  };
  EXPECT_EQ(depthFor("tile=128x128x64", 4096), 64);
  EXPECT_EQ(depthFor("tile=128x128x64", 96), 32);
  EXPECT_EQ(depthFor("tile=16x64x128", 96), 128);
  EXPECT_EQ(depthFor("tile=16x64x128", 8), 32);
}

} // namespace
