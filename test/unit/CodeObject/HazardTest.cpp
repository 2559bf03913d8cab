//===- HazardTest.cpp - Each rule, broken and just kept -------------------===//

#include "Toolchain.h"
#include "kernelgen/CodeObject/Summary.h"
#include "kernelgen/Support/File.h"

#include <gmock/gmock.h>

namespace kernelgen::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

const std::string entry = "s_mov_b64 s[64:65], 0\nv_nop\n"
                          "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE\n";

/// Each piece of code becomes a kernel of one file: assembling is the slow
/// part.
std::vector<KernelSummary> summariesOf(std::string_view arch,
                                       const std::vector<std::string> &codes) {
  std::string source;
  for (size_t i = 0; i < codes.size(); ++i) {
    std::string name = strCat('k', i);
    source +=
        strCat(".text\n.globl ", name, "\n.p2align 8\n.type ", name,
               ",@function\n", name, ":\n", codes[i], "\ns_endpgm\n.size ",
               name, ", . - ", name, "\n.rodata\n.p2align 6\n.amdhsa_kernel ",
               name, "\n.amdhsa_next_free_vgpr 16\n.amdhsa_next_free_sgpr 16\n",
               arch.starts_with("gfx9") ? ".amdhsa_accum_offset 16\n" : "",
               ".end_amdhsa_kernel\n");
  }
  return summarize(asBytes(assemble(arch, source)));
}

/// Code, and what the only hazard in it says; nothing if there is none.
struct Case {
  std::string code;
  std::string hazard;
};

void expectHazards(std::string_view arch, const std::vector<Case> &cases) {
  std::vector<std::string> codes;
  codes.reserve(cases.size());
  for (const Case &test : cases)
    codes.push_back((arch == "gfx1250" ? entry : "") + test.code);
  std::vector<KernelSummary> kernels = summariesOf(arch, codes);
  ASSERT_EQ(kernels.size(), cases.size());
  for (const KernelSummary &kernel : kernels) {
    const Case &test = cases[std::stoul(kernel.name.substr(1))];
    SCOPED_TRACE(strCat(arch, ":\n", test.code));
    if (test.hazard.empty())
      EXPECT_THAT(kernel.hazards, IsEmpty());
    else
      EXPECT_THAT(kernel.hazards, ElementsAre(HasSubstr(test.hazard)));
  }
}

/// `second` needs exactly `gap` instructions before it.
struct Pair {
  std::string first, second;
  unsigned gap = 0;
  std::string rule;
};

/// Tries each pair in line, across a taken branch, and across a back edge. A
/// branch is a wait state on CDNA, and no VALU instruction elsewhere.
void expectGaps(std::string_view arch, const std::vector<Pair> &pairs) {
  bool isCdna = arch.starts_with("gfx9");
  auto nops = [&](unsigned count) {
    return strCat("\n.rept ", count, isCdna ? "\ns_nop 0" : "\ns_nop 0\nv_nop",
                  "\n.endr\n");
  };
  std::vector<Case> cases;
  for (const auto &[first, second, gap, rule] : pairs)
    for (unsigned have = gap ? gap - 1 : 0; have <= gap; ++have) {
      std::string hazard =
          have < gap ? strCat("and have ", have, " [", rule, ']') : "";
      cases.push_back({strCat(first, nops(have), second), hazard});
      if (have < isCdna)
        continue;
      std::string branch = strCat(first, nops(have - isCdna), "s_cbranch_scc0");
      cases.push_back({strCat(branch, " 1f", nops(24), "1: ", second), hazard});
      cases.push_back({strCat("1: ", second, nops(24), branch, " 1b"), hazard});
    }
  expectHazards(arch, cases);
}

