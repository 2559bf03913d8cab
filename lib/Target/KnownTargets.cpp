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
constexpr TileBit c5{Col, 5}, repeated{};

constexpr int64_t kib = 1024;

Layout wmmaResult() { return {{r0, r1, r2}, {c0, c1, c2, c3, r3}}; }

Layout mfmaResult16() { return {{r0, r1}, {c0, c1, c2, c3, r2, r3}}; }
Layout mfmaResult32() { return {{r0, r1, r3, r4}, {c0, c1, c2, c3, c4, r2}}; }

Architecture cdna3() {
  Layout result16 = mfmaResult16(), result32 = mfmaResult32();
  Layout operand16{{c0, c1}, {r0, r1, r2, r3, c2, c3}};
  Layout operand32{{c0, c1}, {r0, r1, r2, r3, r4, c2}};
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
      .atoms = {{"mfma.f32.16x16x16bf16.1k", Form::Mfma, BF16, true, result16,
                 operand16},
                {"mfma.f32.16x16x16f16", Form::Mfma, F16, false, result16,
                 operand16},
                {"mfma.f32.32x32x8bf16.1k", Form::Mfma, BF16, true, result32,
                 operand32},
                {"mfma.f32.32x32x8f16", Form::Mfma, F16, false, result32,
                 operand32}},
  };
}

Architecture cdna2() {
  Architecture arch = cdna3();
  arch.family = Family::Cdna2;
  arch.pairAtomics = {F16};
  arch.nontemporalPolicy = 3;
  return arch;
}

Architecture cdna4() {
  Layout result16 = mfmaResult16(), result32 = mfmaResult32();
  Layout operand16{{c0, c1, c2}, {r0, r1, r2, r3, c3, c4}};
  Layout operand32{{c0, c1, c2}, {r0, r1, r2, r3, r4, c3}};
  Architecture arch = cdna3();
  arch.family = Family::Cdna4;
  arch.sharedBytes = 160 * kib;
  arch.banks = {64, {1, 2, 12, 20}};
  arch.transposingRead = {{c2, c3, r0, r1, c4, c5}};
  arch.staging = Staging::Direct;
  arch.hasLaneSwaps = true;
  arch.roundsToBf16 = true;
  arch.atoms = {
      {"mfma.f32.16x16x32.bf16", Form::Mfma, BF16, false, result16, operand16},
      {"mfma.f32.16x16x32.f16", Form::Mfma, F16, false, result16, operand16},
      {"mfma.f32.32x32x16.bf16", Form::Mfma, BF16, false, result32, operand32},
      {"mfma.f32.32x32x16.f16", Form::Mfma, F16, false, result32, operand32}};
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
      .atoms = {{"wmma.f32.16x16x16.bf16", Form::Wmma, BF16, true, result,
                 operand},
                {"wmma.f32.16x16x16.f16", Form::Wmma, F16, false, result,
                 operand}},
  };
}

Architecture rdna4() {
  Layout operand{{c0, c1, c3}, {r0, r1, r2, r3, c2}};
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
      .atoms = {{"wmma.f32.16x16x16.bf16", Form::Wmma, BF16, true, wmmaResult(),
                 operand},
                {"wmma.f32.16x16x16.f16", Form::Wmma, F16, false, wmmaResult(),
                 operand}},
  };
}

Architecture cdna5() {
  Layout operand{{c0, c1, c2, c4}, {r0, r1, r2, r3, c3}};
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
      .accessesPerBurst = 4,
      .bufferFlags = 0,
      .nontemporalPolicy = 1,
      .errata = {.loneFirstAccess = true,
                 .unsafeDualIssue = true,
                 .maxPendingTransfers = 10,
                 .productShadow = 4},
      .atoms = {{"wmma.f32.16x16x32.bf16", Form::WmmaWithModifiers, BF16, false,
                 wmmaResult(), operand},
                {"wmma.f32.16x16x32.f16", Form::WmmaWithModifiers, F16, false,
                 wmmaResult(), operand}},
  };
}

Architecture hopper() {
  Layout result{{c0, r3}, {c1, c2, r0, r1, r2}, {r4, {Row, 5}}};
  Layout operand{{c0, r3, c3}, result.lanes, result.waves};
  Layout turned = result.transposed();
  return {
      .family = Family::Hopper,
      .vendor = Vendor::Nvidia,
      .waveSize = 32,
      .sharedBytes = 227 * kib,
      .banks = {32, {}},
      .registersPerWave = 255,
      .registersPerSimd = 512,
      .staging = Staging::Producer,
      .pairAtomics = {BF16, F16},
      .roundsToBf16 = true,
      .atoms = {{"f32.bf16.bf16", Form::Warpgroup, BF16, true, result, operand},
                {"f32.f16.f16", Form::Warpgroup, F16, true, result, operand},
                {"f32.bf16.bf16", Form::Warpgroup, BF16, true, turned, operand},
                {"f32.f16.f16", Form::Warpgroup, F16, true, turned, operand}},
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
