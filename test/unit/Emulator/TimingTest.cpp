//===- TimingTest.cpp - Loops whose cycles can be worked out by hand ------===//

#include "kernelgen/Emulator/Timing.h"

#include "Toolchain.h"
#include "kernelgen/Support/Text.h"

#include <gtest/gtest.h>

namespace kernelgen::test {
namespace {

constexpr Calibration plain{.launchSeconds = 1e-6,
                            .memoryCycles = 500,
                            .pathShare = 1,
                            .memoryShare = 1,
                            .throttle = 0,
                            .contention = 0};

// 16 cycles and 8,192 flops on gfx942.
const std::string mfma =
    "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]\n";
const std::string load = "global_load_dwordx4 v[8:11], v12, s[0:1]\n";
const std::string add = "v_add_f32 v20, v21, v22\n";

std::string times(int count, const std::string &code) {
  return strCat(".rept ", count, '\n', code, ".endr\n");
}

std::optional<TimingModel>
modelOf(const std::string &arch, const std::string &code, unsigned waves = 4) {
  std::string file = assemble(
      arch, strCat(".text\n.globl k\n.p2align 8\n.type k,@function\nk:\n", code,
                   "s_endpgm\n.rodata\n.p2align 6\n.amdhsa_kernel k\n"
                   ".amdhsa_next_free_sgpr 16\n.amdhsa_next_free_vgpr 64\n",
                   arch.starts_with("gfx9") ? ".amdhsa_accum_offset 64\n" : "",
                   ".end_amdhsa_kernel\n"));
  CodeObject object = CodeObject::read(std::as_bytes(std::span(file)));
  KernelCode kernel = object.kernel("k");
  kernel.metadata.maxThreads = waves * kernel.descriptor.waveSize();
  return TimingModel::of(object, kernel);
}

std::string loop(const std::string &body) {
  return "top:\n" + body + "s_cbranch_scc1 top\n";
}

LoopTiming timeOf(const std::string &arch, const std::string &body,
                  unsigned groups = 1, unsigned waves = 4) {
  return modelOf(arch, loop(body), waves).value().timeLoop(groups, plain);
}

TEST(Timing, MatrixInstructionsTakeTheManualsCycles) {
  const std::string mx =
      "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[8:11], v[16:19], v[0:3]";
  const std::tuple<const char *, std::string, double> cases[] = {
      {"gfx90a", "v_mfma_f32_16x16x16f16 v[0:3], v[4:5], v[6:7], v[0:3]", 32},
      {"gfx942", mfma, 16},
      {"gfx942", "v_mfma_i32_32x32x16_i8 v[0:15], v[16:17], v[18:19], 0", 32},
      {"gfx950", mfma, 16},
      {"gfx950", "v_mfma_f32_16x16x32_bf16 v[0:3], v[4:7], v[8:11], 0", 16},
      {"gfx950", "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[8:15], v[16:23], 0",
       32},
      {"gfx950", mx + " cbsz:4 blgp:4", 16},
      {"gfx1151", "v_wmma_i32_16x16x16_iu8 v[0:7], v[8:11], v[12:15], 0", 32},
      {"gfx1201", "v_wmma_f32_16x16x16_bf16 v[0:7], v[8:11], v[12:15], 0", 16},
      {"gfx1201", "v_wmma_f32_16x16x16_fp8_fp8 v[0:7], v[8:9], v[10:11], 0", 8},
      {"gfx1250", "v_wmma_f32_16x16x32_bf16 v[0:7], v[8:15], v[16:23], 0", 8},
      {"gfx1250", "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], 0", 16},
      {"gfx1250", "v_wmma_f32_16x16x64_fp8_fp8 v[0:7], v[8:15], v[16:23], 0",
       4},
  };
  for (const auto &[arch, instruction, cycles] : cases) {
    LoopTiming timing = timeOf(arch, instruction + "\n");
    EXPECT_DOUBLE_EQ(timing.cycles, cycles) << arch << ' ' << instruction;
    EXPECT_DOUBLE_EQ(timing.busy, 1) << arch << ' ' << instruction;
  }
}

TEST(Timing, CdnaHidesVectorWorkBehindAProductAndRdnaDoesNot) {
  // Four cycles each for the product's issue, the adds and the branch.
  EXPECT_DOUBLE_EQ(timeOf("gfx942", mfma + times(2, add)).cycles, 16);
  LoopTiming crowded = timeOf("gfx942", mfma + times(14, add));
  EXPECT_DOUBLE_EQ(crowded.cycles, 64);
  EXPECT_DOUBLE_EQ(crowded.busy, 0.25);
  EXPECT_EQ(crowded.mainWait(), WaitCause::Valu);

  std::string wmma = "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[12:15], 0\n";
  EXPECT_DOUBLE_EQ(timeOf("gfx1201", wmma + times(8, add)).cycles, 16 + 8 + 1);
  // In a chain, all but the first wait five cycles for the one before.
  EXPECT_DOUBLE_EQ(
      timeOf("gfx1201", wmma + times(8, "v_add_f32 v20, v20, v22\n")).cycles,
      16 + 7 * 5 + 1 + 1);
}

TEST(Timing, RegistersInOtherBanksAreOtherRegisters) {
  std::string wmma = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], 0\n";
  std::string chain = times(16, "v_add_f32 v40, v40, v41\n");
  EXPECT_DOUBLE_EQ(timeOf("gfx1250", wmma + chain).cycles, 16 * 5);
  EXPECT_DOUBLE_EQ(
      timeOf("gfx1250", "s_set_vgpr_msb 0x40\n" + wmma + chain).cycles, 18);
}

TEST(Timing, AWaitCostsTheLatencyUnlessLoadsRunAheadOrOtherWavesFillIt) {
  // Four waves move 1 KiB each at 64 bytes a cycle. The wait and the branch
  // take four cycles each, and the 32 products start 16 apart.
  std::string products = times(32, mfma);
  std::string waiting = load + "s_waitcnt vmcnt(0)\n" + products;
  LoopTiming alone = timeOf("gfx942", waiting);
  EXPECT_DOUBLE_EQ(alone.cycles, 64 + 500 + 4 + 31 * 16 + 4 + 4);
  EXPECT_EQ(alone.mainWait(), WaitCause::Memory);
  EXPECT_DOUBLE_EQ(
      timeOf("gfx942", load + "s_waitcnt vmcnt(2)\n" + products).busy, 1);
  EXPECT_GT(timeOf("gfx942", waiting, 4).busy, 0.95);
}

TEST(Timing, FourSimdsShareTheLds) {
  // Each read is 4 KiB for the unit: 32 cycles, or 16 with twice the banks.
  std::string body = times(8, "ds_read_b128 v[8:11], v12\n") +
                     "s_waitcnt lgkmcnt(14)\n" + mfma;
  EXPECT_DOUBLE_EQ(timeOf("gfx942", body).cycles, 8 * 32);
  EXPECT_DOUBLE_EQ(timeOf("gfx950", body).cycles, 8 * 16);
  EXPECT_EQ(timeOf("gfx942", body).mainWait(), WaitCause::Lds);
}

TEST(Timing, ABarrierKeepsAWorkgroupsWavesFromCoveringForEachOther) {
  std::string body =
      "s_barrier\n" + load + "s_waitcnt vmcnt(0)\n" + times(64, mfma);
  EXPECT_GT(timeOf("gfx942", body, 2, 4).busy, 0.95);
  // One workgroup of as many waves: the first load, then everyone's products.
  EXPECT_NEAR(timeOf("gfx942", body, 1, 8).cycles, 564 + 2 * 64 * 16, 32);
}

TEST(Timing, ALaunchTakesWholeRoundsOrItsBytesTime) {
  std::optional<TimingModel> model = modelOf("gfx942", loop(mfma));
  // A tile is 1,000 trips of four waves: 16 microseconds.
  auto estimate = [&](int64_t tiles, double bytes) {
    return estimateTime(model,
                        {.units = 10,
                         .hertz = 1e9,
                         .bytesPerSecond = 1e12,
                         .groups = 10,
                         .tiles = tiles,
                         .flops = tiles * 4 * 1000 * 8192.0,
                         .distinctBytes = bytes},
                        plain);
  };
  EXPECT_NEAR(estimate(1, 0).seconds, 17e-6, 1e-8);
  EXPECT_NEAR(estimate(10, 0).seconds, 17e-6, 1e-8);
  EXPECT_NEAR(estimate(11, 0).seconds, 33e-6, 1e-8);
  EXPECT_EQ(estimate(10, 0).limit, "matrix");
  EXPECT_NEAR(estimate(10, 1e8).seconds, 101e-6, 1e-8);
  EXPECT_EQ(estimate(10, 1e8).limit, "memory");
}

TEST(Timing, ATilePaysForTheCodeAroundItsLoop) {
  // The guard is not taken, and the wave ends once its store is done.
  std::string store = "s_cbranch_execz end\n"
                      "global_store_dwordx4 v12, v[8:11], s[0:1]\nend:\n";
  auto cyclesOf = [](const std::string &code) {
    TimedLaunch launch{
        .units = 1, .hertz = 1, .groups = 1, .tiles = 1, .flops = 4 * 8192};
    return modelOf("gfx942", code).value().timeTiles(launch, plain).seconds;
  };
  EXPECT_DOUBLE_EQ(cyclesOf(times(100, add) + loop(mfma) + store),
                   100 * 4 + 3 * 4 + 64 + 500);
  EXPECT_DOUBLE_EQ(cyclesOf(times(100, add) + mfma), 100 * 4 + 16);
}

TEST(Timing, AWorkgroupTooLargeToLaunchIsHalvedUntilItFits) {
  // A unit holds 32 waves.
  Occupancy occupancy = modelOf("gfx942", loop(mfma), 128).value().occupancy();
  EXPECT_EQ(occupancy.wavesPerGroup, 32U);
  EXPECT_EQ(occupancy.groups, 1U);
}

TEST(Timing, AKernelWithoutProductsWaitsForEachLoadThatItNeeds) {
  auto cyclesOf = [](const std::string &code, int64_t groups, double bytes) {
    TimedLaunch launch{
        .units = 1, .hertz = 1, .groups = groups, .distinctBytes = bytes};
    return modelOf("gfx942", code).value().timeTiles(launch, plain).seconds;
  };
  std::string wait = "s_waitcnt vmcnt(0)\n";
  // Four waves' loads take 64 cycles of the path, and then the latency.
  EXPECT_NEAR(cyclesOf(load + load + wait, 1, 0), 2 * 64 + 500, 16);
  EXPECT_NEAR(cyclesOf(times(2, load + wait), 1, 0), 2 * (64 + 500), 16);
  // A unit holds eight workgroups; and a loop runs until the bytes are read.
  EXPECT_DOUBLE_EQ(cyclesOf(load, 16, 0), 2 * cyclesOf(load, 8, 0));
  EXPECT_DOUBLE_EQ(cyclesOf(loop(load), 1, 10 * 4096),
                   10 * cyclesOf(loop(load), 1, 0));
}

TEST(Timing, BytesInFlightCountIdleUnitsAndTimeSpentOnArithmetic) {
  auto inFlight = [](const std::string &work, int64_t tiles) {
    std::string trip = load + "s_waitcnt vmcnt(0)\n" + work + mfma;
    // A tile is 100 trips of four waves, which load 4 KiB between them.
    TimedLaunch launch{.units = 10,
                       .hertz = 1e9,
                       .bytesPerSecond = 1e11,
                       .groups = tiles,
                       .tiles = tiles,
                       .flops = tiles * 4 * 100 * 8192.0,
                       .distinctBytes = tiles * 100 * 4096.0};
    EXPECT_DOUBLE_EQ(bytesToCoverLatency(launch, plain), 10 * 500);
    return estimateTime(modelOf("gfx942", loop(trip)), launch, plain)
        .bytesInFlight;
  };
  double alone = inFlight("", 10);
  EXPECT_NEAR(alone, 4096 * 500 / 580.0, 64);
  EXPECT_DOUBLE_EQ(inFlight("", 5), alone / 2);
  EXPECT_NEAR(inFlight("", 20), 2 * alone, alone / 10);
  EXPECT_NEAR(inFlight(times(145, add), 10), alone / 2, 64);
}

TEST(Timing, ThereIsNoModelOfUnknownProducts) {
  EXPECT_FALSE(modelOf(
      "gfx942", loop("v_mfma_f64_16x16x4_f64 v[0:7], v[8:9], v[10:11], 0\n")));
}

} // namespace
} // namespace kernelgen::test
