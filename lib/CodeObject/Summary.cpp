//===- Summary.cpp - Static figures of compiled kernels -------------------===//

#include "kernelgen/CodeObject/Summary.h"

#include "HotLoop.h"
#include "Processors.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// How many allocations of `size`, rounded up to `granule`, fit in `pool`.
uint64_t timesFitting(uint64_t pool, uint64_t size, uint64_t granule) {
  return pool / llvm::alignTo(std::max<uint64_t>(size, 1), granule);
}

unsigned occupancyOf(const Processor &processor, const KernelCode &kernel) {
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
  constexpr unsigned simds = 4;
  uint64_t wavesPerGroup =
      llvm::divideCeil(std::max(metadata.maxThreads, 1U), waveSize);
  uint64_t groups = perSimd * simds / wavesPerGroup;
  if (kernel.descriptor.ldsBytes)
    groups = std::min(groups, timesFitting(processor.ldsKiBPerUnit << 10,
                                           kernel.descriptor.ldsBytes,
                                           processor.ldsGranule));
  return llvm::divideCeil(groups * wavesPerGroup, simds);
}

std::vector<KernelSummary> summarizeObject(const CodeObject &object) {
  std::vector<KernelSummary> summaries;
  summaries.reserve(object.kernels.size());
  for (const KernelCode &kernel : object.kernels)
    summaries.push_back(
        {.name = kernel.name,
         .arch = object.arch,
         .vgprs = kernel.metadata.vgprs,
         .agprs = kernel.metadata.agprs,
         .sgprs = kernel.metadata.sgprs,
         .vgprSpills = kernel.metadata.vgprSpills,
         .sgprSpills = kernel.metadata.sgprSpills,
         .scratchBytes = kernel.descriptor.scratchBytes,
         .ldsBytes = kernel.descriptor.ldsBytes,
         .waveSize = kernel.descriptor.waveSize(),
         .threads = kernel.metadata.maxThreads,
         .occupancy = occupancyOf(processorNamed(object.arch), kernel)});
  return summaries;
}

} // namespace

std::vector<KernelSummary>
summarizeMetadata(std::span<const std::byte> codeObject) {
  return summarizeObject(CodeObject::read(codeObject));
}

std::vector<KernelSummary> summarize(std::span<const std::byte> codeObject,
                                     std::string_view source) {
  CodeObject object = CodeObject::read(codeObject, source);
  std::vector<KernelSummary> summaries = summarizeObject(object);
  for (size_t i = 0; i < summaries.size(); ++i) {
    std::vector<DecodedInstruction> code =
        disassemble(object, object.kernels[i]);
    summaries[i].instructions = code.size();
    summaries[i].hotLoop = findHotLoop(code);
  }
  return summaries;
}

} // namespace kernelgen
