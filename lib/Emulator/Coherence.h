//===- Coherence.h - What an instruction asks of the caches -----*- C++ -*-===//
//
// From the manuals' tables of cache controls, and the memory model of each
// processor in LLVM's AMDGPUUsage.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_COHERENCE_H
#define KERNELGEN_LIB_EMULATOR_COHERENCE_H

#include "Architecture.h"
#include "Instruction.h"

namespace kernelgen::emu {

MemoryUse memoryUseOf(std::string_view text, const Architecture &arch);

/// Only what matters within one device: a narrower write-back does nothing.
struct CacheOperation {
  /// Absent if no wait can cover it.
  std::optional<Counter> counter;
  bool writesBack = false;
  /// The caches that all the waves of a workgroup share.
  bool invalidatesOuter = false;
  /// The vector cache of the wave's own compute unit.
  bool invalidatesInner = false;
  bool invalidatesScalar = false;

  static std::optional<CacheOperation> parse(std::string_view text,
                                             const Architecture &arch);
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_COHERENCE_H
