//===- SelectorTest.cpp - Both sides of each of the selector's rules ------===//

#include "kernelgen/Kit/Selector.h"

#include "Helpers/Helpers.h"
#include "kernelgen/Support/Error.h"

using namespace kernelgen;
using enum DataType;

namespace {

constexpr int64_t most = 1 << 23;

/// The tile, its waves and any split. Without `units`, the chip has its own.
std::string chosen(std::string_view chip, const ProductShape &shape,
                   int64_t size, std::optional<int64_t> units) {
  Target target = Target::parse(chip);
  Schedule s = selectionAt(selectSchedules(target, shape), shape, size,
                           units.value_or(target.chip().computeUnits))
                   .schedule;
  return strCat(s.tile.str(), '/', s.waveCount(),
                s.split > 1 ? strCat(" in ", s.split) : "",
                s.cluster > 1 ? " paired" : "");
}

template <DataType Type>
std::string gemm(std::string_view chip, int64_t m, int64_t n, int64_t k,
                 std::optional<int64_t> units = {}) {
  return chosen(chip, {{Type}, n, k, "m", most}, m, units);
}
constexpr auto int8 = [](auto... args) { return gemm<I8>(args...); };
constexpr auto bf16 = [](auto... args) { return gemm<BF16>(args...); };

ProductShape layer(int64_t hidden, int64_t inter, int64_t experts,
                   int64_t topK) {
  return {{BF16, 2}, 2 * inter, hidden,
          "tokens",  most,      {{topK, experts, experts}}};
}

std::string moe(std::string_view chip, const ProductShape &shape,
                int64_t tokens, std::optional<int64_t> units = {}) {
  return chosen(chip, shape, tokens, units);
}

const ProductShape qwen = layer(2048, 768, 128, 8);
const ProductShape mixtral = layer(4096, 14336, 8, 2);
const ProductShape deepSeekTp8 = layer(7168, 256, 256, 8);

TEST(RadeonInt8, UpToEightRowsOnlyReadWeights) {
  EXPECT_EQ(int8("gfx1151", 8, 5376, 14336), "16x64x128/2");
  EXPECT_EQ(int8("gfx1151", 9, 5376, 14336), "64x64x128/4");
}

TEST(RadeonInt8, TheLargeTileIsForDeepProductsOnOneChip) {
  constexpr const char *large = "256x128x128/8", *usual = "128x128x128/8";
  EXPECT_EQ(int8("gfx1151", 3802, 5376, 14336), large);
  EXPECT_EQ(int8("gfx1150", 3802, 5376, 14336), usual);
  EXPECT_EQ(int8("gfx1100", 3802, 5376, 14336), usual);
  EXPECT_EQ(int8("gfx1201", 3802, 5376, 14336), "128x128x128/4");

  EXPECT_EQ(int8("gfx1151", 512, 5376, 14336), large);
  EXPECT_EQ(int8("gfx1151", 511, 5376, 14336), usual);
  EXPECT_EQ(int8("gfx1151", 3802, 5376, 14328), usual);
  EXPECT_EQ(int8("gfx1151", 16384, 128, 14336), large);
  EXPECT_EQ(int8("gfx1151", 16384, 127, 14336), usual);

  // Twenty tiles cover the device, and nineteen only a smaller one.
  EXPECT_EQ(int8("gfx1151", 4865, 128, 14336), large);
  EXPECT_EQ(int8("gfx1151", 4864, 128, 14336), "128x128x128/16");
  EXPECT_EQ(int8("gfx1151", 4864, 128, 14336, 16), large);

  // Past K = 2N, 15 x 57 tiles do not divide among 20 WGPs, but 20 x 57 do.
  EXPECT_EQ(int8("gfx1151", 3802, 7168, 14336), large);
  EXPECT_EQ(int8("gfx1151", 3802, 7169, 14336), usual);
  EXPECT_EQ(int8("gfx1151", 5120, 7169, 14336), large);
  EXPECT_EQ(int8("gfx1151", 3802, 7169, 14336, 19), large);
}

TEST(RadeonInt8, AGridCoversTheDeviceWithATileForEachWgp) {
  EXPECT_EQ(int8("gfx1201", 65, 4096, 1024), "128x128x64/8");
  EXPECT_EQ(int8("gfx1201", 64, 4096, 1024), "64x64x64/4");
  EXPECT_EQ(int8("gfx1201", 4096, 65, 1024), "128x128x64/8");
  EXPECT_EQ(int8("gfx1201", 4096, 64, 1024), "64x64x64/4");
  EXPECT_EQ(int8("gfx1201", 128, 31 * 128, 1024), "64x64x64/4");
  EXPECT_EQ(int8("gfx1201", 128, 31 * 128, 1024, 28), "128x128x64/8");
}

TEST(RadeonInt8, DeepProductsTakeDeepTiles) {
  EXPECT_EQ(int8("gfx1100", 4096, 4096, 4096), "128x128x128/8");
  EXPECT_EQ(int8("gfx1100", 4096, 4096, 4088), "128x128x64/8");
  EXPECT_EQ(int8("gfx1100", 64, 4096, 2048), "64x64x128/4");
  EXPECT_EQ(int8("gfx1100", 64, 4096, 2040), "64x64x64/4");
}

TEST(RadeonInt8, FourWavesHoldATileOnlyWhereTheyDoNotSpill) {
  ProductShape single{{I8}, 4096, 4224, "m", most, {}, /*singleScale=*/true};
  EXPECT_EQ(chosen("gfx1201", single, 4096, {}), "128x128x128/8");
  EXPECT_EQ(int8("gfx1201", 4096, 4096, 4224), "128x128x128/4");
  EXPECT_EQ(int8("gfx1201", 4096, 4096, 4216), "128x128x128/8");
}

TEST(RadeonInt8, UpToFourTilesForEachWgpGetMoreWaves) {
  EXPECT_EQ(int8("gfx1201", 512, 4096, 4096), "128x128x128/16");
  EXPECT_EQ(int8("gfx1201", 513, 4096, 4096), "128x128x128/4");
  EXPECT_EQ(int8("gfx1201", 512, 4096, 4096, 28), "128x128x128/4");
}

TEST(Selector, ASmallerTileServesWhileItsRoundsEndSooner) {
  EXPECT_EQ(bf16("gfx942", 16, 28672, 4096), "16x64x128/2");
  EXPECT_EQ(bf16("gfx942", 17, 28672, 4096), "64x128x64/4");
  // 19 x 32 tiles are one round of two on each of 304 CUs.
  EXPECT_EQ(bf16("gfx942", 19 * 64, 4096, 4096), "64x128x64/4");
  EXPECT_EQ(bf16("gfx942", 19 * 64 + 1, 4096, 4096), "128x128x64/4");
  EXPECT_EQ(bf16("gfx942", 19 * 128, 4096, 4096), "128x128x64/4");
  EXPECT_EQ(bf16("gfx942", 19 * 128 + 1, 4096, 4096), "256x256x64/4");
  // With a second round of the largest half empty, the smaller wins again.
  EXPECT_EQ(bf16("gfx1151", 1280, 1024, 4096), "256x128x32/8");
  EXPECT_EQ(bf16("gfx1151", 1281, 1024, 4096), "128x128x32/8");
  EXPECT_EQ(bf16("gfx942", 19 * 128, 4096, 4096, 228), "256x256x64/4");
}

TEST(Selector, AnExpertsAverageRowsChooseItsTile) {
  for (auto [rows, tile, next] : {std::tuple(12, "16x64x128/2", "64x128x64/4"),
                                  {56, "64x128x64/4", "128x128x64/4"},
                                  {384, "128x128x64/4", "256x256x64/4"}}) {
    EXPECT_EQ(moe("gfx942", mixtral, rows * 4), tile);
    EXPECT_EQ(moe("gfx942", mixtral, rows * 4 + 1), next);
  }
}

TEST(Selector, SplitsADeepDecodeThatWouldLeaveHalfOfTheUnitsIdle) {
  EXPECT_EQ(bf16("gfx942", 1, 152 * 64, 4096), "16x64x128/2 in 4");
  // A unit needs the reads of two such tiles in flight.
  EXPECT_EQ(bf16("gfx942", 1, 304 * 64, 4096), "16x64x128/2 in 2");
  EXPECT_EQ(bf16("gfx942", 1, 305 * 64, 4096), "16x64x128/2");
  EXPECT_EQ(bf16("gfx942", 16, 1024, 1024), "16x64x128/2 in 4");
  EXPECT_EQ(bf16("gfx942", 16, 1024, 1016), "16x64x128/2");
  EXPECT_EQ(int8("gfx1201", 8, 1024, 8192), "16x64x128/2 in 8");

  EXPECT_EQ(moe("gfx942", deepSeekTp8, 4), "16x64x128/2 in 8");
  EXPECT_EQ(moe("gfx942", deepSeekTp8, 5), "16x64x128/2");
  EXPECT_EQ(moe("gfx942", deepSeekTp8, 4, 228), "16x64x128/2");
}

TEST(Selector, KeepsWhatWasTimedOnAnH100) {
  constexpr const char *decode = "16x128x128/4", *few = "64x128x128/4";
  constexpr const char *once = "128x128x128/8", *large = "128x256x64/8";
  constexpr const char *paired = "128x256x64/8 paired";
  for (const auto &[shape, tokens, tile] :
       {std::tuple(qwen, 16, decode),
        {qwen, 384, few},
        {qwen, 385, once},
        {qwen, 1664, once},
        {qwen, 1665, paired},
        {qwen, 3072, paired},
        {qwen, 3073, large},
        {qwen, 4096, large},
        {mixtral, 16, decode},
        {mixtral, 512, paired},
        {mixtral, 4096, large},
        {layer(4096, 384, 128, 8), 37, decode},
        {layer(4096, 384, 128, 8), 1000, once}})
    EXPECT_EQ(moe("sm_90a", shape, tokens), tile) << tokens;
  for (int64_t side : {4096, 8192})
    EXPECT_EQ(bf16("sm_90a", side, side, side), large);
}

TEST(Selector, OffersAFewSchedulesThatFitAndServeEveryCall) {
  std::vector shapes{qwen, mixtral, deepSeekTp8, layer(8, 8, 1, 1)};
  for (DataType type : {BF16, I8})
    for (int64_t n : {1, 1000, 28672})
      for (int64_t k : {8, 14336})
        shapes.push_back({{type}, n, k, "m", most});
  for (const Chip &chip : allChips())
    for (const ProductShape &shape : shapes) {
      Target target = Target::parse(chip.name);
      std::vector<Selection> offered = selectSchedules(target, shape);
      EXPECT_LE(offered.size(), 6U);
      for (const Selection &each : offered)
        EXPECT_NO_THROW(parseSchedule(each.schedule.str(), target, shape.kind));
      for (int64_t units : {1, 37, 1000})
        for (int64_t size = 0; size <= most; size = 2 * size + 1)
          EXPECT_GE(selectionAt(offered, shape, size, units).upTo, size);
    }
}

} // namespace
