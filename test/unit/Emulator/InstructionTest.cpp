//===- InstructionTest.cpp - What ordinary code does not reach ------------===//
//
// Each case leaves a value in v2. The expected values are worked from the
// manuals.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <gtest/gtest.h>
#include <numeric>

namespace kernelgen::test {
namespace {

constexpr uint32_t poison = 0x7FC17FC1;

/// Word i of the data holds 100 + i.
template <typename Expected>
void expectLanes(const char *arch, const std::string &code, Expected ofLane) {
  Snippet snippet{arch, code};
  std::iota(snippet.data.begin(), snippet.data.end(), 100);
  Words expected;
  for (uint32_t lane = 0; lane < waveSizeOf(arch); ++lane)
    expected.push_back(ofLane(lane));
  EXPECT_EQ(snippet.resultLanes(), expected) << arch << ":\n" << code;
}

void expectValue(const char *arch, const std::string &code, uint32_t value) {
  expectLanes(arch, code, [&](uint32_t) { return value; });
}

// clang-format off
TEST(Instructions, RegistersAndLdsStartAsPoison) {
  expectValue("gfx942", "", poison);
  expectValue("gfx1201", "v_mov_b32 v2, s20", poison);
  expectValue("gfx1250", "ds_load_b32 v2, v1", poison);
}

TEST(Instructions, TranscendentalsFlushSubnormals) {
  expectValue("gfx942", "v_exp_f32 v2, 0xc2fc0000", 0x00800000); // 2^-126
  expectValue("gfx942", "v_exp_f32 v2, 0xc2fe0000", 0);          // 2^-127
  expectValue("gfx1201", "v_exp_f32 v2, 0.5", 0x3FB504F3);
  expectValue("gfx1201", "v_log_f32 v2, 0x00400000", 0xFF800000);
  expectValue("gfx1250", "v_rcp_f32 v2, 0x7f000000", 0);
  expectValue("gfx1250", "v_s_rsq_f32 s8, 4.0\nv_mov_b32 v2, s8", 0x3F000000);
}

TEST(Instructions, ModeDecidesOtherSubnormals) {
  const std::string halve = "v_mov_b32 v3, 0x00800000\nv_mul_f32 v2, 0.5, v3";
  expectValue("gfx1201", halve, 0x00400000);
  expectValue("gfx1201", "s_denorm_mode 12\n" + halve, 0);
  expectValue("gfx942", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0\n" + halve, 0);
  expectValue("gfx942", "s_getreg_b32 s8, hwreg(HW_REG_MODE, 4, 4)\nv_mov_b32 v2, s8", 15);
}

TEST(Instructions, Gfx90aFlushesInDotProducts) {
  const std::string dot = "v_mov_b32 v3, 0x00010001\nv_dot2_f32_f16 v2, v3, v3, 0";
  expectValue("gfx1201", dot, 0x28000000); // 2^-47
  expectValue("gfx90a", dot, 0);
  expectValue("gfx90a", "v_mov_b32 v3, 0x40003c00\nv_mov_b32 v2, 1.0\nv_dot2c_f32_f16 v2, v3, v3", 0x40C00000);
}

TEST(Instructions, EntryPrefetchNeitherFaultsNorHoldsItsRegisters) {
  expectValue("gfx1250", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1\n"
                         "s_mov_b64 s[64:65], 0\nv_nop\nglobal_prefetch_b8 v0, s[64:65] scope:SCOPE_SE\n"
                         "s_mov_b32 s64, 7\nv_mov_b32 v0, s64\nv_mov_b32 v2, v0", 7);
}

TEST(Instructions, Modifiers) {
  expectValue("gfx1201", "v_mov_b32 v3, -2.0\nv_add_f32 v2, -|v3|, 0.5 mul:4", 0xC0C00000);
  expectValue("gfx1201", "v_add_f32 v2, 1.0, 0.5 clamp", 0x3F800000);
  expectValue("gfx1201", "v_add_f32 v2, v2, 0.5 clamp", 0);
  const std::string set = "v_mov_b32 v2, 0x11223344\nv_mov_b32 v3, 0x0180ff02\n";
  expectValue("gfx942", set + "v_add_u32_sdwa v2, sext(v3), v3 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1 src1_sel:BYTE_0", 0x11220144);
  expectValue("gfx942", set + "v_mov_b32_sdwa v2, v3 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:BYTE_2", 0xFFFF8000);
  expectValue("gfx942", set + "v_add_u16 v2, v3, v3", 0x0000FE04);
  expectValue("gfx942", set + "v_mad_u16 v2, v3, 2, v3 op_sel:[1,0,0,1]", 0x02023344);
  expectValue("gfx1201", set + "v_add_nc_u16 v2, v3, v3", 0x1122FE04);
  expectValue("gfx1201", set + "v_add_nc_u16 v2, v3, v3 op_sel:[1,1,1]", 0x03003344);
}

TEST(Instructions, HalfPrecisionFmaRoundsOnce) {
  // 3 * 683 is a tie in f16, and f32 loses the 2^-24 that breaks it.
  expectValue("gfx942", "v_mov_b32 v2, 0\nv_mov_b32 v3, 0x4200\nv_mov_b32 v4, 0x6156\nv_fma_f16 v2, v3, v4, 1", 0x6801);
}

TEST(Instructions, PackedScalars) {
  // LLVM will not assemble the same addition for gfx1250, where it ignores s9.
  const std::string set = "s_mov_b32 s8, 1.0\ns_mov_b32 s9, 4.0\n", take = "\nv_mov_b32 v2, v5";
  expectValue("gfx942", set + "v_pk_add_f32 v[4:5], s[8:9], s[8:9]" + take, 0x41000000);
  expectValue("gfx1250", set + ".long 0xcc294004, 0x18001008" + take, 0x40000000);
  expectLanes("gfx942", "v_pk_mov_b32 v[2:3], v[0:1], v[0:1] op_sel:[1,0]", [](uint32_t l) { return 4 * l; });
  // An inline bf16 constant lies in the top half.
  expectValue("gfx1250", "v_mov_b32 v3, 0x3f803f80\nv_pk_mul_bf16 v2, v3, 2.0", 0x40000000);
}

TEST(Instructions, DualHalvesReadBeforeEitherWrites) {
  expectLanes("gfx1201", "v_mov_b32 v3, 7\nv_dual_mov_b32 v3, v0 :: v_dual_add_nc_u32 v2, v3, v1", [](uint32_t l) { return 7 + 4 * l; });
}

TEST(Instructions, ExecMasksLanes) {
  expectLanes("gfx942", "v_cmpx_gt_u32 vcc, 40, v0\nv_mov_b32 v2, 1", [](uint32_t l) { return l < 40 ? 1 : poison; });
  expectValue("gfx1201", "v_cmpx_lt_u32 4, v0\nv_readfirstlane_b32 s8, v1\ns_mov_b32 exec_lo, -1\nv_mov_b32 v2, s8", 20);
  expectValue("gfx1201", "s_mov_b32 exec_lo, 6\nv_cmp_eq_u32 s8, v0, v0\ns_mov_b32 exec_lo, -1\nv_mov_b32 v2, s8", 6);
  expectLanes("gfx942", "v_readlane_b32 s8, v1, 63\nv_writelane_b32 v2, s8, 2", [](uint32_t l) { return l == 2 ? 252 : poison; });
  expectLanes("gfx942", "v_mbcnt_lo_u32_b32 v2, -1, 0\nv_mbcnt_hi_u32_b32 v2, 1, v2", [](uint32_t l) { return std::min(l, 33U); });
}

TEST(Instructions, Dpp) {
  const std::string move = "v_mov_b32_dpp v2, v0 ";
  expectLanes("gfx942", move + "row_shr:3", [](uint32_t l) { return l % 16 < 3 ? poison : l - 3; });
  expectLanes("gfx942", move + "row_shl:1 bound_ctrl:1", [](uint32_t l) { return l % 16 == 15 ? 0 : l + 1; });
  expectLanes("gfx942", move + "row_bcast:15 row_mask:0xa", [](uint32_t l) { return l & 16 ? (l & 32) + 15 : poison; });
  expectLanes("gfx942", move + "wave_ror:1", [](uint32_t l) { return (l + 63) % 64; });
  expectLanes("gfx1201", move + "row_ror:1 bank_mask:1", [](uint32_t l) { return l % 16 < 4 ? (l & 16) + (l + 15) % 16 : poison; });
  expectLanes("gfx1201", move + "dpp8:[7,6,5,4,3,2,1,0]", [](uint32_t l) { return l ^ 7; });
  const std::string evenLanes = "s_mov_b32 exec_lo, 0x55555555\n" + move + "quad_perm:[1,0,3,2]";
  expectValue("gfx1201", evenLanes, poison);
  expectLanes("gfx1201", evenLanes + " fi:1", [](uint32_t l) { return l % 2 ? poison : l + 1; });
}

TEST(Instructions, Permutes) {
  expectLanes("gfx942", "ds_bpermute_b32 v2, v1, v0 offset:12", [](uint32_t l) { return (l + 3) % 64; });
  expectLanes("gfx1201", "ds_permute_b32 v2, v1, v0 offset:12", [](uint32_t l) { return (l + 29) % 32; });
  const std::string swizzle = "ds_swizzle_b32 v2, v0 offset:";
  expectLanes("gfx942", swizzle + "0x401f", [](uint32_t l) { return l ^ 16; });
  expectLanes("gfx942", swizzle + "0x1c1f", [](uint32_t l) { return l ^ 7; });
  expectLanes("gfx942", swizzle + "0x0078", [](uint32_t l) { return (l & 56) | 3; });
  expectLanes("gfx942", swizzle + "0x0456", [](uint32_t l) { return ((l & 54) | 2) ^ 1; });
  expectLanes("gfx1201", swizzle + "0x801b", [](uint32_t l) { return l ^ 3; });
  expectLanes("gfx1201", "s_mov_b32 s8, 0x76543210\nv_permlanex16_b32 v2, v0, s8, 5", [](uint32_t l) { return (~l & 16) + (l % 16 < 8 ? l % 8 : l % 16 == 8 ? 5 : 0); });
  expectLanes("gfx1250", "v_mov_b32 v2, v1\nv_permlane16_swap_b32 v2, v0", [](uint32_t l) { return l < 16 ? 4 * l : l - 16; });
}

TEST(Instructions, VgprsPast255) {
  // Writes v258, and then adds it to the v2 that was there all along.
  expectLanes("gfx1250", "v_mov_b32 v2, 5\ns_set_vgpr_msb 0x40\nv_mov_b32 v2, v0\ns_set_vgpr_msb 0x04\nv_add_nc_u32 v2, v2, v2\ns_set_vgpr_msb 0", [](uint32_t l) { return l + 5; });
}

TEST(Instructions, GlobalAddresses) {
  expectLanes("gfx942", "global_load_dword v2, v1, s[4:5] offset:8", [](uint32_t l) { return 102 + l; });
  expectLanes("gfx1250", "global_load_b64 v[2:3], v0, s[4:5] offset:4 scale_offset", [](uint32_t l) { return 101 + 2 * l; });
  expectValue("gfx1250", "v_mov_b32 v3, -4\nglobal_load_b32 v2, v3, s[4:5] offset:8", 101);
  expectValue("gfx1201", "s_mov_b32 s9, 8\ns_load_b32 s8, s[4:5], s9 offset:4\ns_wait_kmcnt 0\nv_mov_b32 v2, s8", 103);
  expectLanes("gfx1201", "global_load_d16_hi_i8 v2, v1, s[4:5]", [](uint32_t l) { return (l < 28 ? 0 : 0xFF000000) | (100 + l) << 16 | 0x7FC1; });
  expectLanes("gfx942", "s_mov_b32 m0, 64\nglobal_load_lds_dword v1, s[4:5]\ns_waitcnt vmcnt(0)\nds_read_b32 v2, v1 offset:64", [](uint32_t l) { return 100 + l; });
}

TEST(Instructions, BuffersCheckEachDword) {
  const std::string load = "s_mov_b32 s12, 8\nbuffer_load_dwordx2 v[4:5], v1, s[8:11], s12 offen\n";
  const std::string base = "s_mov_b64 s[8:9], s[4:5]\n";
  // Of 40 bytes, the scalar offset uses up 8, except on gfx9.
  auto upTo = [](uint32_t lanes) { return [=](uint32_t l) { return l < lanes ? 103 + l : 0; }; };
  expectLanes("gfx942", base + "s_mov_b32 s10, 40\ns_mov_b32 s11, 0x27000\n" + load + "s_waitcnt 0\nv_mov_b32 v2, v5", upTo(9));
  const std::string take = load + "s_wait_loadcnt 0\nv_mov_b32 v2, v5";
  expectLanes("gfx1201", base + "s_mov_b32 s10, 40\ns_mov_b32 s11, 0x31027000\n" + take, upTo(7));
  expectLanes("gfx1201", base + "s_mov_b32 s10, 40\ns_mov_b32 s11, 0x21027000\n" + take, upTo(32));
  expectLanes("gfx1250", base + "s_or_b32 s9, s9, 40 << 25\ns_mov_b64 s[10:11], 0\n" + take, upTo(7));
  expectValue("gfx1201", "s_mov_b64 s[8:9], 0\ns_mov_b64 s[10:11], 0\n" + take, 0);
}

TEST(Instructions, LdsAccesses) {
  expectLanes("gfx942", "ds_write2st64_b32 v1, v0, v1 offset0:1 offset1:2\nds_read_b32 v2, v1 offset:512", [](uint32_t l) { return 4 * l; });
  expectLanes("gfx1201", "v_not_b32 v3, v0\nds_store_b8 v0, v3\nds_load_i8 v2, v0", [](uint32_t l) { return ~l; });
  expectLanes("gfx942", "v_mov_b32 v3, 0\nds_write_b32 v3, v3\nds_add_rtn_u32 v2, v3, v0", [](uint32_t l) { return l * (l - 1) / 2; });
  const std::string fill = "v_mov_b32 v3, 5\nds_write_b32 v1, v0\n", read = "\nds_read_b32 v2, v1";
  auto swapped = [](uint32_t l) { return l == 5 ? 20 : l; };
  expectLanes("gfx942", fill + "ds_cmpst_b32 v1, v3, v1" + read, swapped);
  expectLanes("gfx1201", fill + "ds_cmpstore_b32 v1, v1, v3" + read, swapped);
}

TEST(Instructions, TransposingLdsLoad) {
  // Lane l stores 4 * l as element 3 of its row, so lanes 3, 11, ... get those.
  expectLanes("gfx1250", R"(
    v_lshlrev_b32 v3, 4, v0
    ds_store_b16 v3, v1 offset:6
    ds_load_tr16_b128 v[4:7], v3
    s_wait_dscnt 0
    v_lshrrev_b32 v2, 16, v6)", [](uint32_t l) { return l % 8 == 3 ? 4 * ((l & 24) + 5) : 0x7FC1; });
}
// clang-format on

TEST(Instructions, TransposingGlobalLoad) {
  // Lane l loads four words from word 4 l on. Its first result holds halfword
  // l % 8 of the first two lanes of its eight.
  for (auto [arch, name] : {std::pair("gfx1201", "global_load_tr_b128"),
                            {"gfx1250", "global_load_tr16_b128"}})
    expectLanes(
        arch,
        strCat("v_lshlrev_b32 v3, 2, v1\n", name,
               " v[8:11], v3, s[4:5]\ns_wait_loadcnt 0\nv_mov_b32 v2, v8"),
        [](uint32_t l) {
          uint32_t word = 100 + 4 * (l & 24) + l % 8 / 2;
          return l % 2 ? 0 : word | (word + 4) << 16;
        });
}

TEST(Instructions, DirectLoadsToLds) {
  auto load = [](const char *instruction, const char *read) {
    return strCat("v_lshlrev_b32 v3, 2, v1\ns_mov_b32 m0, 32\n", instruction,
                  "\ns_waitcnt 0\nds_read_b32 v2, ", read);
  };
  expectLanes(
      "gfx950",
      load("global_load_lds_dwordx4 v3, s[4:5] offset:16", "v1 offset:48"),
      [](uint32_t l) { return 104 + l; });
  expectValue("gfx950",
              load("global_load_lds_dwordx3 v3, s[4:5]", "v3 offset:44"),
              poison);
  expectLanes("gfx942",
              load("global_load_lds_ubyte v1, s[4:5]", "v1 offset:32"),
              [](uint32_t l) { return 100 + l; });
}

TEST(Instructions, SwapsBetweenRows) {
  const std::string both = "v_mov_b32 v2, v0\nv_add_u32 v3, 100, v0\n";
  expectLanes("gfx950", both + "v_permlane32_swap_b32 v2, v3",
              [](uint32_t l) { return l < 32 ? l : 100 + l - 32; });
  expectLanes("gfx950", both + "v_permlane16_swap_b32 v3, v2",
              [](uint32_t l) { return l & 16 ? l : 100 + l + 16; });
}

TEST(Instructions, PermutesWithinGroups) {
  expectLanes("gfx1250", "v_permlane_bcast_b32 v2, v0, 3, 8",
              [](uint32_t l) { return (l & 24) + 3; });
  expectLanes("gfx1250", "v_permlane_up_b32 v2, v0, 3, 8",
              [](uint32_t l) { return l % 8 < 3 ? l : l - 3; });
  expectLanes("gfx1250", "v_permlane_down_b32 v2, v0, 3, 8",
              [](uint32_t l) { return l % 8 < 5 ? l + 3 : l; });
  expectLanes("gfx1250", "v_permlane_xor_b32 v2, v0, 5, 8",
              [](uint32_t l) { return l ^ 5; });
}

TEST(Instructions, Fp8HasTwoFlavours) {
  // 0x38, 0x80 and 0x7E are 1, -0 and 448 in OCP, and 0.5, NaN and 224 in fnuz.
  const std::string bytes = "v_mov_b32 v3, 0x7e8038\n";
  for (auto [byte, ocp, fnuz] :
       {std::array<uint32_t, 3>{0, 0x3F800000, 0x3F000000},
        {1, 0x80000000, 0x7FC00000},
        {2, 0x43E00000, 0x43600000}}) {
    expectValue("gfx1201",
                strCat(bytes, "v_cvt_f32_fp8_e64 v2, v3 byte_sel:", byte), ocp);
    expectValue("gfx950",
                strCat(bytes, "v_cvt_f32_fp8_sdwa v2, v3 src0_sel:BYTE_", byte),
                ocp);
    expectValue("gfx942",
                strCat(bytes, "v_cvt_f32_fp8_sdwa v2, v3 src0_sel:BYTE_", byte),
                fnuz);
  }
}

TEST(Instructions, OverflowModeSaturates) {
  const std::string large = "v_mov_b32 v2, 0\nv_mov_b32 v3, 1.0e6\n",
                    limit = "s_setreg_imm32_b32 hwreg(1, 23, 1), 1\n";
  expectValue("gfx950", large + "v_cvt_pk_fp8_f32 v2, v3, -v3", 0xFF7F);
  expectValue("gfx950", large + limit + "v_cvt_pk_fp8_f32 v2, v3, -v3", 0xFE7E);
  expectValue("gfx950", large + "v_cvt_pk_bf8_f32 v2, v3, -v3 op_sel:[0,0,1]",
              0xFC7C0000);
  expectValue("gfx950", large + limit + "v_cvt_pk_f16_f32 v2, v3, -v3",
              0xFBFF7BFF);
  expectValue("gfx942", large + limit + "v_cvt_f16_f32 v2, v3", 0x7BFF);
}

TEST(Instructions, ScaledConversions) {
  // The fp4 codes 0x7 and 0x9 are 6 and -0.5.
  expectValue("gfx950",
              "v_mov_b32 v3, 0x970000\nv_cvt_scalef32_pk_bf16_fp4 v2, v3, 2.0 "
              "op_sel:[0,1,0]",
              0xBF804140);
  expectValue(
      "gfx950",
      "v_mov_b32 v2, -1\nv_mov_b32 v3, 100.0\nv_cvt_scalef32_pk_fp4_f32 v2, "
      "v3, -1.0, 2.0 op_sel:[0,0,1,0]",
      0xFFFF97FF);
  expectLanes(
      "gfx1250",
      "v_mov_b32 v3, 0x97\nv_mov_b32 v4, 0x81800000\nv_cvt_scale_pk8_bf16_fp4 "
      "v[8:11], v3, v4 scale_sel:2\nv_mov_b32 v2, v8",
      [](uint32_t l) { return l < 16 ? 0xBF804140 : 0xC00041C0; });
}

TEST(Instructions, DotProducts) {
  const std::string bytes = "v_mov_b32 v3, 0x0102ff03\n";
  expectValue("gfx942", bytes + "v_dot4_i32_i8 v2, v3, v3, 5", 20);
  expectValue("gfx1100", bytes + "v_dot4_i32_iu8 v2, v3, v3, 0 neg_lo:[1,0,0]",
              14 - 255);
  expectValue("gfx1201",
              "v_mov_b32 v3, 0x40003c00\nv_dot2_f32_f16 v2, v3, v3, 1.0",
              0x40C00000);
}

TEST(Instructions, GlobalAtomicsAreAtomicAcrossThreads) {
  Words data = Snippet{.arch = "gfx942",
                       .code = R"(
    v_mov_b32 v3, 0
    v_mov_b32 v4, 1.0
    global_atomic_add v3, v0, s[4:5]
    global_atomic_add_f32 v3, v4, s[4:5] offset:4
    global_atomic_umax v3, v1, s[4:5] offset:8)",
                       .workgroups = 5000,
                       .options = {.threads = 4}}
                   .run();
  EXPECT_EQ(data[0], 5000 * (63 * 64 / 2));
  EXPECT_EQ(std::bit_cast<float>(data[1]), 5000 * 64);
  EXPECT_EQ(data[2], 252);
}

TEST(Instructions, PackedAtomicsRoundEachSum) {
  // 320 additions of 1 and of 0.5: bf16 stops growing at 256 and at 128.
  Words data = Snippet{.arch = "gfx1201",
                       .code = R"(
    v_mov_b32 v3, 0
    v_mov_b32 v4, 0x3f003f80
    v_mov_b32 v5, 0x38003c00
    global_atomic_pk_add_bf16 v3, v4, s[4:5]
    global_atomic_pk_add_f16 v3, v5, s[4:5] offset:4)",
                       .workgroups = 10}
                   .run();
  EXPECT_EQ(data[0], 0x43004380);
  EXPECT_EQ(data[1], 0x59005D00);
}

} // namespace
} // namespace kernelgen::test
