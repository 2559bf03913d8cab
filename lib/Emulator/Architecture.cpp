//===- Architecture.cpp - How the processors differ -----------------------===//

#include "Architecture.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen::emu {
namespace {

constexpr LaneGroups consecutive(unsigned lanes, unsigned banks) {
  LaneGroups groups{banks};
  for (unsigned i = 0; i < maxLanes / lanes; ++i)
    groups.masks[i] = lowBits(lanes) << i * lanes;
  return groups;
}

/// The upper half of a wave repeats the groups of the lower half.
constexpr LaneGroups scattered(std::initializer_list<u32> masks,
                               unsigned banks) {
  LaneGroups groups{banks};
  for (size_t i = 0; u64 mask : masks) {
    groups.masks[i] = mask;
    groups.masks[masks.size() + i++] = mask << 32;
  }
  return groups;
}

/// As many consecutive lanes as fill the banks once.
constexpr BankRules rowsOf32 = {consecutive(32, 32), consecutive(16, 32),
                                consecutive(8, 32)};
constexpr BankRules rowsOf64 = {consecutive(64, 64), consecutive(32, 64),
                                consecutive(16, 64)};
constexpr BankRules pairedQuads = {
    rowsOf32[0], rowsOf32[1],
    scattered({0x00F0000F, 0x000F00F0, 0xF0000F00, 0x0F00F000}, 32)};

constexpr Architecture cdna3 = {.waveSize = 64,
                                .maxLdsBytes = 64 << 10,
                                .vgprGranule = 8,
                                .preloadPrologueBytes = 256,
                                .bufferFormat = BufferFormat::Gfx9,
                                .matrixLayout = MatrixLayout::Mfma,
                                .implicitScope = ImplicitScope::Updates,
                                .ldsReads = pairedQuads,
                                .ldsWrites = rowsOf32,
                                .hasL2PerDie = true,
                                .clearsHighHalf = true,
                                .comparesToMaskAndExec = true,
                                .hasFnuzFp8 = true};

constexpr Architecture cdna2 = [] {
  Architecture arch = cdna3;
  arch.implicitScope = ImplicitScope::Writes;
  arch.hasL2PerDie = false;
  arch.flushesMatrixSubnormals = true;
  return arch;
}();

constexpr Architecture cdna4 = [] {
  Architecture arch = cdna3;
  arch.maxLdsBytes = 160 << 10;
  arch.ldsReads = {rowsOf64[0], rowsOf64[1],
                   scattered({0x0FF0F00F, 0xF00F0FF0}, 64)};
  arch.hasFnuzFp8 = false;
  return arch;
}();

constexpr Architecture rdna3 = {.waveSize = 32,
                                .maxLdsBytes = 64 << 10,
                                .vgprGranule = 8,
                                .bufferFormat = BufferFormat::Gfx11,
                                .matrixLayout = MatrixLayout::Gfx11,
                                .implicitScope = ImplicitScope::Writes,
                                .ldsReads = pairedQuads,
                                .ldsWrites = rowsOf32,
                                .hasStoreCounter = true,
                                .hasCuMode = true};

constexpr Architecture rdna4 = [] {
  Architecture arch = rdna3;
  arch.matrixLayout = MatrixLayout::Gfx12;
  // The manual lets a cache of a narrower scope do an atomic, but only L2 can.
  arch.implicitScope = ImplicitScope::Updates;
  arch.ldsReads = rowsOf32;
  arch.hasIdsInTtmps = true;
  return arch;
}();

constexpr Architecture cdna5 = {.waveSize = 32,
                                .maxLdsBytes = 320 << 10,
                                .vgprGranule = 16,
                                .userSgprCountBits = 6,
                                .bufferFormat = BufferFormat::Gfx1250,
                                .matrixLayout = MatrixLayout::Gfx12,
                                .ldsReads = rowsOf64,
                                .ldsWrites = rowsOf64,
                                .hasIdsInTtmps = true,
                                .hasVgprBanks = true,
                                .hasStoreCounter = true,
                                .hasL2PerDie = true,
                                .hasSignedOffsets = true,
                                .repeatsPackedScalars = true};

// clang-format off
constexpr Chip chips[] = {
  {"gfx90a",  cdna2, 110},
  {"gfx942",  cdna3, 304},
  {"gfx950",  cdna4, 256},
  {"gfx1100", rdna3, 48},
  {"gfx1101", rdna3, 30},
  {"gfx1102", rdna3, 16},
  {"gfx1103", rdna3, 6},
  {"gfx1150", rdna3, 8},
  {"gfx1151", rdna3, 20},
  {"gfx1200", rdna4, 16},
  {"gfx1201", rdna4, 32},
  {"gfx1250", cdna5, 256},
};
// clang-format on

} // namespace

const Chip &chipNamed(std::string_view processor) {
  for (const Chip &chip : chips)
    if (chip.name == processor)
      return chip;
  badInput("the emulator does not model ", processor, "; it models ",
           commaList(chips, &Chip::name));
}

} // namespace kernelgen::emu
