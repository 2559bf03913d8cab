//===- FaultTest.cpp - Each fault, and its clean twin ---------------------===//

#include "Harness.h"

#include <gmock/gmock.h>
#include <set>

namespace kernelgen::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const std::string clean = "(no error)";

/// The snippet is clean, and faults without any one of the named lines.
void expectEachNeeded(Snippet snippet,
                      std::initializer_list<const char *> lines,
                      const std::string &message) {
  const std::string code = snippet.code;
  for (uint64_t seed : {0, 1}) {
    snippet.options.seed = seed;
    snippet.code = code;
    EXPECT_EQ(snippet.fault(), clean) << code;
    for (const char *line : lines) {
      snippet.code = without(code, line);
      EXPECT_THAT(snippet.fault(), HasSubstr(message)) << snippet.code;
    }
  }
}

TEST(Faults, AccessOutsideEveryTensorNamesWhereAndWho) {
  Snippet snippet{.arch = "gfx942",
                  .code = "s_mul_i32 s8, s2, 4\nv_add_u32 v1, s8, v1\n"
                          "global_load_dword v2, v1, s[4:5] offset:3576",
                  .waves = 2,
                  .workgroups = 3,
                  .place = 0x10000};
  EXPECT_EQ(snippet.fault(), clean);
  snippet.workgroups = 4;
  EXPECT_THAT(snippet.fault(),
              AllOf(HasSubstr("workgroup (3, 0, 0), wave 1"),
                    HasSubstr("`global_load_dword v2, v1, s[4:5] offset:3576` "
                              "at 0x"),
                    HasSubstr("reads 4 bytes at 0x11000, outside every tensor"),
                    HasSubstr("'data'")));
}

TEST(Faults, OtherBadAddresses) {
  auto fault = [](const char *code) {
    return Snippet{"gfx1201", code}.fault();
  };
  EXPECT_THAT(fault("global_store_b8 v1, v0, s[4:5] offset:-1"),
              HasSubstr("writes 1 bytes"));
  EXPECT_THAT(fault("s_load_b64 s[8:9], s[4:5], 4092"), HasSubstr("outside"));
  EXPECT_THAT(fault("global_store_b32 v0, v0, s[0:1]"), HasSubstr("read-only"));
  EXPECT_THAT(fault("global_atomic_add_u32 v1, v0, s[4:5] offset:2"),
              HasSubstr("not aligned"));
  EXPECT_EQ(fault("ds_load_b32 v2, v1 offset:3968"), clean);
  EXPECT_THAT(fault("ds_load_b32 v2, v1 offset:3969"),
              HasSubstr("LDS overrun"));
  EXPECT_THAT(fault("ds_store_b32 v1, v1 offset:3972"), HasSubstr("0x1000"));
  EXPECT_EQ(fault("s_mov_b32 exec_lo, 0\nglobal_load_b32 v2, v[8:9], off"),
            clean);
  EXPECT_THAT(fault("v_mov_b32 v128, 0"), HasSubstr("allocates 128"));
}

TEST(Faults, EveryCounterNeedsItsWait) {
  expectEachNeeded({"gfx942", R"(
    global_load_dword v2, v1, s[4:5]
    s_waitcnt vmcnt(0)
    ds_write_b32 v1, v2
    ds_read_b32 v3, v1
    s_waitcnt lgkmcnt(0) ; LDS
    v_mov_b32 v3, 0
    s_load_dword s8, s[4:5], 0
    s_waitcnt lgkmcnt(0) ; scalar
    v_mov_b32 v2, s8)"},
                   {"vmcnt", "LDS", "scalar"}, "missing wait");
  expectEachNeeded({"gfx1250", R"(
    global_load_b128 v[4:7], v1, s[4:5]
    s_wait_loadcnt 0
    ds_bpermute_b32 v3, v1, v7
    s_wait_dscnt 0
    s_load_b32 s8, s[4:5], 0
    s_wait_kmcnt 0
    v_add_nc_u32 v2, s8, v3
    global_load_async_to_lds_b32 v1, v1, s[4:5]
    s_wait_asynccnt 0
    ds_load_b32 v2, v1)"},
                   {"loadcnt", "dscnt", "kmcnt", "asynccnt"}, "missing wait");
  expectEachNeeded({"gfx1250", R"(
    ds_store_b32 v1, v0
    s_wait_dscnt 0
    global_store_async_from_lds_b32 v1, v1, s[4:5]
    s_wait_asynccnt 0
    ds_store_b32 v1, v1)"},
                   {"dscnt", "asynccnt"}, "missing wait");
}

