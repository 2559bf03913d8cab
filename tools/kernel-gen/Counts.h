//===- Counts.h - Reports what the emulator counted -------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_COUNTS_H
#define KERNELGEN_TOOLS_COUNTS_H

#include "Commands.h"
#include "kernelgen/Emulator/Statistics.h"

#include <nlohmann/json_fwd.hpp>
#include <ostream>

namespace kernelgen {

/// Adds --counts.
void addCountsOption(CLI::App &command, bool &wanted);

/// A row for each kernel, and one for each instruction with bank conflicts.
void printCounts(std::ostream &stream, const EmulatorStatistics &statistics);

/// The totals and `kernels`; if `detailed`, each with its `code`.
nlohmann::json countsAsJson(const EmulatorStatistics &statistics,
                            bool detailed);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_COUNTS_H