// clang-format off
TEST(Hazards, WideStores) {
  const std::string store = "buffer_store_dwordx4 v[4:7], v0, s[0:3], ";
  const std::string write = "v_pk_mul_f32 v[6:7], v[8:9], v[8:9]";
  for (std::string arch : {"gfx90a", "gfx942", "gfx950"}) {
    unsigned more = arch != "gfx90a";
    expectGaps(arch, {
        {store + "s4 offen", write, more, "wide-store"},
        {store + "0 offen", write, 1 + more, "wide-store"},
        {"buffer_store_dwordx3 a[4:6], off, s[0:3], s4", "v_accvgpr_write_b32 a6, 0", more, "wide-store"},
        {"global_store_dwordx4 v[0:1], v[4:7], off", write, 1 + more, "wide-store"},
        {"global_atomic_cmpswap_x2 v[0:1], v[4:7], off", write, 1 + more, "wide-store"},
        {"buffer_store_dwordx2 v[6:7], v0, s[0:3], s4 offen", write},
        {"buffer_load_dwordx4 v[4:7], v0, s[0:3], s4 offen", write},
        {store + "s4 offen", "v_mov_b32 v0, v4"},
        {store + "s4 offen", "v_mov_b32 v8, 0"},
        {store + "s4 offen", "v_accvgpr_write_b32 a4, 0"},
        {store + "s4 offen", "ds_read_b32 v4, v0"}});
  }
}

TEST(Hazards, TheShortestPathCounts) {
  const std::string mfma = "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], 0\n";
  const std::string read = "\nv_mov_b32 v8, v3";
  expectHazards("gfx942", {
      {mfma + "s_nop 6" + read},
      {mfma + "s_nop 5" + read, "`v_mov_b32_e32 v8, v3` at 0x"},
      {mfma + "s_cbranch_scc0 1f\ns_nop 7\ns_branch 2f\n1: s_nop 4\n2:" + read, "need 7 wait states between them, and have 6"},
      {mfma + "s_cbranch_scc0 1f\ns_nop 3\ns_branch 2f\n1: s_nop 7\n2:" + read, "and have 6"},
      {mfma + "s_nop 4\ns_cbranch_scc0 1f\ns_branch 2f\n1:" + read + "\n2:", "and have 6"},
      {mfma + "s_branch 1f" + read + "\n1:"},
      {"s_setpc_b64 s[0:1]\n" + mfma + read, "[mfma-result]"}});
}

TEST(Hazards, AfterAnMfma) {
  auto mfma = [](const char *name, const char *operands) { return strCat("v_mfma_f32_", name, ' ', operands); };
  const char *small = "v[0:3], v[16:17], v[18:19], v[20:23]";
  const std::string read = "v_add_f32 v40, v3, v3";
  expectGaps("gfx90a", {
      {mfma("16x16x16f16", small), read, 11, "mfma-result"},
      {mfma("32x32x2f32", "a[0:15], v16, v17, 0"), "v_accvgpr_read_b32 v0, a15", 19, "mfma-result"},
      {mfma("16x16x4f32", "v[0:3], v16, v17, v[20:23]"), "v_mov_b32 v20, 0", 7, "mfma-addend"},
      {mfma("16x16x16f16", small), mfma("16x16x4f32", "v[0:3], v16, v17, v[0:3]")},
      {mfma("16x16x16f16", small), mfma("16x16x4f32", "v[8:11], v16, v17, v[2:5]"), 8, "mfma-chain"}});
  const std::string first = mfma("16x16x16_f16", small);
  for (std::string arch : {"gfx942", "gfx950"}) {
    unsigned more = arch == "gfx950";
    expectGaps(arch, {
        {first, read, 7 + more, "mfma-result"},
        {first, "v_mov_b32 v0, 0", 7 + more, "mfma-result"},
        {first, "ds_write_b32 v40, v1", 7 + more, "mfma-result"},
        {first, "global_store_dword v[40:41], v1, off", 7 + more, "mfma-result"},
        {first, mfma("16x16x16_f16", "v[8:11], v[16:17], v[2:3], 0"), 7 + more, "mfma-result"},
        {first, mfma("16x16x16_bf16", "v[0:3], v[16:17], v[18:19], v[0:3]"), 5 + more, "mfma-chain"},
        {first, mfma("16x16x16_f16", "v[0:3], v[16:17], v[18:19], v[0:3]")},
        {first, "v_mov_b32 v23, 0", 3, "mfma-addend"},
        {first, "v_mov_b32 v16, v20"},
        {first, "v_accvgpr_read_b32 v40, a0"},
        {mfma("16x16x4_f32", "v[0:3], v16, v17, 0"), read, 10, "mfma-result"},
        {mfma("4x4x4_16b_f16", small), read, 5, "mfma-result"},
        {"v_smfmac_f32_16x16x32_f16 v[0:3], v[16:17], v[20:23], v24", read, 7 + more, "mfma-result"}});
  }
  expectGaps("gfx950", {
      {mfma("32x32x64_f8f6f4", "v[0:15], v[16:23], v[24:27], 0 blgp:4"), read, 20, "mfma-result"},
      {mfma("32x32x64_f8f6f4", "v[0:15], v[16:19], v[24:27], 0 cbsz:4 blgp:4"), read, 12, "mfma-result"}});
}

