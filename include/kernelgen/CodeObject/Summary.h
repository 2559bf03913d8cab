//===- Summary.h - Static figures of compiled kernels -----------*- C++ -*-===//

#ifndef KERNELGEN_CODEOBJECT_SUMMARY_H
#define KERNELGEN_CODEOBJECT_SUMMARY_H

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kernelgen {

/// Counts of instructions by kind.
struct InstructionMix {
  unsigned matrix = 0;
  unsigned valu = 0;
  unsigned salu = 0;
  unsigned lds = 0;
  unsigned global = 0;
  unsigned tdm = 0;
  unsigned wait = 0;
  unsigned barrier = 0;
  /// Includes s_delay_alu and s_setprio.
  unsigned nop = 0;
  unsigned undecoded = 0;

  /// "matrix/VALU/SALU/LDS/memory/other". Memory includes TDM; other is waits,
  /// barriers and nops.
  std::string str() const;
};

/// One trip through the innermost loop with the most matrix work, along the
/// path with the most such work and then the fewest instructions.
struct HotLoop {
  /// The addresses of the first instruction and of the branch back to it.
  uint64_t start = 0;
  uint64_t end = 0;
  unsigned instructions = 0;
  InstructionMix mix;
  uint64_t flops = 0;
  /// VALU, SALU, LDS and memory instructions per MFLOP, in one wave.
  double overhead = 0;
};

struct KernelSummary {
  std::string name;
  std::string arch;
  /// On CDNA this includes the AGPRs.
  unsigned vgprs = 0;
  unsigned agprs = 0;
  unsigned sgprs = 0;
  unsigned vgprSpills = 0;
  unsigned sgprSpills = 0;
  unsigned scratchBytes = 0;
  /// Static LDS only; a launch may ask for more.
  unsigned ldsBytes = 0;
  unsigned waveSize = 0;
  /// The largest workgroup that the kernel was compiled for.
  unsigned threads = 0;
  /// Waves on a SIMD with workgroups of that size; 0 if not even one fits.
  unsigned occupancy = 0;

  unsigned instructions = 0;
  /// Absent if no loop holds a matrix instruction.
  std::optional<HotLoop> hotLoop;
  /// See Hazards.h.
  std::vector<std::string> hazards;
  std::optional<std::string> oldEntry;
};

/// Throws BadInput if the file is not a sound AMDGPU code object.
/// `source` names the file in that message.
std::vector<KernelSummary> summarize(std::span<const std::byte> codeObject,
                                     std::string_view source = {});

struct CodeObject;
struct KernelCode;
KernelSummary summarize(const CodeObject &object, const KernelCode &kernel);

/// A line for each of the first few hazards, and one that counts the rest.
std::vector<std::string> describeHazards(const KernelSummary &kernel);

/// Decodes nothing, and so leaves `instructions` and what follows it empty.
std::vector<KernelSummary>
summarizeMetadata(std::span<const std::byte> codeObject);

} // namespace kernelgen

#endif // KERNELGEN_CODEOBJECT_SUMMARY_H
