//===- KnownTargets.cpp - The tables of architectures and chips -----------===//
//
// Fragments and limits are from AMD's ISA manuals (CDNA2 to CDNA5, RDNA3 to
// RDNA4). The lane groups of 16-byte reads are from AMD's published
// measurements (nod-ai/amd-shark-ai, docs/empirical-lds).
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Target/Target.h"

namespace kernelgen {
namespace {

using enum DataType;
using Form = MatrixAtom::Form;

constexpr TileBit r0{Row, 0}, r1{Row, 1}, r2{Row, 2}, r3{Row, 3}, r4{Row, 4};
constexpr TileBit c0{Col, 0}, c1{Col, 1}, c2{Col, 2}, c3{Col, 3}, c4{Col, 4};
constexpr TileBit c5{Col, 5}, c6{Col, 6}, repeated{};

const Factors fp8{Coding::E4M3}, microscaled{Coding::E4M3, /*isScaled=*/true};

constexpr int64_t kib = 1024;

Layout wmmaResult() { return {{r0, r1, r2}, {c0, c1, c2, c3, r3}}; }

Layout mfmaResult16() { return {{r0, r1}, {c0, c1, c2, c3, r2, r3}}; }
Layout mfmaResult32() { return {{r0, r1, r3, r4}, {c0, c1, c2, c3, c4, r2}}; }

Architecture cdna3() {
  Layout result16 = mfmaResult16(), result32 = mfmaResult32();
  Layout operand16{{c0, c1}, {r0, r1, r2, r3, c2, c3}};
  Layout operand32{{c0, c1}, {r0, r1, r2, r3, r4, c2}};
  Layout bytes{{c0, c1, c2}, {r0, r1, r2, r3, c3, c4}};
  return {
      .family = Family::Cdna3,
      .waveSize = 64,
      .sharedBytes = 64 * kib,
      .banks = {32, {1, 2, 20}},
      .registersPerWave = 256,
      .registersPerSimd = 512,
      .staging = Staging::Registers,
      .hasAccumulatorFile = true,
      .hasSplitBarrier = false,
      .waitForShared = 0xc07f,
      .hasLanePermutes = false,
      .pairAtomics = {BF16, F16},
      .accessesPerBurst = 1,
      .bufferFlags = 0x00027000,
      .nontemporalPolicy = 2,
      .errata = {.waitStates = {{.productResult = 3,
                                 .productSum = 1,
                                 .storeWithOffset = 1,
                                 .store = 2,
                                 .forwardsLate = true}}},
      .atoms = {{"mfma.f32.16x16x16bf16.1k", Form::Mfma, BF16, 16, result16,
                 operand16},
                {"mfma.f32.16x16x16f16", Form::Mfma, F16, 0, result16,
                 operand16},
                {"mfma.f32.32x32x8bf16.1k", Form::Mfma, BF16, 16, result32,
                 operand32},
                {"mfma.f32.32x32x8f16", Form::Mfma, F16, 0, result32,
                 operand32},
                {"mfma.i32.16x16x32.i8", Form::Mfma, I8, 64, result16, bytes},
                {"mfma.f32.16x16x32.fp8.fp8", Form::Mfma, Coding::E4M3Fnuz, 64,
                 result16, bytes}},
  };
}

Architecture cdna2() {
  Architecture arch = cdna3();
  arch.family = Family::Cdna2;
  arch.pairAtomics = {F16};
  arch.nontemporalPolicy = 3;
  arch.errata.waitStates = {{.productResult = 3, .store = 1}};
  std::erase_if(arch.atoms,
                [](const MatrixAtom &atom) { return atom.factors.type == I8; });
  // The 16-bit instructions flush subnormals, which in fp16 are all numbers
  // under 6.1e-5.
  for (MatrixAtom &atom : arch.atoms)
    if (atom.factors.type == F16) {
      atom.form = Form::MfmaWidened;
      atom.intrinsic =
          atom.size() == 16 ? "mfma.f32.16x16x4f32" : "mfma.f32.32x32x2f32";
    }
  arch.atoms.push_back({"mfma.i32.16x16x16i8", Form::Mfma, I8, 32,
                        mfmaResult16(), arch.atoms.front().operand});
  return arch;
}

Architecture cdna4() {
  Layout result16 = mfmaResult16(), result32 = mfmaResult32();
  Layout operand16{{c0, c1, c2}, {r0, r1, r2, r3, c3, c4}};
  Layout operand32{{c0, c1, c2}, {r0, r1, r2, r3, r4, c3}};
  Layout bytes{{c0, c1, c2, c3}, {r0, r1, r2, r3, c4, c5}};
  Layout longBytes{{c0, c1, c2, c3, c6}, bytes.lanes};
  Layout scales{{}, {r0, r1, r2, r3, c0, c1}};
  constexpr std::string_view anyFormat = "mfma.scale.f32.16x16x128.f8f6f4";
  Architecture arch = cdna3();
  arch.family = Family::Cdna4;
  arch.sharedBytes = 160 * kib;
  arch.banks = {64, {1, 2, 12, 20}};
  arch.transposingRead = {{c2, c3, r0, r1, c4, c5}};
  arch.staging = Staging::Direct;
  arch.hasLaneSwaps = true;
  arch.roundsToBf16 = true;
  arch.fp4Widening = Fp4Widening::Pairs;
  arch.errata.waitStates->productResult = 4;
  arch.errata.waitStates->productSum = 2;
  arch.errata.unsafeHighHalves = true;
  arch.atoms = {
      {"mfma.f32.16x16x32.bf16", Form::Mfma, BF16, 0, result16, operand16},
      {"mfma.f32.16x16x32.f16", Form::Mfma, F16, 0, result16, operand16},
      {"mfma.f32.32x32x16.bf16", Form::Mfma, BF16, 0, result32, operand32},
      {"mfma.f32.32x32x16.f16", Form::Mfma, F16, 0, result32, operand32},
      {"mfma.i32.16x16x64.i8", Form::Mfma, I8, 32, result16, bytes},
      {anyFormat, Form::MfmaWithFormats, fp8, 32, result16, longBytes},
      {anyFormat, Form::MfmaWithFormats, microscaled, 32, result16, longBytes,
       scales}};
  return arch;
}

Architecture rdna3(unsigned registersPerSimd) {
  Layout result{{r1, r2, r3}, {c0, c1, c2, c3, r0}};
  Layout operand{{c0, c1, c2, c3}, {r0, r1, r2, r3, repeated}};
  return {
      .family = Family::Rdna3,
      .waveSize = 32,
      .sharedBytes = 64 * kib,
      .banks = {32, {1, 2, 20}},
      .registersPerWave = 256,
      .registersPerSimd = registersPerSimd,
      .staging = Staging::Registers,
      .hasAccumulatorFile = false,
      .hasSplitBarrier = false,
      .waitForShared = 0xfc07,
      .hasLanePermutes = true,
      .accessesPerBurst = 1,
      .bufferFlags = 0x31027000,
      .nontemporalPolicy = 6,
      .errata = {.dualIssue = DualIssue::ByParity},
      .atoms = {{"wmma.f32.16x16x16.bf16", Form::Wmma, BF16, 16, result,
                 operand},
                {"wmma.f32.16x16x16.f16", Form::Wmma, F16, 0, result, operand},
                {"wmma.i32.16x16x16.iu8", Form::WmmaWithSigns, I8, 32, result,
                 operand}},
  };
}

Architecture rdna4() {
  Layout operand{{c0, c1, c3}, {r0, r1, r2, r3, c2}};
  Layout bytes{{c0, c1, c2}, {r0, r1, r2, r3, c3}};
  return {
      .family = Family::Rdna4,
      .waveSize = 32,
      .sharedBytes = 64 * kib,
      .banks = {32, {}},
      .registersPerWave = 256,
      .registersPerSimd = 1536,
      .staging = Staging::Registers,
      .hasAccumulatorFile = false,
      .hasSplitBarrier = true,
      .hasLanePermutes = true,
      .pairAtomics = {BF16, F16},
      .accessesPerBurst = 1,
      .bufferFlags = 0x31027000,
      .nontemporalPolicy = 1,
      .atoms = {{"wmma.f32.16x16x16.bf16", Form::Wmma, BF16, 16, wmmaResult(),
                 operand},
                {"wmma.f32.16x16x16.f16", Form::Wmma, F16, 0, wmmaResult(),
                 operand},
                {"wmma.i32.16x16x16.iu8", Form::WmmaWithSigns, I8, 32,
                 wmmaResult(), bytes},
                {"wmma.f32.16x16x16.fp8.fp8", Form::Wmma, fp8, 32, wmmaResult(),
                 bytes}},
  };
}

Architecture cdna5() {
  Layout operand{{c0, c1, c2, c4}, {r0, r1, r2, r3, c3}};
  Layout bytes{{c0, c1, c2, c4, c5}, operand.lanes};
  Layout longBytes{{c0, c1, c2, c3, c5, c6}, {r0, r1, r2, r3, c4}};
  Layout scales{{c0, c1}, {r0, r1, r2, r3, repeated}};
  return {
      .family = Family::Cdna5,
      .waveSize = 32,
      .sharedBytes = 320 * kib,
      .banks = {64, {}},
      .transposingRead = {{r0, r1, r2, c3, c4}},
      .registersPerWave = 1024,
      .registersPerSimd = 1024,
      .staging = Staging::TensorMover,
      .hasAccumulatorFile = false,
      .hasSplitBarrier = true,
      .hasLanePermutes = true,
      .pairAtomics = {BF16, F16},
      .roundsToBf16 = true,
      .fp4Widening = Fp4Widening::Octets,
      .accessesPerBurst = 4,
      .bufferFlags = 0,
      .nontemporalPolicy = 1,
      .errata = {.loneFirstAccess = true,
                 .unorderedCacheOperations = true,
                 .dualIssue = DualIssue::Never,
                 // Their inline constants lie in the high half, and LLVM reads
                 // the low one (llvm-project#183487, #209861, #223035).
                 .unsafeFeatures = {"fma-mix-bf16-insts", "bf16-pk-insts",
                                    "bf16-trans-insts"},
                 .maxPendingTransfers = 10,
                 .productShadow = 4},
      .atoms = {{"wmma.f32.16x16x32.bf16", Form::WmmaWithModifiers, BF16, 0,
                 wmmaResult(), operand},
                {"wmma.f32.16x16x32.f16", Form::WmmaWithModifiers, F16, 0,
                 wmmaResult(), operand},
                {"wmma.i32.16x16x64.iu8", Form::WmmaWithSignsAndHints, I8, 32,
                 wmmaResult(), bytes},
                {"wmma.f32.16x16x64.fp8.fp8", Form::WmmaWithSumModifier, fp8,
                 32, wmmaResult(), bytes},
                {"wmma.scale.f32.16x16x128.f8f6f4", Form::WmmaWithFormats,
                 microscaled, 32, wmmaResult(), longBytes, scales}},
  };
}

Architecture hopper() {
  Layout result{{c0, r3}, {c1, c2, r0, r1, r2}, {r4, {Row, 5}}};
  Layout operand{{c0, r3, c3}, result.lanes, result.waves};
  Layout bytes{{c0, c1, r3, c4}, {c2, c3, r0, r1, r2}, result.waves};
  std::vector<MatrixAtom> atoms;
  for (const Layout &sums : {result, result.transposed()})
    atoms.insert(atoms.end(),
                 {{"f32.bf16.bf16", Form::Warpgroup, BF16, 32, sums, operand},
                  {"f32.f16.f16", Form::Warpgroup, F16, 32, sums, operand},
                  {"s32.s8.s8", Form::Warpgroup, I8, 32, sums, bytes},
                  {"f32.e4m3.e4m3", Form::Warpgroup, fp8, 32, sums, bytes}});
  return {
      .family = Family::Hopper,
      .vendor = Vendor::Nvidia,
      .waveSize = 32,
      .sharedBytes = 227 * kib,
      .banks = {32, {}},
      .registersPerWave = 255,
      .registersPerSimd = 512,
      .staging = Staging::Producer,
      .barrierVotes = true,
      .pairAtomics = {BF16, F16},
      .roundsToBf16 = true,
      .hasShortFp8Sums = true,
      .atoms = atoms,
  };
}

} // namespace

std::span<const Chip> allChips() {
  using enum Evidence;
  static const Architecture mi200 = cdna2(), mi300 = cdna3(), mi350 = cdna4();
  static const Architecture mi450 = cdna5(), h100 = hopper();
  static const Architecture navi3 = rdna3(1536), navi3Small = rdna3(1024);
  static const Architecture navi4 = rdna4();
  static const std::vector<std::string_view> instinct{"sramecc", "xnack"};
  static const std::vector<Chip> chips{
      {"gfx90a", "MI250X", &mi200, 110, 1, instinct, Emulated},
      {"gfx942", "MI300X", &mi300, 304, 8, instinct, Emulated},
      {"gfx950", "MI355X", &mi350, 256, 8, instinct, Emulated},
      {"gfx1100", "RX 7900 XTX", &navi3, 48, 1, {}, Emulated},
      {"gfx1101", "RX 7800 XT", &navi3, 30, 1, {}, Emulated},
      {"gfx1102", "RX 7600", &navi3Small, 16, 1, {}, Emulated},
      {"gfx1103", "Radeon 780M", &navi3Small, 6, 1, {}, Emulated},
      {"gfx1150", "Radeon 890M", &navi3Small, 8, 1, {}, Emulated},
      {"gfx1151", "Radeon 8060S", &navi3, 20, 1, {}, Emulated},
      {"gfx1200", "RX 9060 XT", &navi4, 16, 1, {}, Emulated},
      {"gfx1201", "RX 9070 XT", &navi4, 32, 1, {}, Emulated},
      {"gfx1250", "MI455X", &mi450, 256, 8, {}, Emulated},
      {"sm_90a", "H100", &h100, 132, 1, {}, Hardware},
  };
  return chips;
}

} // namespace kernelgen
