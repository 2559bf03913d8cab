//===- Occupancy.cpp - How many waves fit on a compute unit ---------------===//

#include "kernelgen/CodeObject/Occupancy.h"

#include "Processors.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// How many allocations of `size`, rounded up to `granule`, fit in `pool`.
uint64_t timesFitting(uint64_t pool, uint64_t size, uint64_t granule) {
  return pool / llvm::alignTo(std::max<uint64_t>(size, 1), granule);
}

} // namespace

Occupancy occupancyOf(std::string_view arch, const KernelCode &kernel) {
  const Processor &processor = processorNamed(arch);
  const KernelMetadata &metadata = kernel.metadata;
  unsigned waveSize = kernel.descriptor.waveSize();
  unsigned widening = waveSize > processor.nativeWaveSize ? 2 : 1;
  uint64_t perSimd = std::min<uint64_t>(
      processor.maxWavesPerSimd,
      timesFitting(processor.vgprsPerSimd / widening, metadata.vgprs,
                   processor.vgprGranule / widening));
  if (processor.sgprsPerSimd)
    perSimd = std::min(perSimd,
                       timesFitting(processor.sgprsPerSimd, metadata.sgprs, 1));

  // Waves arrive as whole workgroups, which share the SIMDs and LDS of a unit.
  uint64_t wavesPerGroup =
      llvm::divideCeil(std::max(metadata.maxThreads, 1U), waveSize);
  uint64_t groups = perSimd * simdsPerUnit / wavesPerGroup;
  if (kernel.descriptor.ldsBytes)
    groups = std::min(groups, timesFitting(processor.ldsKiBPerUnit << 10,
                                           kernel.descriptor.ldsBytes,
                                           processor.ldsGranule));
  return {static_cast<unsigned>(wavesPerGroup), static_cast<unsigned>(groups)};
}

} // namespace kernelgen
