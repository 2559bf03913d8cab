//===- Architecture.cpp - How the processors differ -----------------------===//

#include "Architecture.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen::emu {
namespace {

constexpr Architecture architectures[] = {
    {.name = "gfx942",
     .waveSize = 64,
     .maxLdsBytes = 64 << 10,
     .vgprGranule = 8,
     .preloadPrologueBytes = 256,
     .bufferFormat = BufferFormat::Gfx9,
     .clearsHighHalf = true,
     .comparesToMaskAndExec = true},
    {.name = "gfx1201",
     .waveSize = 32,
     .maxLdsBytes = 64 << 10,
     .vgprGranule = 8,
     .bufferFormat = BufferFormat::Gfx11,
     .hasIdsInTtmps = true,
     .hasStoreCounter = true},
    {.name = "gfx1250",
     .waveSize = 32,
     .maxLdsBytes = 320 << 10,
     .vgprGranule = 16,
     .userSgprCountBits = 6,
     .bufferFormat = BufferFormat::Gfx1250,
     .hasIdsInTtmps = true,
     .hasVgprBanks = true,
     .hasStoreCounter = true,
     .hasSignedOffsets = true,
     .repeatsPackedScalars = true},
};

} // namespace

const Architecture &architectureNamed(std::string_view name) {
  for (const Architecture &architecture : architectures)
    if (architecture.name == name)
      return architecture;
  badInput("the emulator does not model ", name, "; it models ",
           commaList(architectures, &Architecture::name));
}

} // namespace kernelgen::emu