TEST(Hazards, AfterAValuInstructionOnCdna) {
  const std::string write = "v_mov_b32 v1, 0", uniform = "v_readfirstlane_b32 s4, v9";
  const std::string mask = "v_cmpx_eq_u32 vcc, v8, v9", dpp = "v_mov_b32_dpp v2, v1 row_shr:1";
  for (std::string arch : {"gfx90a", "gfx942"}) {
    unsigned more = arch == "gfx942";
    expectGaps(arch, {
        {write, "v_mfma_f32_16x16x4f32 v[4:7], v1, v2, 0", 2, "valu-vgpr"},
        {write, dpp, 2, "valu-vgpr"},
        {write, "v_readlane_b32 s0, v1, 0", more, "valu-vgpr"},
        {write, "v_add_f32 v2, v1, v1"},
        {uniform, "buffer_load_dword v0, off, s[0:3], s4", 5, "valu-sgpr"},
        {uniform, "v_readlane_b32 s0, v1, s4", 4, "valu-sgpr"},
        {uniform, "v_add_f32 v2, s4, v1", 2 * more, "valu-sgpr"},
        {uniform, "v_add_f32 v2, s5, v4"},
        {"v_add_co_u32 v0, vcc, v2, v3", "v_addc_co_u32 v1, vcc, v2, v3, vcc"},
        {"v_div_scale_f32 v0, vcc, v2, v3, v2", "v_div_fmas_f32 v1, v2, v3, v4", 4, "valu-sgpr"},
        {mask, dpp, 5, "valu-sgpr"},
        {mask, "v_mfma_f32_16x16x4f32 v[4:7], v1, v2, 0", 4, "valu-sgpr"},
        {"v_exp_f32 v1, v2", "v_add_f32 v3, v1, v1", more, "transcendental"},
        {"v_exp_f32 v1, v2", "v_rcp_f32 v3, v1"},
        {"v_fma_mixlo_f16 v1, v2, v3, 0", "v_add_f32 v3, v1, v1", more, "partial-write"},
        {"v_cvt_f16_f32_sdwa v1, v2 dst_sel:WORD_1", write, more, "partial-write"},
        {"v_fma_f16 v1, v2, v3, v4 op_sel:[0,0,0,1]", write, more, "partial-write"},
        {"v_pk_add_f16 v1, v2, v3 op_sel:[0,1]", write},
        {"v_dot2_f32_f16 v1, v2, v3, v1", "v_add_f32 v4, v1, v1", 3, "dot-result"},
        {"v_dot2_f32_f16 v1, v2, v3, v1", "v_dot2_f32_f16 v1, v2, v3, v1"},
        {"s_mov_b32 m0, s4", "buffer_load_dword v0, s[0:3], 0 offen lds", 1, "m0"},
        {"s_mov_b32 m0, s4", "buffer_load_dword v1, v0, s[0:3], 0 offen"}});
  }
  expectGaps("gfx950", {{write, "v_permlane32_swap_b32 v1, v2", 2, "valu-vgpr"}});
}

