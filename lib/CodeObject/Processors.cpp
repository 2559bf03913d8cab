//===- Processors.cpp - The processors that we can read -------------------===//

#include "Processors.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include "llvm/BinaryFormat/ELF.h"

namespace kernelgen {
namespace {

using namespace llvm::ELF;

constexpr unsigned cdna2 = Cdna2WaitStates;
constexpr unsigned cdna3 = cdna2 | Cdna3WaitStates | SgprOffsetStores;
constexpr unsigned cdna4 = cdna3 | Cdna4WaitStates | PackedF32;
constexpr unsigned cdna5 = Coexecution | HalfWrites | TransferDepth |
                           LostVgprMsb | PermPk16 | WidePairs | Bf16Constants |
                           AddPc | Entry | CacheOrder | ExecPermutes;
constexpr unsigned rdna = WmmaChains | ExecPermutes | Deallocation;
constexpr unsigned rdna35 = rdna | PairParity;
constexpr unsigned rdna3 = rdna35 | TranscendentalUses;
constexpr unsigned rdna4 = rdna | ScalarForwarding;

// clang-format off
constexpr Processor processors[] = {
  // name     ELF machine                    wave max VGPRs     SGPRs LDS        hazards
  {"gfx90a",  EF_AMDGPU_MACH_AMDGCN_GFX90A,  64,  8,  512,  8,  800,  64,  512,  cdna2},
  {"gfx942",  EF_AMDGPU_MACH_AMDGCN_GFX942,  64,  8,  512,  8,  800,  64,  512,  cdna3},
  {"gfx950",  EF_AMDGPU_MACH_AMDGCN_GFX950,  64,  8,  512,  8,  800,  160, 1280, cdna4},
  {"gfx1100", EF_AMDGPU_MACH_AMDGCN_GFX1100, 32,  16, 1536, 24, 0,    128, 1024, rdna3},
  {"gfx1101", EF_AMDGPU_MACH_AMDGCN_GFX1101, 32,  16, 1536, 24, 0,    128, 1024, rdna3},
  {"gfx1102", EF_AMDGPU_MACH_AMDGCN_GFX1102, 32,  16, 1024, 16, 0,    128, 1024, rdna3},
  {"gfx1103", EF_AMDGPU_MACH_AMDGCN_GFX1103, 32,  16, 1024, 16, 0,    128, 1024, rdna3},
  {"gfx1150", EF_AMDGPU_MACH_AMDGCN_GFX1150, 32,  16, 1024, 16, 0,    128, 1024, rdna35},
  {"gfx1151", EF_AMDGPU_MACH_AMDGCN_GFX1151, 32,  16, 1536, 24, 0,    128, 1024, rdna35},
  {"gfx1200", EF_AMDGPU_MACH_AMDGCN_GFX1200, 32,  16, 1536, 24, 0,    128, 1024, rdna4},
  {"gfx1201", EF_AMDGPU_MACH_AMDGCN_GFX1201, 32,  16, 1536, 24, 0,    128, 1024, rdna4},
  {"gfx1250", EF_AMDGPU_MACH_AMDGCN_GFX1250, 32,  16, 1024, 16, 0,    320, 2048, cdna5},
};
// clang-format on

[[noreturn]] void unknownProcessor(std::string_view which) {
  badInput("the code object is for an unknown processor (", which,
           "); the known ones are ", commaList(processors, &Processor::name));
}

} // namespace

const Processor &processorOfMachine(unsigned elfMachine) {
  for (const Processor &processor : processors)
    if (processor.elfMachine == elfMachine)
      return processor;
  unknownProcessor(strCat("ELF machine 0x", std::hex, elfMachine));
}

const Processor &processorNamed(std::string_view name) {
  for (const Processor &processor : processors)
    if (processor.name == name)
      return processor;
  unknownProcessor(name);
}

} // namespace kernelgen