TEST(Faults, AFlatLoadNeedsBothItsCounters) {
  expectEachNeeded({"gfx1100", R"(
    v_mov_b32 v6, s4
    v_mov_b32 v7, s5
    flat_load_b32 v2, v[6:7]
    s_waitcnt vmcnt(0)
    s_waitcnt lgkmcnt(0)
    v_mov_b32 v3, v2)"},
                   {"vmcnt", "lgkmcnt"}, "missing wait");
}

TEST(Faults, StoresNeedAWaitBeforeTheBarrierThatPublishesThem) {
  auto handOver = [](const char *arch, const char *between) {
    return Snippet{
        .arch = arch,
        .code =
            strCat("v_xor_b32 v3, 256, v1\nglobal_store_dword v1, v0, s[4:5]\n",
                   between, "\nglobal_load_dword v2, v3, s[4:5]"),
        .waves = 4};
  };
  const char *split =
      "s_wait_storecnt 0\ns_barrier_signal -1\ns_barrier_wait -1";
  for (const char *arch : {"gfx1201", "gfx1250"})
    expectEachNeeded(handOver(arch, split), {"storecnt"},
                     "no wait for its store");
  expectEachNeeded(handOver("gfx1100", "s_waitcnt_vscnt null, 0\ns_barrier"),
                   {"vscnt"}, "no wait for its store");

  // Waves on one CU share a queue.
  EXPECT_EQ(handOver("gfx942", "s_barrier").fault(), clean);
  Snippet onOneCu = handOver("gfx1100", "s_barrier");
  onOneCu.directives = ".amdhsa_workgroup_processor_mode 0";
  EXPECT_EQ(onOneCu.fault(), clean);
}

TEST(Faults, AReplayedAccessNeedsItsRegisters) {
  Snippet snippet{"gfx1250", R"(
    s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1
    v_mov_b32 v3, v1
    v_mov_b32 v4, v1
    global_load_b32 v5, v3, s[4:5]
    global_load_b32 v6, v4, s[4:5]
    s_wait_xcnt 1
    v_mov_b32 v3, 0
    s_wait_loadcnt 0
    v_mov_b32 v4, 0
    global_store_b32 v1, v5, s[4:5]
    s_wait_xcnt 0
    s_mov_b32 exec_lo, 1)"};
  expectEachNeeded(snippet, {"xcnt 1", "loadcnt", "xcnt 0"}, "no s_wait_xcnt");
  snippet.code = without(without(snippet.code, "setreg"), "xcnt 1");
  EXPECT_EQ(snippet.fault(), clean) << "hardware waits in the other mode";
}

TEST(Faults, DirectLoadsToLdsRaceLikeAnyWrite) {
  // Each wave fills its own kilobyte, and reads the other's.
  expectEachNeeded({.arch = "gfx950",
                    .code = R"(
    v_lshlrev_b32 v3, 2, v1
    v_xor_b32 v4, 1024, v3
    v_readfirstlane_b32 s8, v3
    s_mov_b32 m0, s8
    global_load_lds_dwordx4 v3, s[4:5]
    s_waitcnt vmcnt(0)
    s_barrier ; filled
    ds_read_b128 v[8:11], v4
    s_waitcnt lgkmcnt(0)
    s_barrier ; drained
    global_load_lds_dwordx4 v3, s[4:5])",
                    .waves = 2},
                   {"vmcnt", "filled", "lgkmcnt", "drained"}, "LDS race");
}

