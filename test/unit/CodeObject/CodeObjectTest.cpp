//===- CodeObjectTest.cpp - Reading and summarising code objects ----------===//

#include "kernelgen/CodeObject/CodeObject.h"

#include "Toolchain.h"
#include "kernelgen/CodeObject/Disassembler.h"
#include "kernelgen/CodeObject/Summary.h"
#include "kernelgen/Support/File.h"

#include <gmock/gmock.h>
#include <random>

namespace kernelgen::test {
namespace {

using testing::HasSubstr;

struct Resources {
  unsigned vgprs = 16;
  unsigned sgprs = 16;
  unsigned ldsBytes = 0;
  unsigned threads = 256;
};

std::string build(std::string_view arch, std::string_view code,
                  Resources uses = {}) {
  return assemble(
      arch,
      strCat(".globl k\n.p2align 8\n.type k,@function\nk:\n", code,
             "\ns_endpgm\ns_nop 0\n.rodata\n.p2align 6\n.amdhsa_kernel k\n",
             ".amdhsa_next_free_vgpr 16\n.amdhsa_next_free_sgpr 16\n",
             arch.starts_with("gfx9") ? ".amdhsa_accum_offset 16\n" : "",
             ".amdhsa_group_segment_fixed_size ", uses.ldsBytes, R"(
.amdhsa_private_segment_fixed_size 24
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {.name: k, .symbol: k.kd, .kernarg_segment_size: 16, .wavefront_size: 64,
     .kernarg_segment_align: 8, .private_segment_fixed_size: 24,
     .vgpr_spill_count: 3, .sgpr_spill_count: 5,
     .args: [{.offset: 0, .size: 8, .value_kind: global_buffer},
             {.offset: 8, .size: 4, .value_kind: hidden_block_count_x}],
     .vgpr_count: )",
             uses.vgprs, ", .sgpr_count: ", uses.sgprs,
             ", .group_segment_fixed_size: ", uses.ldsBytes,
             ", .max_flat_workgroup_size: ", uses.threads,
             "}\n.end_amdgpu_metadata\n"));
}

KernelSummary summaryOf(const std::string &file) {
  return summarize(asBytes(file)).at(0);
}

std::string refusal(std::string_view file) {
  return messageOf(ErrorKind::BadInput, [&] { summarize(asBytes(file)); });
}

TEST(CodeObject, ReadsDescriptorAndMetadata) {
  std::string file = build("gfx942", "v_mov_b32 v1, 2", {100, 40, 4096, 128});
  KernelSummary kernel = summaryOf(file);
  EXPECT_EQ(kernel.name, "k");
  EXPECT_EQ(kernel.arch, "gfx942");
  EXPECT_THAT((std::array{kernel.vgprs, kernel.sgprs, kernel.vgprSpills,
                          kernel.sgprSpills, kernel.scratchBytes,
                          kernel.ldsBytes, kernel.threads, kernel.waveSize}),
              testing::ElementsAre(100, 40, 3, 5, 24, 4096, 128, 64));
  EXPECT_EQ(kernel.instructions, 2) << "padding does not count";
  EXPECT_FALSE(kernel.hotLoop);
  EXPECT_EQ(summarizeMetadata(asBytes(file)).at(0).vgprs, 100);

  CodeObject object = CodeObject::read(asBytes(file));
  const auto &arguments = object.kernel("k").metadata.arguments;
  ASSERT_EQ(arguments.size(), 2);
  EXPECT_FALSE(arguments[0].isHidden());
  EXPECT_TRUE(arguments[1].isHidden());
  EXPECT_EQ(arguments[1].offset, 8);
  EXPECT_THAT(messageOf(ErrorKind::BadInput, [&] { object.kernel("q"); }),
              HasSubstr("no kernel 'q'; it has k"));
}

TEST(CodeObject, Occupancy) {
  struct Case {
    const char *arch;
    Resources uses;
    unsigned waves;
  };
  for (const auto &[arch, uses, waves] :
       {Case{"gfx942", {.vgprs = 64}, 8},
        {"gfx942", {.vgprs = 129}, 3},
        {"gfx942", {.vgprs = 129, .threads = 512}, 2},
        {"gfx942", {.vgprs = 264, .threads = 512}, 0},
        {"gfx942", {.sgprs = 104}, 7},
        {"gfx942", {.ldsBytes = 32 << 10}, 2},
        {"gfx90a", {.ldsBytes = (32 << 10) + 1}, 1},
        {"gfx950", {.ldsBytes = 32 << 10}, 4},
        {"gfx1100", {.vgprs = 96}, 16},
        {"gfx1151", {.vgprs = 97, .threads = 128}, 12},
        {"gfx1201", {.vgprs = 256, .threads = 128}, 5},
        {"gfx1201", {.ldsBytes = 64 << 10, .threads = 128}, 2},
        {"gfx1250", {.vgprs = 300, .threads = 128}, 3},
        {"gfx1250", {.ldsBytes = 200 << 10}, 2}})
    EXPECT_EQ(summaryOf(build(arch, "", uses)).occupancy, waves)
        << arch << ", " << uses.vgprs << " VGPRs, LDS " << uses.ldsBytes;
}

TEST(CodeObject, HotLoopIsTheInnermostWithMostWorkByItsShortestPath) {
  std::optional<HotLoop> loop = summaryOf(build("gfx942", R"(
outer:
light:
  v_mfma_f32_16x16x16_bf16 v[0:3], v[4:5], v[6:7], v[0:3]
  s_cbranch_scc0 light
heavy:
  ds_read_b64 v[4:5], v8
  global_load_dword v9, v[10:11], off
  s_waitcnt lgkmcnt(0)
  s_cbranch_vccz unmasked
  v_mov_b32 v4, 0
  v_mov_b32 v5, 0
unmasked:
  v_mfma_f32_16x16x16_bf16 v[0:3], v[4:5], v[6:7], v[0:3]
  v_mfma_f32_4x4x4_16b_bf16 v[0:3], v[4:5], v[6:7], v[0:3]
  v_add_u32 v8, 8, v8
  s_nop 0
  s_barrier
  s_cbranch_scc1 heavy
  s_cbranch_scc0 outer)"))
                                    .hotLoop;
  ASSERT_TRUE(loop);
  EXPECT_EQ(loop->mix.str(), "2/1/2/1/1/3");
  EXPECT_EQ(loop->flops, 2 * 16 * 16 * 16 + 2 * 4 * 4 * 4 * 16);
  EXPECT_DOUBLE_EQ(loop->overhead, 5e6 / 10240);
}

TEST(CodeObject, DecodesOtherToolchainsTensorLoads) {
  std::string file =
      build("gfx1250", ".long 0xD0310000, 0, 0x7C7C0400\n.long 0xFFFFFFFF");
  CodeObject object = CodeObject::read(asBytes(file));
  std::vector code = disassemble(object, object.kernels[0]);
  ASSERT_EQ(code.size(), 3);
  EXPECT_EQ(code[0].text, "tensor_load_to_lds s[0:3], s[4:11]");
  EXPECT_EQ(code[1].text, ".long 0xffffffff");
}

TEST(CodeObject, DecodesOtherToolchainsScaledProducts) {
  std::string file =
      build("gfx1250", ".long 0xCC350000, 0x0202A956, 0xCC336042, 0x02020522");
  CodeObject object = CodeObject::read(asBytes(file));
  EXPECT_EQ(disassemble(object, object.kernels[0])[0].mnemonic(),
            "v_wmma_scale_f32_16x16x128_f8f6f4");
}

TEST(CodeObject, CodeMayEndBeforeALiteral) {
  std::string file = build("gfx942", "s_mov_b32 s0, 0x12345678");
  CodeObject object = CodeObject::read(asBytes(file));
  KernelCode cut = object.kernels[0];
  cut.end = cut.entry + 4;
  std::vector code = disassemble(object, cut);
  ASSERT_EQ(code.size(), 1);
  EXPECT_EQ(code[0].text, ".long 0xbe8000ff");
}

TEST(CodeObject, SaysWhatElseAFileIs) {
  EXPECT_THAT(refusal(""), HasSubstr("not a code object"));
  EXPECT_THAT(refusal("{}"), HasSubstr("not a code object"));
  std::string file = build("gfx942", "");
  auto with = [&](size_t offset, char byte) {
    return std::string(file).replace(offset, 1, 1, byte);
  };
  EXPECT_THAT(refusal(with(16, 1)), HasSubstr("not linked"));
  EXPECT_THAT(refusal(with(18, 62)), HasSubstr("another machine"));
  EXPECT_THAT(refusal(with(48, 0x20)), HasSubstr("gfx942, gfx950"));
  EXPECT_THAT(refusal(assemble("gfx942", "s_endpgm")), HasSubstr("no kernel"));
}

TEST(CodeObject, EveryTruncationIsRefused) {
  std::string file = build("gfx1201", "v_mov_b32 v1, 2");
  for (size_t size = 0; size < file.size(); ++size)
    ASSERT_THAT(refusal(file.substr(0, size)), HasSubstr("code object"))
        << size;
}

TEST(CodeObject, FlippedBitsAreReadOrRefused) {
  std::string file = build("gfx1250", "loop: v_mov_b32 v1, 2\ns_branch loop");
  std::mt19937 random(1);
  unsigned refused = 0;
  for (unsigned trial = 0; trial < 500; ++trial) {
    std::string broken = file;
    for (unsigned flips = 0; flips < 3; ++flips)
      broken[random() % file.size()] ^= 1 << random() % 8;
    std::string message = refusal(broken);
    ASSERT_NE(message, "(another kind of error)");
    refused += message != "(no error)";
  }
  EXPECT_GT(refused, 25);
}

} // namespace
} // namespace kernelgen::test
