//===- KnownTargets.cpp - The tables of architectures and chips -----------===//
//
// Fragments and limits are from AMD's ISA manuals (CDNA3, RDNA4, CDNA5) and
// NVIDIA's PTX manual. The lane groups of 16-byte reads on CDNA3 are from AMD's
// published measurements (nod-ai/amd-shark-ai, docs/empirical-lds).
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Target/Target.h"

namespace kernelgen {
namespace {

using enum DataType;
using Form = MatrixAtom::Form;

constexpr TileBit r0{Row, 0}, r1{Row, 1}, r2{Row, 2}, r3{Row, 3}, r4{Row, 4};
constexpr TileBit c0{Col, 0}, c1{Col, 1}, c2{Col, 2}, c3{Col, 3}, c4{Col, 4};

constexpr int64_t kib = 1024;

Layout wmmaResult() { return {{r0, r1, r2}, {c0, c1, c2, c3, r3}}; }

Architecture cdna3() {
  Layout result16{{r0, r1}, {c0, c1, c2, c3, r2, r3}};
  Layout operand16{{c0, c1}, {r0, r1, r2, r3, c2, c3}};
  Layout result32{{r0, r1, r3, r4}, {c0, c1, c2, c3, c4, r2}};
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
      .hasLanePermutes = false,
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
      .roundsToBf16 = true,
      .accessesPerBurst = 4,
      .bufferFlags = 0,
      .nontemporalPolicy = 1,
      .errata = {.loneFirstAccess = true,
                 .unsafeDualIssue = true,
                 .maxPendingTransfers = 10},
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
      .roundsToBf16 = true,
      .atoms = {{"f32.bf16.bf16", Form::Warpgroup, BF16, true, result, operand},
                {"f32.f16.f16", Form::Warpgroup, F16, true, result, operand},
                {"f32.bf16.bf16", Form::Warpgroup, BF16, true, turned, operand},
                {"f32.f16.f16", Form::Warpgroup, F16, true, turned, operand}},
  };
}

} // namespace

std::span<const Chip> allChips() {
  static const Architecture mi300 = cdna3(), mi450 = cdna5(), navi4 = rdna4();
  static const Architecture h100 = hopper();
  static const std::vector<Chip> chips{
      {"gfx942", &mi300, 304, 8, {"sramecc", "xnack"}},
      {"gfx1201", &navi4, 32, 1, {}},
      {"gfx1250", &mi450, 256, 8, {}},
      {"sm_90a", &h100, 132, 1, {}},
  };
  return chips;
}

} // namespace kernelgen