TEST(Faults, ScratchOverrun) {
  auto fault = [](const char *code) {
    return Snippet{.arch = "gfx1201",
                   .code = code,
                   .directives = ".amdhsa_private_segment_fixed_size 16"}
        .fault();
  };
  EXPECT_EQ(fault("scratch_store_b32 off, v0, off offset:12"), clean);
  EXPECT_THAT(fault("scratch_store_b32 off, v0, off offset:13"),
              HasSubstr("scratch overrun"));
  EXPECT_THAT(fault("scratch_load_b32 v2, v1, off"), HasSubstr("lane 4"));
}

TEST(Faults, AWaitCoversAllButTheNewest) {
  auto fault = [](const char *arch, const char *between) {
    return Snippet{arch, strCat("global_load_dword v2, v1, s[4:5]\n", between,
                                "\nv_mov_b32 v4, v2")}
        .fault();
  };
  EXPECT_THAT(fault("gfx942", "s_waitcnt vmcnt(1)"),
              HasSubstr("uses v2, but no wait has covered the load "
                        "`global_load_dword v2"));
  // A store takes a place among the loads on gfx9, but not on gfx12.
  EXPECT_EQ(
      fault("gfx942", "global_store_dword v1, v0, s[4:5]\ns_waitcnt vmcnt(1)"),
      clean);
  EXPECT_THAT(
      fault("gfx1201", "global_store_b32 v1, v0, s[4:5]\ns_wait_loadcnt 1"),
      HasSubstr("missing wait"));
  EXPECT_EQ(fault("gfx1201", "global_load_b32 v3, v1, s[4:5]\n"
                             "s_wait_loadcnt_dscnt 0x100"),
            clean);
}

TEST(Faults, ScalarLoadsReturnInAnyOrder) {
  EXPECT_THAT((Snippet{"gfx1201", R"(
    s_load_b32 s8, s[4:5], 0
    s_load_b32 s9, s[4:5], 4
    s_wait_kmcnt 1
    s_mov_b32 s10, s8)"}
                   .fault()),
              HasSubstr("uses s8"));
}

TEST(Faults, WavesMustWaitAndThenMeetToShareLds) {
  // Each thread reads what a thread of the other wave wrote.
  expectEachNeeded({.arch = "gfx942",
                    .code = R"(
    v_xor_b32 v3, 256, v1
    ds_write_b32 v1, v0
    s_waitcnt lgkmcnt(0) ; written
    s_barrier ; filled
    ds_read_b32 v2, v3
    s_waitcnt lgkmcnt(0) ; read
    s_barrier ; drained
    ds_write_b32 v1, v1)",
                    .waves = 2},
                   {"written", "filled", "; read", "drained"}, "LDS race");
}

TEST(Faults, ASplitBarrierOrdersFromSignalToWait) {
  auto fault = [](const char *middle) {
    return Snippet{
        .arch = "gfx1201",
        .code = strCat("v_xor_b32 v3, 128, v1\nds_store_b32 v1, v0\n", middle),
        .waves = 2}
        .fault();
  };
  const std::string wait = "s_wait_dscnt 0\n", load = "ds_load_b32 v2, v3\n";
  const std::string signal = "s_barrier_signal -1\n";
  const std::string pass = "s_barrier_wait -1\n";
  EXPECT_EQ(fault((wait + signal + pass + load).c_str()), clean);
  EXPECT_THAT(fault((signal + wait + pass + load).c_str()), HasSubstr("race"));
  EXPECT_THAT(fault((wait + signal + load + pass).c_str()), HasSubstr("race"));
  EXPECT_THAT(fault(pass.c_str()),
              AllOf(HasSubstr("deadlock"), HasSubstr("signalled it: 0, 1")));
  EXPECT_THAT(fault(signal.c_str()), HasSubstr("ends after a signal"));
  EXPECT_THAT(fault((signal + signal).c_str()), HasSubstr("barrier mismatch"));
}

