//===- Statistics.h - What the emulator counts ------------------*- C++ -*-===//

#ifndef KERNELGEN_EMULATOR_STATISTICS_H
#define KERNELGEN_EMULATOR_STATISTICS_H

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace kernelgen {

struct EmulatorCounts {
  /// Counted once a wave, not once a lane.
  uint64_t instructions = 0;
  uint64_t matrixFlops = 0;
  /// What the lanes asked for; caches are not modelled.
  uint64_t globalBytesRead = 0;
  uint64_t globalBytesWritten = 0;
  uint64_t ldsBytesRead = 0;
  uint64_t ldsBytesWritten = 0;
  /// Extra passes through the LDS banks.
  uint64_t bankConflicts = 0;
  /// Memory operations that were still in flight when a wait covered them.
  uint64_t operationsAwaited = 0;

  void operator+=(const EmulatorCounts &other) {
    instructions += other.instructions;
    matrixFlops += other.matrixFlops;
    globalBytesRead += other.globalBytesRead;
    globalBytesWritten += other.globalBytesWritten;
    ldsBytesRead += other.ldsBytesRead;
    ldsBytesWritten += other.ldsBytesWritten;
    bankConflicts += other.bankConflicts;
    operationsAwaited += other.operationsAwaited;
  }
};

struct InstructionStatistics : EmulatorCounts {
  uint64_t address = 0;
  std::string text;
  /// Within the loop that `inspect` reports.
  bool isInHotLoop = false;
};

struct KernelStatistics : EmulatorCounts {
  EmulatorCounts hotLoop;
  /// Every instruction, in the order of addresses.
  std::vector<InstructionStatistics> code;
};

/// Totals over every launch that finished.
struct EmulatorStatistics : EmulatorCounts {
  /// By processor, and then by name. Of two different kernels that share both,
  /// this holds the later one.
  std::map<std::string, std::map<std::string, KernelStatistics>> kernels;
};

} // namespace kernelgen

#endif // KERNELGEN_EMULATOR_STATISTICS_H