TEST(Hazards, PackedF32) {
  const std::string fma = "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] ";
  expectHazards("gfx950", {
      {fma + "op_sel:[0,1,0]", "[packed-f32]"},
      {fma + "op_sel:[0,1,1] op_sel_hi:[1,0,1]", "[packed-f32]"},
      {"v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel:[0,1]", "[packed-f32]"},
      {"v_pk_add_f32 v[0:1], v[2:3], v[4:5] op_sel:[0,1]", "[packed-f32]"},
      {fma},
      {fma + "op_sel:[1,0,0]"},
      {fma + "op_sel_hi:[0,1,0]"},
      {"v_pk_fma_f16 v0, v2, v4, v0 op_sel:[0,1,0]"}});
  expectHazards("gfx942", {{fma + "op_sel:[0,1,0]"}});
}

TEST(Hazards, ParityOfAPair) {
  const std::string add = "v_dual_add_f32 v0, v2, v5 :: ";
  const std::string sameParity = add + "v_dual_mul_f32 v1, v4, v6";
  expectHazards("gfx1150", {
      {add + "v_dual_mul_f32 v1, v3, v7", "[vopd-parity]"},
      {"v_dual_mov_b32 v0, v3 :: v_dual_mov_b32 v1, v5", "[vopd-parity]"},
      {add + "v_dual_mul_f32 v1, v3, v6"},
      {add + "v_dual_mul_f32 v1, s4, v6"},
      {add + "v_dual_fmamk_f32 v1, v3, 0x1234, v7"},
      {add + "v_dual_mov_b32 v1, v7"}});
  for (const char *arch : {"gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151"})
    expectHazards(arch, {{sameParity, "[vopd-parity]"}});
  for (const char *arch : {"gfx1200", "gfx1201", "gfx1250"})
    expectHazards(arch, {{sameParity}});
}

TEST(Hazards, OperandsOnGfx1250) {
  const std::string wide = "v_dual_add_f64 v[0:1], v[4:5], v[14:15] :: ";
  const std::string mix = "v_fma_mix_f32_bf16 v1, v1, 1.0, v2 ";
  expectHazards("gfx1250", {
      {wide + "v_dual_mov_b32 v3, v31", "[vopd-f64]"},
      {wide + "v_dual_fma_f32 v3, v2, v8, v47", "[vopd-f64]"},
      {wide + "v_dual_mov_b32 v31, v30"},
      {wide + "v_dual_mov_b32 v3, s15"},
      {"v_dual_add_f32 v0, v4, v8 :: v_dual_mov_b32 v3, v31"},
      {mix + "op_sel_hi:[1,1,0]", "[bf16-constant]"},
      {mix + "op_sel_hi:[1,0,0]"},
      {mix + "op_sel:[0,1,0] op_sel_hi:[1,1,0]"},
      {"v_pk_mul_bf16 v1, v2, -0.5 op_sel_hi:[1,0]", "[bf16-constant]"},
      {"v_pk_mul_bf16 v1, v2, -0.5 op_sel:[0,1]"},
      {"v_pk_mul_bf16 v1, v2, 0 op_sel_hi:[1,0]"},
      {"v_cvt_f32_bf16 v1, 2.0", "[bf16-constant]"},
      {"v_cvt_f32_bf16_e64 v1, 2.0 op_sel:[1,0]"},
      {"v_cvt_pk_bf16_f32 v1, v2, 1.0"},
      {"s_add_pc_i64 0", "[add-pc]"}});
}

