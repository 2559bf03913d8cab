//===- Summary.cpp - Static figures of compiled kernels -------------------===//

#include "kernelgen/CodeObject/Summary.h"

#include "kernelgen/CodeObject/Hazards.h"
#include "kernelgen/CodeObject/HotLoop.h"
#include "kernelgen/CodeObject/Occupancy.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>

namespace kernelgen {
namespace {

KernelSummary describe(const CodeObject &object, const KernelCode &kernel) {
  return {.name = kernel.name,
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
          .occupancy = occupancyOf(object.arch, kernel).wavesPerSimd()};
}

std::vector<KernelSummary> forEachKernel(
    const CodeObject &object,
    KernelSummary (*function)(const CodeObject &, const KernelCode &)) {
  std::vector<KernelSummary> summaries;
  summaries.reserve(object.kernels.size());
  for (const KernelCode &kernel : object.kernels)
    summaries.push_back(function(object, kernel));
  return summaries;
}

} // namespace

KernelSummary summarize(const CodeObject &object, const KernelCode &kernel) {
  KernelSummary summary = describe(object, kernel);
  std::vector<DecodedInstruction> code = disassemble(object, kernel);
  summary.instructions = code.size();
  summary.hotLoop = findHotLoop(code);
  summary.hazards = findHazards(object, code);
  summary.oldEntry = findOldEntry(object.arch, code);
  return summary;
}

std::vector<KernelSummary> summarize(std::span<const std::byte> codeObject,
                                     std::string_view source) {
  return forEachKernel(CodeObject::read(codeObject, source), summarize);
}

std::vector<KernelSummary>
summarizeMetadata(std::span<const std::byte> codeObject) {
  return forEachKernel(CodeObject::read(codeObject), describe);
}

std::vector<std::string> describeHazards(const KernelSummary &kernel) {
  constexpr size_t most = 3;
  std::string where = strCat("hazard in kernel ", printable(kernel.name, 200),
                             " on ", kernel.arch, ": ");
  size_t count = kernel.hazards.size();
  std::vector<std::string> lines;
  for (size_t i = 0; i < std::min(count, most); ++i)
    lines.push_back(where + kernel.hazards[i]);
  if (count > most)
    lines.push_back(
        strCat(where, count - most, " more, which `inspect --json` lists"));
  return lines;
}

} // namespace kernelgen
