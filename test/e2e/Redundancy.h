//===- Redundancy.h - Shows that a wait is needless -------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_E2E_REDUNDANCY_H
#define KERNELGEN_TEST_E2E_REDUNDANCY_H

#include "kernelgen/CodeObject/Disassembler.h"
#include "kernelgen/Emulator/Statistics.h"

namespace kernelgen {

/// Why deleting instruction `at` changes nothing, or else empty. This reads the
/// code and its counts, and relies on none of the emulator's checks.
std::string redundancyOf(std::span<const DecodedInstruction> code,
                         std::span<const InstructionStatistics> counts,
                         size_t at);

} // namespace kernelgen

#endif // KERNELGEN_TEST_E2E_REDUNDANCY_H