const std::string wmma = "v_wmma_f32_16x16x32_bf16 v[0:7], v[8:15], v[16:23], v[24:31]\n";

TEST(Hazards, AfterAWmma) {
  std::vector<Pair> pairs = {
      {wmma, "v_mov_b32 v40, v8"},
      {wmma, "v_wmma_f32_16x16x32_bf16 v[0:7], v[8:15], v[16:23], v[0:7]"},
      {wmma, "v_wmma_f32_16x16x32_bf16 v[32:39], v[0:7], v[16:23], 0", 5, "wmma-chain"},
      {"v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], 0", "v_mov_b32 v40, v0", 8, "wmma-operands"},
      {"v_wmma_f32_16x16x64_fp8_fp8 v[0:7], v[8:15], v[16:23], 0", "v_mov_b32 v40, v0", 1, "wmma-operands"}};
  for (const char *second :
       {"v_exp_f32 v40, -|v7|", "v_mov_b32 v0, 0", "v_mov_b32 v31, 0",
        "v_dual_mov_b32 v41, v42 :: v_dual_mov_b32 v8, v43",
        "v_add_co_u32 v40, s0, v41, v1", "v_cmpx_eq_u32 v1, v40"})
    pairs.push_back({wmma, second, 4, "wmma-operands"});
  expectGaps("gfx1250", pairs);

  const std::string first = "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[12:15], 0";
  expectGaps("gfx1201", {{first, "v_wmma_f32_16x16x16_f16 v[16:23], v[0:3], v[12:15], 0", 1, "wmma-chain"},
                         {first, "v_mov_b32 v0, v1"}});
}

TEST(Hazards, RegisterBanks) {
  const std::string highResult = "s_set_vgpr_msb 0x40\n" + wmma;
  expectHazards("gfx1250", {
      {highResult + "v_mov_b32 v40, v0"},
      {highResult + "s_set_vgpr_msb 0x4001\nv_mov_b32 v40, v0", "[wmma-operands]"}});
}

TEST(Hazards, AfterATranscendental) {
  // By default the assembler has no names for halves.
  const std::string half = ".long 0x7E02B102";          // v_exp_f16 v1.l, v2.l
  const std::string otherHalf = ".long 0x7F023880";     // v_mov_b16 v1.h, 0
  const std::string otherRegister = ".long 0x7F063880"; // v_mov_b16 v3.h, 0
  expectGaps("gfx1250", {
      {"v_exp_f32 v1, v2", "v_fmac_f32 v1, v3, v4", 1, "transcendental"},
      {"v_exp_f32 v1, v2", "v_mov_b32 v2, 0", 1, "transcendental"},
      {"v_s_rcp_f32 s1, s2", "v_mov_b32 v2, s1", 1, "transcendental"},
      {"v_exp_f32 v1, v2", "v_mov_b32 v3, v2"},
      {half, otherHalf, 4, "half-write"},
      {half, otherRegister},
      {half, "v_mov_b32 v1, 0"},
      {half + "\ns_wait_alu depctr_va_vdst(0)", otherHalf}});
}

TEST(Hazards, TransfersInFlight) {
  const std::string load = "1: tensor_load_to_lds s[0:3], s[4:11]\n";
  expectHazards("gfx1250", {
      {load},
      {load + load, "[tdm-depth]"},
      {load + "s_wait_tensorcnt 10\ns_cbranch_scc0 1b"},
      {load + "s_wait_tensorcnt 11\ns_cbranch_scc0 1b", "[tdm-depth]"},
      {load + "s_cbranch_scc0 1f\ns_wait_tensorcnt 0\n" + load, "[tdm-depth]"}});
}

