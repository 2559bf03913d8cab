//===- TensorTransferTest.cpp - The Tensor Data Mover ---------------------===//

#include "Harness.h"

#include <gmock/gmock.h>
#include <numeric>

namespace kernelgen::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr uint32_t poison = 0x7FC17FC1;

/// A two-dimensional tile of dwords at the start of the data, and at LDS
/// address 0. Its descriptor is s[8:11], s[12:19], s[20:23] and s[24:27].
struct Tile {
  uint32_t width = 2;
  uint32_t height = 2;
  uint32_t columns = 16;
  uint32_t rows = 16;
  uint32_t stride = 16;
  uint32_t control = 1;
  uint32_t padding = 0;
  Words indices;

  std::string setUp() const {
    Words words = {2 << 16 | padding,
                   columns << 16,
                   rows << 16,
                   width << 16,
                   height,
                   stride,
                   0,
                   0};
    words.insert(words.end(), indices.begin(), indices.end());
    words.resize(16);
    std::string code = strCat("s_mov_b32 s8, ", control, R"(
      s_mov_b32 s9, 0
      s_mov_b32 s10, s4
      s_or_b32 s11, s5, 0x80000000
    )");
    for (unsigned sgpr = 12; uint32_t word : words)
      code += strCat("s_mov_b32 s", sgpr++, ", ", word, '\n');
    return code;
  }
};

constexpr uint32_t gather16 = 0x80000001, gather32 = 0xC0000001;
const std::string load =
    "tensor_load_to_lds s[8:11], s[12:19], s[20:23], s[24:27]\n";

/// Word i of the data holds 100 + i.
Snippet snippetOf(const Tile &tile, const std::string &code) {
  Snippet snippet{"gfx1250", tile.setUp() + code};
  std::iota(snippet.data.begin(), snippet.data.end(), 100);
  return snippet;
}

Snippet loading(const Tile &tile, const std::string &before = "") {
  return snippetOf(tile,
                   before + load + "s_wait_tensorcnt 0\nds_load_b32 v2, v1");
}

Words firstDwords(const Snippet &snippet, size_t count) {
  Words words = snippet.resultLanes();
  words.resize(count);
  return words;
}

TEST(TensorTransfer, LoadsZerosPastTheExtents) {
  EXPECT_THAT(
      firstDwords(loading({.width = 3, .height = 3, .columns = 2, .rows = 2}),
                  10),
      ElementsAre(100, 101, 0, 116, 117, 0, 0, 0, 0, poison));
}

TEST(TensorTransfer, PaddingStaysUnwritten) {
  // Two dwords after every four.
  uint32_t padding = 1 << 20 | 1 << 22 | 1 << 25;
  EXPECT_THAT(
      firstDwords(loading({.height = 3, .padding = padding}), 9),
      ElementsAre(100, 101, 116, 117, poison, poison, 132, 133, poison));
  EXPECT_THAT(loading({.padding = 1 << 20 | 1 << 22}).fault(),
              HasSubstr("unpredictable"));
}

TEST(TensorTransfer, ACountOfZeroMovesNothing) {
  EXPECT_THAT(firstDwords(loading({.control = 0}), 1), ElementsAre(poison));
}

TEST(TensorTransfer, GathersRows) {
  Tile tile{
      .width = 1, .height = 3, .control = gather32, .indices = {5, 1, 5, 2}};
  EXPECT_THAT(firstDwords(loading(tile), 4),
              ElementsAre(180, 116, 180, poison));
  tile.control = gather16;
  tile.indices = {1 | 3 << 16, 16};
  EXPECT_THAT(firstDwords(loading(tile), 4), ElementsAre(116, 148, 0, poison));
  tile.indices = {3 | 1 << 16, 16};
  EXPECT_THAT(loading(tile).fault(), HasSubstr("never decrease"));
  EXPECT_THAT(loading({.height = 9, .control = gather32}).fault(),
              HasSubstr("holds 8 indices"));
}

TEST(TensorTransfer, StoresOnlyWithinTheExtents) {
  Words data = snippetOf({.width = 3, .columns = 2, .stride = 4}, R"(
    ds_store_b32 v1, v0
    s_wait_dscnt 0
    tensor_store_from_lds s[8:11], s[12:19])")
                   .run();
  data.resize(8);
  EXPECT_THAT(data, ElementsAre(0, 1, 102, 103, 3, 4, 106, 107));
}

TEST(TensorTransfer, AddressesCrossFourGiB) {
  auto advancedBy = [](const char *add) {
    Snippet snippet = loading({.stride = 128}, add);
    snippet.place = 0x3'0000'0000 - 512;
    return snippet;
  };
  EXPECT_THAT(firstDwords(advancedBy(""), 4), ElementsAre(100, 101, 228, 229));
  EXPECT_THAT(
      firstDwords(advancedBy("s_add_nc_u64 s[10:11], s[10:11], 512\n"), 4),
      ElementsAre(228, 229, 356, 357));
  EXPECT_THAT(advancedBy("s_add_co_u32 s10, s10, 512\n").fault(),
              HasSubstr("at 0x200000000, outside every tensor"));
}

TEST(TensorTransfer, MalformedDescriptors) {
  EXPECT_THAT(loading({}, "s_mov_b32 s11, s5\n").fault(), HasSubstr("type 0"));
  EXPECT_THAT(loading({.control = 5}).fault(), HasSubstr("reserved"));
  EXPECT_THAT(loading({}, "s_mov_b32 s9, 4084\n").fault(),
              HasSubstr("overrun"));
}

TEST(TensorTransfer, NeedsItsWaitsWithinAWave) {
  std::string code = load + R"(
    s_wait_tensorcnt 0
    ds_load_b32 v2, v1
    s_wait_dscnt 0
  )" + load + load;
  EXPECT_EQ(snippetOf({}, code).fault(), "(no error)");
  EXPECT_THAT(snippetOf({}, without(code, "tensorcnt")).fault(),
              HasSubstr("no wait has covered `tensor_load_to_lds"));
  EXPECT_THAT(snippetOf({}, without(code, "dscnt")).fault(),
              HasSubstr("no wait has covered `ds_load_b32"));
}

TEST(TensorTransfer, AnotherWavesWaitDoesNotCount) {
  auto fault = [](const char *ofLoader, const char *ofReader) {
    Snippet snippet = snippetOf(
        {},
        strCat("v_cmp_gt_u32 vcc_lo, 32, v0\ns_cbranch_vccz reader\n", load,
               ofLoader, "\ns_barrier_signal -1\ns_barrier_wait -1\ns_endpgm\n",
               "reader: s_barrier_signal -1\ns_barrier_wait -1\n", ofReader,
               "\nv_mov_b32 v3, 0\nds_load_b32 v2, v3"));
    snippet.waves = 2;
    return snippet.fault();
  };
  EXPECT_EQ(fault("s_wait_tensorcnt 0", ""), "(no error)");
  EXPECT_THAT(fault("", "s_wait_tensorcnt 0"), HasSubstr("in wave 0"));
  EXPECT_THAT(fault("s_wait_tensorcnt 1", ""), HasSubstr("LDS race"));
}

} // namespace
} // namespace kernelgen::test