TEST(Faults, SomeSharingIsNoRace) {
  auto fault = [](const char *code) {
    return Snippet{
        .arch = "gfx1201",
        .code = strCat("v_mov_b32 v3, 0\nv_lshrrev_b32 v4, 5, v0\n", code),
        .waves = 4}
        .fault();
  };
  EXPECT_EQ(fault("ds_add_u32 v3, v0"), clean);
  EXPECT_THAT(fault("ds_add_u32 v3, v0\nds_load_b32 v2, v3"),
              HasSubstr("race"));
  EXPECT_EQ(fault("ds_store_b32 v3, v3"), clean) << "the same value";
  EXPECT_THAT(fault("ds_store_b32 v3, v4"), HasSubstr("race"));
  EXPECT_EQ(fault("ds_store_b8 v4, v4"), clean) << "each wave has a byte";
}

TEST(Faults, ALateReadIsToleratedOnlyIfAskedAndProbablySafe) {
  Snippet snippet{.arch = "gfx942",
                  .code = R"(
    v_xor_b32 v3, 256, v1
    ds_read_b32 v2, v3
    s_barrier
    ds_read_b32 v4, v1 offset:1024
    s_waitcnt lgkmcnt(0)
    ds_write_b32 v1, v1)",
                  .waves = 2};
  EXPECT_THAT(snippet.fault(), HasSubstr("LDS race"));
  std::vector<std::string> warnings;
  snippet.options.warn = [&](const std::string &text) {
    warnings.push_back(text);
  };
  EXPECT_EQ(snippet.fault(), clean);
  EXPECT_THAT(warnings,
              testing::ElementsAre(HasSubstr("`ds_write_b32 v1, v1`")));
  const std::string code = snippet.code;
  for (const char *line : {"s_barrier", "offset:1024", "s_waitcnt"}) {
    snippet.code = without(code, line);
    EXPECT_THAT(snippet.fault(), HasSubstr("LDS race")) << line;
  }
}

TEST(Faults, WavesInStepMayBeAllowedToRace) {
  std::string warnings;
  Snippet snippet{.arch = "gfx1201",
                  .code = "v_xor_b32 v3, 128, v1\nds_store_b32 v1, v0\n.rept "
                          "100\nv_nop\n.endr\nds_load_b32 v2, v3",
                  .waves = 2,
                  .options = {.warn = [&](auto &text) { warnings += text; }}};
  EXPECT_THAT(snippet.fault(), HasSubstr("LDS race"));
  snippet.options.allowsRaces = true;
  Words lanes = snippet.resultLanes();
  EXPECT_THAT((std::array{lanes[0], lanes[32]}), testing::ElementsAre(32, 0));
  EXPECT_THAT(warnings, HasSubstr("`ds_load_b32 v2, v3`"));
}

TEST(Faults, UnequalCountsOfBarriersAreWarnedOf) {
  std::string warnings;
  Snippet snippet{.arch = "gfx942",
                  .code = R"(
    v_readfirstlane_b32 s8, v0
    s_cmp_eq_u32 s8, 0
    s_cbranch_scc1 done
    s_barrier
  done:)",
                  .waves = 2,
                  .options = {.warn = [&](auto &text) { warnings += text; }}};
  EXPECT_EQ(snippet.fault(), clean);
  EXPECT_THAT(std::exchange(warnings, ""), HasSubstr("barrier mismatch"));
  snippet.code = without(snippet.code, "s_cbranch");
  EXPECT_EQ(snippet.fault(), clean);
  EXPECT_EQ(warnings, "");
}

TEST(Faults, ALoneWaveIgnoresBarriers) {
  EXPECT_EQ(
      (Snippet{"gfx1201", "s_barrier_wait -1\ns_barrier_signal -1"}.fault()),
      clean);
}

TEST(Faults, AWaveThatPollsLetsTheOthersRun) {
  Snippet snippet{.arch = "gfx1201",
                  .code = R"(
    v_mov_b32 v3, 0
    v_mov_b32 v4, 1
    global_atomic_add_u32 v3, v4, s[4:5]
  poll:
    global_load_b32 v2, v3, s[4:5]
    s_wait_loadcnt 0
    v_cmp_ne_u32 vcc_lo, 64, v2
    s_cbranch_vccnz poll)",
                  .waves = 2};
  EXPECT_EQ(snippet.fault(), clean);
}