TEST(Hazards, Neighbours) {
  const std::string mode = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1\n";
  const std::string perm = "v_perm_pk16_b4_u4 v[0:1], v2, v3, v[4:5]\n";
  expectHazards("gfx1250", {
      {mode + "s_set_vgpr_msb 1", "[lost-msb]"},
      {mode + "s_nop 0\ns_set_vgpr_msb 1"},
      {perm + "s_nop 0", "[perm-pk16]"},
      {perm + "v_add_f64 v[6:7], v[8:9], v[8:9]", "[perm-pk16]"},
      {perm + "v_nop"}});
}
// clang-format on

TEST(Hazards, HardwareRegistersOnCdna) {
  const std::string set = "s_setreg_b32 hwreg(HW_REG_MODE, 0, 4), s0";
  expectGaps("gfx942",
             {{set, "s_getreg_b32 s1, hwreg(HW_REG_MODE)", 2, "setreg"},
              {set, "s_getreg_b32 s1, hwreg(HW_REG_HW_ID)"}});
}

TEST(Hazards, Clauses) {
  const std::string first = "global_load_dword v2, v[0:1], off\n";
  const std::string second = "global_load_dword v0, v[4:5], off";
  expectHazards(
      "gfx942",
      {{first + second, "[clause]"},
       {first + "s_nop 0\n" + second},
       {first + "global_load_dword v3, v[0:1], off"},
       {first + "s_load_dword s0, s[0:1], 0"},
       {"s_load_dword s2, s[0:1], 0\ns_load_dword s4, s[4:5], 0", "[clause]"},
       {"s_mov_b32 s4, s0\ns_load_dword s4, s[4:5], 0"}});
  expectHazards("gfx942:xnack-", {{first + second}});
}

TEST(Hazards, UsesOfATranscendentalOnRdna3) {
  const std::string exp = "v_exp_f32 v0, v1\n", use = "\nv_add_f32 v2, v0, v0";
  auto others = [](int count) {
    return strCat(".rept ", count, "\nv_mov_b32 v3, 0\n.endr");
  };
  expectHazards(
      "gfx1100",
      {{exp + others(5) + use, "[transcendental-use]"},
       {exp + others(6) + use},
       {exp + "v_exp_f32 v4, v1\n" + others(4) + use, "[transcendental-use]"},
       {exp + "v_exp_f32 v4, v1\nv_exp_f32 v5, v1" + use},
       {exp + "s_waitcnt_depctr depctr_va_vdst(0)" + use},
       {exp + "ds_store_b32 v4, v4" + use},
       {exp + "s_cbranch_scc0 1f\ns_waitcnt_depctr depctr_va_vdst(0)\n1:" + use,
        "[transcendental-use]"}});
  expectHazards("gfx1151", {{exp + use}});
}

TEST(Hazards, ScalarForwardingOnRdna4) {
  const std::string read = "v_mov_b32 v0, s5\n", salu = "s_mov_b32 s4, 0\n";
  const std::string valu = "v_readfirstlane_b32 s4, v0\n",
                    use = "v_mov_b32 v1, s4";
  const std::string select = "v_cndmask_b32 v0, v1, v2, vcc_lo\n",
                    compare = "v_cmp_eq_u32 vcc_lo, v0, v1\n";
  expectHazards(
      "gfx1201",
      {{salu + use},
       {read + salu + use, "sa_sdst(0) [sgpr-forwarding]"},
       {read + salu + "s_mov_b32 s8, s4", "[sgpr-forwarding]"},
       {read + salu + "s_wait_alu depctr_sa_sdst(0)\n" + use},
       {read + salu + "s_wait_alu depctr_va_sdst(0)\n" + use,
        "[sgpr-forwarding]"},
       {read + salu + "s_load_b32 s8, s[0:1], 0\n" + use},
       {"1: " + salu + use + "\ns_cbranch_scc0 1b", "[sgpr-forwarding]"},
       {read + valu + use, "va_sdst(0) [sgpr-forwarding]"},
       {read + valu + "s_mov_b32 s8, s4\n" + use},
       {select + compare + select, "va_vcc(0) [sgpr-forwarding]"},
       {select + compare + "s_wait_alu depctr_va_vcc(0)\n" + select}});
  expectHazards("gfx1250", {{read + salu + use}});
}

