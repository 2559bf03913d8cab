//===- CountsTest.cpp - Bytes moved, and bank conflicts -------------------===//

#include "Harness.h"

#include <gtest/gtest.h>

namespace kernelgen::test {
namespace {

KernelStatistics countsOf(Snippet snippet) {
  EmulatorStatistics statistics;
  snippet.options.statistics = &statistics;
  snippet.ldsBytes = 32 << 10;
  snippet.run();
  return statistics.kernels.at(snippet.arch).at("k");
}

/// Lane l accesses l * `stride`, through v3.
uint64_t conflicts(const char *arch, unsigned stride, const char *access) {
  return countsOf(
             {arch, strCat("v_mul_u32_u24 v3, ", stride, ", v0\n", access)})
      .bankConflicts;
}

TEST(Counts, ConflictsFollowTheBanks) {
  const char *dword = "ds_read_b32 v2, v3";
  EXPECT_EQ(conflicts("gfx942", 4, dword), 0);
  EXPECT_EQ(conflicts("gfx942", 0, dword), 0) << "a broadcast";
  EXPECT_EQ(conflicts("gfx942", 2, "ds_read_u16 v2, v3"), 0);
  EXPECT_EQ(conflicts("gfx942", 132, dword), 0);
  EXPECT_EQ(conflicts("gfx942", 8, dword), 2) << "two ways, in two groups";
  EXPECT_EQ(conflicts("gfx942", 128, dword), 2 * 31);
  EXPECT_EQ(conflicts("gfx950", 128, dword), 31);
  EXPECT_EQ(conflicts("gfx1201", 8, dword), 1);
  EXPECT_EQ(conflicts("gfx1250", 8, dword), 0);
  EXPECT_EQ(conflicts("gfx1201", 8, "ds_load_2addr_b32 v[4:5], v3 offset1:1"),
            2);
  EXPECT_EQ(
      conflicts("gfx1201", 128, "s_mov_b32 exec_lo, 7\nds_store_b32 v3, v0"),
      2);
}

TEST(Counts, WideReadsConflictOnlyWithinTheirGroups) {
  // Two lanes on the same banks.
  auto pair = [](const char *arch, unsigned other,
                 const char *access = "ds_read_b128 v[4:7], v3") {
    return conflicts(arch, 256,
                     strCat("s_mov_b32 exec_hi, 0\ns_mov_b32 exec_lo, ",
                            1 | 1 << other, '\n', access)
                         .c_str());
  };
  for (const char *arch : {"gfx942", "gfx1100"}) {
    EXPECT_EQ(pair(arch, 20), 1);
    EXPECT_EQ(pair(arch, 4), 0);
    EXPECT_EQ(pair(arch, 4, "ds_write_b128 v3, v[4:7]"), 1);
  }
  EXPECT_EQ(pair("gfx950", 12), 1);
  EXPECT_EQ(pair("gfx950", 16), 0);
  EXPECT_EQ(pair("gfx1201", 7), 1);
  EXPECT_EQ(pair("gfx1201", 8), 0);
  EXPECT_EQ(pair("gfx1250", 15), 1);
  EXPECT_EQ(pair("gfx1250", 16), 0);
}

TEST(Counts, BytesForEachInstructionAndTheHotLoop) {
  KernelStatistics kernel = countsOf({.arch = "gfx1201",
                                      .code = R"(
    s_mov_b32 s8, 3
  top:
    global_load_b64 v[2:3], v1, s[4:5]
    s_wait_loadcnt 0
    v_wmma_f32_16x16x16_f16 v[16:23], v[8:11], v[8:11], 0
    s_add_co_i32 s8, s8, -1
    s_cmp_lg_u32 s8, 0
    s_cbranch_scc1 top
    s_mov_b32 exec_lo, 3
    ds_store_b16 v1, v0
    global_store_b8 v1, v0, s[4:5] offset:2048)",
                                      .workgroups = 2,
                                      .options = {.threads = 1}});
  EXPECT_EQ(kernel.hotLoop.instructions, 2 * 3 * 6);
  EXPECT_EQ(kernel.hotLoop.globalBytesRead, 2 * 3 * 32 * 8);
  EXPECT_EQ(kernel.hotLoop.operationsAwaited, 2 * 3);
  EXPECT_EQ(kernel.globalBytesRead, kernel.hotLoop.globalBytesRead + 2 * 8);
  EXPECT_EQ(kernel.ldsBytesWritten, 2 * 2 * 2);
  EXPECT_EQ(kernel.globalBytesWritten, 2 * 2);
  const InstructionStatistics &load = kernel.code.at(4);
  EXPECT_EQ(load.text, "global_load_b64 v[2:3], v1, s[4:5]");
  EXPECT_EQ(load.instructions, 2 * 3);
  EXPECT_EQ(load.globalBytesRead, kernel.hotLoop.globalBytesRead);
}

} // namespace
} // namespace kernelgen::test