TEST(Faults, AWaveThatHasEndedCountsAsArrived) {
  EXPECT_EQ((Snippet{.arch = "gfx942",
                     .code = "v_cmp_gt_u32 vcc, 64, v0\ns_cbranch_vccz end\n"
                             "s_barrier\ns_barrier\nend:",
                     .waves = 3}
                 .fault()),
            clean);
}

TEST(Faults, TheSeedChoosesTheOrderOfWaves) {
  Snippet snippet{.arch = "gfx1201",
                  .code = "v_mov_b32 v3, 0\nglobal_store_b32 v3, v0, s[4:5]",
                  .waves = 8};
  std::set<uint32_t> lastWriters;
  for (snippet.options.seed = 0; snippet.options.seed < 6;
       ++snippet.options.seed)
    lastWriters.insert(snippet.run()[0]);
  EXPECT_GT(lastWriters.size(), 1);
  EXPECT_EQ(snippet.run(), snippet.run());
}

TEST(Faults, ControlFlow) {
  EXPECT_THAT((Snippet{.arch = "gfx942",
                       .code = "again: s_branch again",
                       .options = {.instructionBudget = 1000}}
                   .fault()),
              HasSubstr("budget of 1000"));
  EXPECT_THAT((Snippet{"gfx942", "s_setpc_b64 s[4:5]"}.fault()),
              HasSubstr("no instruction"));
  EXPECT_THAT((Snippet{"gfx942", "s_branch 1000"}.fault()),
              HasSubstr("no instruction"));
  EXPECT_THAT((Snippet{"gfx942", "s_branch 1\ns_endpgm\ns_trap 2"}.fault()),
              HasSubstr("trapped"));
}

TEST(Faults, MatrixInstructionsNeedEveryLane) {
  EXPECT_THAT(
      (Snippet{"gfx1201", "s_mov_b32 exec_lo, 0xffff\n"
                          "v_wmma_f32_16x16x16_bf16 v[8:15], v[0:3], v[4:7], 0"}
           .fault()),
      HasSubstr("EXEC is 0xffff"));
  EXPECT_THAT(
      (Snippet{"gfx950", "s_mov_b64 exec, 1\nds_read_b64_tr_b16 v[2:3], v1"}
           .fault()),
      HasSubstr("every lane"));
  EXPECT_THAT((Snippet{"gfx950", "ds_read_b64_tr_b16 v[2:3], v1"}.fault()),
              HasSubstr("not aligned"));
  EXPECT_THAT((Snippet{"gfx1100",
                       "v_wmma_f32_16x16x16_f16 v[16:23], v[0:7], v[8:15], 0"}
                   .fault()),
              HasSubstr("v0 do not repeat"));
}

TEST(Faults, WhatIsNotModelledIsNamed) {
  auto refusal = [](const char *arch, const char *code) {
    return Snippet{arch, code}.fault(ErrorKind::BadInput);
  };
  EXPECT_THAT(refusal("gfx942", "v_cubeid_f32 v2, v0, v0, v0"),
              AllOf(HasSubstr("`v_cubeid_f32"), HasSubstr("does not model")));
  EXPECT_THAT(refusal("gfx942", "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], "
                                "v[2:3], 0 blgp:1"),
              HasSubstr("the modifier `blgp:1`"));
  EXPECT_THAT(refusal("gfx1201", "v_mul_u32_u24 v2, v0, v0 clamp"),
              HasSubstr("the modifier `clamp`"));
  EXPECT_THAT(refusal("gfx1201", "s_round_mode 1"), HasSubstr("float mode"));
  EXPECT_THAT(refusal("gfx1201", ".long 0xffffffff"), HasSubstr("0xffffffff"));
  EXPECT_THAT(
      refusal("gfx90a", "v_mfma_f32_16x16x4f16 v[4:19], v[0:1], v[2:3], 0"),
      HasSubstr("several blocks"));
}

} // namespace
} // namespace kernelgen::test