TEST(Hazards, PermutesAndDeallocation) {
  const std::string compare = "v_cmpx_eq_u32 v0, v1\n",
                    permute = "v_permlanex16_b32 v2, v3, s0, s1";
  for (const char *arch : {"gfx1100", "gfx1201", "gfx1250"})
    expectHazards(arch, {{compare + "v_nop\n" + permute, "[cmpx-permlane]"},
                         {compare + "v_mov_b32 v3, v3\n" + permute}});
  expectHazards("gfx1151",
                {{"v_nop\ns_sendmsg sendmsg(MSG_DEALLOC_VGPRS)", "[dealloc]"},
                 {"s_nop 0\ns_sendmsg sendmsg(MSG_DEALLOC_VGPRS)"}});
}

TEST(Hazards, CacheOperationsOnGfx1250) {
  const std::string store = "global_store_b32 v0, v1, s[0:1]\n",
                    writeBack = "global_wb scope:SCOPE_DEV";
  const std::string add =
      "global_atomic_add_u32 v2, v0, v1, s[0:1] th:TH_ATOMIC_RETURN\n";
  const std::string invalidate = "global_inv scope:SCOPE_DEV\n",
                    load = "global_load_b32 v1, v0, s[0:1]";
  expectHazards(
      "gfx1250",
      {{store + writeBack, "s_wait_storecnt 0 between them [cache-order]"},
       {store + "s_wait_storecnt 1\n" + writeBack, "[cache-order]"},
       {store + "s_cbranch_scc0 1f\ns_wait_storecnt 0\n1: " + writeBack,
        "[cache-order]"},
       {store + "s_wait_storecnt_dscnt 3\n" + writeBack},
       {add + "s_wait_storecnt 0\n" + writeBack, "s_wait_loadcnt 0 between"},
       {invalidate + load, "[cache-order]"},
       {invalidate + "s_wait_loadcnt 0\n" + load}});
  expectHazards("gfx1201", {{store + writeBack}, {invalidate + load}});
}

TEST(Hazards, AMissingEntrySequence) {
  for (const KernelSummary &kernel : summariesOf(
           "gfx1250", {"", "global_wb", "v_nop", "v_mov_b32 v1, 0\n" + entry,
                       "s_cbranch_scc0 0\n" + entry,
                       "v_nop\ns_clause 1\nglobal_wb\nglobal_wb"})) {
    EXPECT_THAT(kernel.hazards, ElementsAre(AllOf(HasSubstr("must begin with"),
                                                  EndsWith("[entry]"))));
    EXPECT_FALSE(kernel.oldEntry);
  }
}

TEST(Hazards, AnOldEntrySequenceIsNone) {
  std::vector<KernelSummary> kernels = summariesOf(
      "gfx1250",
      {entry, "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1\n" + entry,
       "global_wb\nv_nop", "global_wb\n" + entry,
       "global_prefetch_b8 v0, s[0:1] scope:SCOPE_SE\nv_nop"});
  std::ranges::sort(kernels, {}, &KernelSummary::name);
  for (const KernelSummary &kernel : kernels)
    EXPECT_THAT(kernel.hazards, IsEmpty());
  EXPECT_FALSE(kernels.at(0).oldEntry);
  EXPECT_FALSE(kernels.at(1).oldEntry);
  EXPECT_THAT(kernels.at(2).oldEntry, Optional(HasSubstr("write-back")));
  EXPECT_THAT(kernels.at(3).oldEntry, Optional(HasSubstr("write-back")));
  EXPECT_THAT(kernels.at(4).oldEntry, Optional(HasSubstr("has replaced")));
  EXPECT_FALSE(summariesOf("gfx1201", {"global_wb\nv_nop"}).at(0).oldEntry);
}

} // namespace
} // namespace kernelgen::test
